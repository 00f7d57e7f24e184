#pragma once

#include "messages/packets.hpp"

/// What the registry holds: who serves what.
namespace troupe {

/// The name stays apart from the coordinates because it may hold dots and slashes.
struct uid {
  std::string service;
  std::vector<std::uint32_t> coordinates;

  auto operator<=>(const uid&) const = default;
};
TROUPE_INSPECT(uid, service, coordinates)

struct instance_load {
  std::uint32_t running = 0;
  std::uint32_t waiting = 0;
  std::uint64_t served = 0;
  std::uint64_t kv_used_tokens = 0;

  bool operator==(const instance_load&) const = default;
};
TROUPE_INSPECT(instance_load, running, waiting, served, kv_used_tokens)

struct instance_record {
  uid id;
  address instance;
  std::string node_name;
  std::string device;
  std::string fingerprint;
  layer_range layers;
  /// The longest sequence that it takes.
  std::uint32_t context = 0;
  std::uint64_t kv_total_tokens = 0;
  instance_load load;
  /// Its owner's count of declarations when this one was made: the order needs no clock.
  std::uint64_t version = 0;
};
TROUPE_INSPECT(instance_record, id, instance, node_name, device, fingerprint, layers, context,
               kv_total_tokens, load, version)

} // namespace troupe
