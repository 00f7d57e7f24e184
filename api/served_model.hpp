#pragma once

#include "messages/node_state.hpp"

namespace troupe {

/// A model as a request finds it.
struct served_model {
  service_kind kind = service_kind::generator;
  /// The card is null unless the kind `has_card`.
  std::shared_ptr<const model_card> card;
  /// The longest sequence that its instances take.
  std::uint32_t context = 0;
  /// Whether every instance that serves it now cuts an input that is too long.
  bool truncates = false;
};

} // namespace troupe
