#pragma once

#include "config/configuration.hpp"
#include "messages/engine.hpp"
#include "messages/node_state.hpp"

namespace troupe {

struct service_plan {
  std::string name;
  /// The card is null unless the kind `has_card`.
  std::shared_ptr<const model_card> card;
  admission_settings admission;
  service_kind kind = service_kind::generator;
  /// The fallback value and the cost function are those of this node's own batch function.
  std::optional<std::string> fallback;
  cost_function item_cost;
  /// Whether this node was given `--truncate` for it.
  bool truncates = false;

  /// A batch service's terms, apart from the limits that its engine sets.
  [[nodiscard]] batch_terms terms() const {
    return {.max_queue = is_function(kind) ? admission.max_queue : 0,
            .max_latency_ns = static_cast<std::uint64_t>(
                admission.max_latency.value_or(duration::zero()).count()),
            .fallback = fallback.value_or(""),
            .has_fallback = fallback.has_value(),
            .truncates = truncates};
  }
};

/// What a node is to do about the services that it does not load itself.
struct service_changes {
  /// The services to take up, in place of any under those names.
  std::vector<service_plan> adopt;
  /// The services that are to become `closed`.
  std::vector<std::string> close;
  /// The services that are to become `vacant`, each with its dispatcher's last counts.
  std::map<std::string, service_totals> vacate;
  /// The services of which nothing is to remain.
  std::vector<std::string> forget;

  [[nodiscard]] bool empty() const {
    return adopt.empty() && close.empty() && vacate.empty() && forget.empty();
  }
};

/// `--layers auto`, for one of a device's services.
struct automatic_layers {
  std::string service;
  /// For each layer, the end of the longest span from there that fits. At least one layer must.
  std::vector<std::uint32_t> span_limits;
  /// Replaces the device's `load`, and is called again for each move.
  std::function<std::vector<std::unique_ptr<engine>>(layer_range)> load;
};

struct device_plan {
  std::string name;
  std::vector<std::string> services;
  /// Makes an engine for each service. It runs on the device's thread, and again after a fault.
  std::function<std::vector<std::unique_ptr<engine>>()> load;
  /// A device lacks a thread of its own only under a virtual clock, where nothing may block.
  bool own_thread = true;
  /// Each service's settings, by its name. One that is absent has the defaults.
  std::map<std::string, scheduling_settings> scheduling;
  /// If set, the device starts once the placer has chosen its layers.
  std::optional<automatic_layers> automatic;
  /// Set if its KV pools are in the machine's own memory: the bytes that the machine is short of.
  /// Any thread may call it.
  std::function<std::uint64_t()> memory_shortfall;
};

/// What a node runs, and where.
struct deployment {
  std::vector<service_plan> services;
  std::vector<device_plan> devices;
  std::vector<unused_gpu> unused_gpus;
};

} // namespace troupe
