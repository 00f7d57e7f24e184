#pragma once

#include "messages/inspect.hpp"

#include <cstdint>
#include <string>

namespace troupe {

/// The upstream engines that can go on from a reply that another has begun.
enum class engine_kind : std::uint8_t { other, llama_server, vllm, sglang };

/// What an upstream engine says of itself and of one of its models.
struct engine_identity {
  engine_kind kind = engine_kind::other;
  /// A digest of all that it reports of the model, apart from its alias; empty if it is not known.
  std::string model;

  bool operator==(const engine_identity&) const = default;
};
TROUPE_INSPECT(engine_identity, kind, model)

} // namespace troupe
