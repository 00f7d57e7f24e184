#pragma once

#include "model/engine_loader.hpp"
#include "runtime/gpu_survey.hpp"

#include <map>

namespace troupe {

/// Devices are numbered as CUDA numbers them, with this for the CPU.
inline constexpr int the_cpu = -1;

std::string device_name(int device);

/// A model, and the GPUs that it may use; none means the CPU.
struct model_to_assign {
  service_settings service;
  model_files model;
  std::vector<int> gpus;
};

using requests_by_device = std::map<int, std::vector<engine_request>>;

/// Decides which layers of each model each device loads, and tells `survey` which GPUs are too
/// small. Throws std::runtime_error if a model that may use the CPU too fits nowhere.
requests_by_device assign_devices(std::span<const model_to_assign> models, gpu_survey& survey);

} // namespace troupe
