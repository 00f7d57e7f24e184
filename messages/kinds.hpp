#pragma once

#include <cstdint>

namespace troupe {

enum class service_kind : std::uint8_t {
  /// A language model, which writes text.
  generator,
  /// A model that makes embeddings.
  encoder,
  /// A user's batch function whose items are JSON.
  json_function,
  /// A user's batch function whose items are bytes.
  byte_function,
  /// A model of an upstream engine, whose requests are relayed.
  upstream,
};

constexpr bool is_function(service_kind kind) {
  return kind == service_kind::json_function || kind == service_kind::byte_function;
}

/// Whether its work is batches of items.
constexpr bool is_batched(service_kind kind) {
  return kind == service_kind::encoder || is_function(kind);
}

/// Whether a front door needs its `model_card` to serve it.
constexpr bool has_card(service_kind kind) {
  return kind == service_kind::generator || kind == service_kind::encoder;
}

/// A service with no card has no content to hash, so it pools with all of its name and kind.
constexpr const char* fingerprint_of(service_kind kind) {
  return kind == service_kind::json_function   ? "json items"
         : kind == service_kind::byte_function ? "byte items"
                                               : "upstream";
}

} // namespace troupe
