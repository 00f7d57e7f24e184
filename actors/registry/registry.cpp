#include "actors/registry/registry.hpp"

#include "actors/hosting.hpp"
#include "actors/registry/record_table.hpp"

namespace troupe {
namespace {

struct registry {
  using handle = registry_actor;
  static constexpr const char* name = "registry";

  explicit registry(handle::pointer actor) : self(actor) {}

  handle::behavior_type make_behavior() {
    return {[this](const declare_records& declaration) {
              declared outcome;
              for (const instance_record& record : declaration.records)
                outcome.stored.push_back(store(record, declaration.lifetime));
              return outcome;
            },
            [this](const withdraw_record& withdrawal) { table.withdraw(withdrawal.record); },
            [this](const list_records& query) {
              return record_list{table.list(query.prefix, self->clock().now())};
            }};
  }

  bool store(const instance_record& record, duration lifetime) {
    try {
      return table.declare(record, lifetime, self->clock().now());
    } catch (const std::invalid_argument& error) {
      spdlog::warn("registry: skipped a record: {}", error.what());
      return false;
    }
  }

  handle::pointer self;
  record_table table;
};

} // namespace

registry_actor spawn_registry(caf::actor_system& system) {
  return spawn_hosted<registry>(system);
}

} // namespace troupe
