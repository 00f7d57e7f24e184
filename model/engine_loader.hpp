#pragma once

#include "config/configuration.hpp"
#include "gpu/backend.hpp"
#include "model/engine.hpp"
#include "model/model_files.hpp"

#include <stop_token>

namespace troupe {

struct engine_request {
  std::string service;
  model_files model;
  engine_settings settings;
};

/// Loads every model's weights on `device`, then divides the memory that is left among the
/// decoders' KV pools. Errors name the service.
std::vector<std::unique_ptr<engine>> load_engines(const std::shared_ptr<gpu::backend>& device,
                                                  std::span<const engine_request> requests,
                                                  const std::stop_token& stop = {});

} // namespace troupe
