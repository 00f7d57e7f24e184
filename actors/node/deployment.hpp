#pragma once

#include "config/configuration.hpp"
#include "model/engine.hpp"

#include <functional>

namespace troupe {

struct model_card;

struct service_plan {
  std::string name;
  /// Null for upstream engines.
  std::shared_ptr<const model_card> card;
  admission_settings admission;
};

struct device_plan {
  std::string name;
  std::vector<std::string> services;
  /// Makes an engine for each service. It runs on the device's thread, and again after a fault.
  std::function<std::vector<std::unique_ptr<engine>>()> load;
  /// Off only under a virtual clock, where nothing may block.
  bool own_thread = true;
  /// By service; one that is absent has the defaults.
  std::map<std::string, scheduling_settings> scheduling;
};

/// What a node runs, and where.
struct deployment {
  std::vector<service_plan> services;
  std::vector<device_plan> devices;
};

} // namespace troupe
