#include "actors/registry/registry.hpp"

#include "actors/hosting.hpp"
#include "actors/registry/declaration_table.hpp"
#include "actors/registry/outlook_table.hpp"

namespace troupe {
namespace {

using outcome = record_table::outcome;
using std::chrono::milliseconds;

/// All nodes hear a resending, so those that ask at about the same time share one.
constexpr milliseconds resend_period{500};

std::vector<instance_record> merged(const std::vector<instance_record>& some,
                                    const std::vector<instance_record>& others) {
  std::vector<instance_record> all;
  std::ranges::merge(some, others, std::back_inserter(all), {}, &instance_record::id,
                     &instance_record::id);
  return all;
}

struct registry {
  using handle = registry_actor;
  static constexpr const char* name = "registry";

  explicit registry(handle::pointer actor) : self(actor) {}

  handle::behavior_type make_behavior() {
    return {[this](const wiring& current) {
              link = current.link;
              updater = current.updater;
              own_node = current.incarnation;
            },
            [this](declare_records& declaration) { return declare(declaration); },
            [this](withdraw_records& withdrawal) {
              for (const instance_record& record : withdrawal.records)
                table_for(record).withdraw(record);
              self->send(link, record_news{.withdrawn = std::move(withdrawal.records)});
            },
            [this](const record_news& news) { hear(news); },
            [this](const peer_list& peers) {
              declarations.set_peers(peers.connected);
              repeat_declarations();
            },
            [this](const look_up& query) -> caf::result<found_records> {
              try {
                return found_records{answer(query)};
              } catch (const std::invalid_argument& error) {
                return make_failure(error.what());
              }
            },
            [this](const list_records& query) {
              return record_list{answer(query), outlooks.list(now())};
            },
            [this](registry_call& call) {
              try {
                std::visit([this](auto& asked) { asked.answer->set_value(answer(asked.question)); },
                           call.asked);
              } catch (const std::invalid_argument& error) {
                spdlog::warn("registry: refused a question: {}", error.what());
              }
            }};
  }

  declared declare(declare_records& declaration) {
    declared result;
    const auto lifetime = std::chrono::ceil<milliseconds>(declaration.lifetime);
    record_news news{.lifetime_ms = static_cast<std::uint32_t>(lifetime.count()),
                     .outlook = declaration.outlook,
                     .renewal = declaration.renewal};
    for (instance_record& record : declaration.records) {
      result.stored.push_back(store(record, declaration.lifetime) != outcome::stale);
      if (result.stored.back())
        news.declared.push_back(std::move(record));
    }
    result.lacks_records = !renew(news.renewal, lifetime);
    outlooks.store(news.outlook, lifetime, now());
    self->send(link, std::move(news));
    return result;
  }

  void hear(const record_news& news) {
    const milliseconds lifetime(news.lifetime_ms);
    bool changed = !news.withdrawn.empty();
    for (const instance_record& record : news.withdrawn)
      table_for(record).withdraw(record);
    for (const instance_record& record : news.declared)
      changed |= store(record, lifetime) == outcome::changed;
    // An outlook tells a front door that it knows all of a node's names, so it needs the records.
    if (renew(news.renewal, lifetime))
      changed |= outlooks.store(news.outlook, lifetime, now());
    else
      self->send(link, record_news{.resend = news.renewal.node});
    if (news.resend != 0 && news.resend == own_node)
      resend();
    if (changed)
      self->send(updater, refresh{});
  }

  bool renew(const record_renewal& renewal, duration lifetime) {
    return renewal.node == 0 || instances.renew(renewal, lifetime, now());
  }

  void resend() {
    if (now() < next_resend)
      return;
    next_resend = now() + resend_period;
    instances.expire(now());
    for (auto& [expiry, records] : instances.by_expiry(own_node)) {
      const auto left = std::chrono::ceil<milliseconds>(expiry - now());
      self->send(link, record_news{std::move(records), static_cast<std::uint32_t>(left.count())});
    }
  }

  std::vector<bool> answer(declare_records& declaration) { return declare(declaration).stored; }

  std::vector<std::vector<instance_record>> answer(const look_up& query) {
    std::vector<std::vector<instance_record>> found;
    found.reserve(query.ids.size());
    for (const uid& id : query.ids)
      found.push_back(merged(instances.look_up(id, query.at_least, now()),
                             declarations.records().look_up(id, query.at_least, now())));
    return found;
  }

  std::vector<instance_record> answer(const list_records& query) {
    if (!query.prefix.service.empty())
      return merged(instances.list(query.prefix, now()),
                    declarations.records().list(query.prefix, now()));
    // This is the updater, which wants only instances, and asks at least every second.
    repeat_declarations();
    return instances.list(query.prefix, now());
  }

  [[nodiscard]] instant now() const { return self->clock().now(); }

  record_table& table_for(const instance_record& record) {
    return record.is<declared_value>() ? declarations.records() : instances;
  }

  /// A declaration changes no view, so it never counts as a change.
  outcome store(const instance_record& record, duration lifetime) {
    try {
      if (!record.is<declared_value>())
        return instances.declare(record, lifetime, now());
      return declarations.declare(record, lifetime, now()) ? outcome::renewed : outcome::stale;
    } catch (const std::invalid_argument& error) {
      spdlog::warn("registry: skipped a record: {}", error.what());
      return outcome::stale;
    }
  }

  void repeat_declarations() {
    for (record_news& news : declarations.take_news(own_node, now()))
      self->send(link, std::move(news));
  }

  handle::pointer self;
  /// The two tables are apart, so that a program can declare any uid and hide no instance.
  record_table instances;
  declaration_table declarations;
  outlook_table outlooks;
  instant next_resend{};
  std::uint64_t own_node = 0;
  link_actor link;
  updater_actor updater;
};

} // namespace

registry_actor spawn_registry(caf::actor_system& system) {
  return spawn_hosted<registry>(system);
}

} // namespace troupe
