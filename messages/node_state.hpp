#pragma once

#include "messages/records.hpp"

#include <map>
#include <memory>

namespace troupe {

struct model_card;

struct service_state {
  /// Null while the model's files are being fetched.
  std::shared_ptr<const model_card> card;
  /// The devices that are loading it.
  std::vector<std::string> joining;
  /// Why no device can serve it any more; empty while one can.
  std::string failure;
};

/// What a node knows of itself, beyond the registry.
struct node_state {
  std::string name;
  /// Every device has loaded its models, at least once.
  bool loaded = false;
  std::map<std::string, service_state> services;
};

} // namespace troupe
