#include "actors/registry/registry.hpp"

#include "actors/hosting.hpp"
#include "actors/registry/declaration_table.hpp"

namespace troupe {
namespace {

using outcome = record_table::outcome;
using std::chrono::milliseconds;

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
            [this](declare_records& declaration) { return declared{answer(declaration)}; },
            [this](withdraw_records& withdrawal) {
              for (const instance_record& record : withdrawal.records)
                table_for(record).withdraw(record);
              self->send(link, record_news{.withdrawn = std::move(withdrawal.records)});
            },
            [this](const record_news& news) {
              bool changed = !news.withdrawn.empty();
              for (const instance_record& record : news.withdrawn)
                table_for(record).withdraw(record);
              for (const instance_record& record : news.declared)
                changed |= store(record, milliseconds(news.lifetime_ms)) == outcome::changed;
              if (changed)
                self->send(updater, refresh{});
            },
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
            [this](const list_records& query) { return record_list{answer(query)}; },
            [this](registry_call& call) {
              try {
                std::visit([this](auto& asked) { asked.answer->set_value(answer(asked.question)); },
                           call.asked);
              } catch (const std::invalid_argument& error) {
                spdlog::warn("registry: refused a question: {}", error.what());
              }
            }};
  }

  std::vector<bool> answer(declare_records& declaration) {
    std::vector<bool> stored;
    const auto lifetime = std::chrono::ceil<milliseconds>(declaration.lifetime);
    record_news news{.lifetime_ms = static_cast<std::uint32_t>(lifetime.count())};
    for (instance_record& record : declaration.records) {
      stored.push_back(store(record, declaration.lifetime) != outcome::stale);
      if (stored.back())
        news.declared.push_back(std::move(record));
    }
    self->send(link, std::move(news));
    return stored;
  }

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
  std::uint64_t own_node = 0;
  link_actor link;
  updater_actor updater;
};

} // namespace

registry_actor spawn_registry(caf::actor_system& system) {
  return spawn_hosted<registry>(system);
}

} // namespace troupe
