#include "actors/registry/registry.hpp"

#include "actors/hosting.hpp"
#include "actors/registry/record_table.hpp"

namespace troupe {
namespace {

using outcome = record_table::outcome;
using std::chrono::milliseconds;

struct registry {
  using handle = registry_actor;
  static constexpr const char* name = "registry";

  explicit registry(handle::pointer actor) : self(actor) {}

  handle::behavior_type make_behavior() {
    return {[this](const wiring& current) {
              link = current.link;
              updater = current.updater;
            },
            [this](declare_records& declaration) {
              declared answer;
              for (const instance_record& record : declaration.records)
                answer.stored.push_back(store(record, declaration.lifetime) != outcome::stale);
              const auto lifetime = std::chrono::ceil<milliseconds>(declaration.lifetime);
              self->send(link, record_news{std::move(declaration.records),
                                           static_cast<std::uint32_t>(lifetime.count())});
              return answer;
            },
            [this](withdraw_records& withdrawal) {
              for (const instance_record& record : withdrawal.records)
                table.withdraw(record);
              self->send(link, record_news{.withdrawn = std::move(withdrawal.records)});
            },
            [this](const record_news& news) {
              bool changed = !news.withdrawn.empty();
              for (const instance_record& record : news.withdrawn)
                table.withdraw(record);
              for (const instance_record& record : news.declared)
                changed |= store(record, milliseconds(news.lifetime_ms)) == outcome::changed;
              if (changed)
                self->send(updater, refresh{});
            },
            [](const peer_list&) {},
            [this](const look_up& query) -> caf::result<found_records> {
              found_records found;
              try {
                for (const uid& id : query.ids)
                  found.by_id.push_back(table.look_up(id, query.at_least, self->clock().now()));
              } catch (const std::invalid_argument& error) {
                return make_failure(error.what());
              }
              return found;
            },
            [this](const list_records& query) {
              return record_list{table.list(query.prefix, self->clock().now())};
            }};
  }

  outcome store(const instance_record& record, duration lifetime) {
    try {
      return table.declare(record, lifetime, self->clock().now());
    } catch (const std::invalid_argument& error) {
      spdlog::warn("registry: skipped a record: {}", error.what());
      return outcome::stale;
    }
  }

  handle::pointer self;
  record_table table;
  link_actor link;
  updater_actor updater;
};

} // namespace

registry_actor spawn_registry(caf::actor_system& system) {
  return spawn_hosted<registry>(system);
}

} // namespace troupe
