#pragma once

#include "messages/records.hpp"
#include "messages/totals.hpp"

#include <functional>
#include <map>
#include <memory>
#include <optional>

namespace troupe {

/// Only text/ and the layers above it look inside a card.
struct model_card;

/// An item's cost. It is called from the gateway, and may throw.
using cost_function = std::function<std::uint32_t(const std::string& item)>;

/// How far a node has gone in letting go of a service that has no instance left.
enum class service_phase : std::uint8_t {
  open,
  /// It takes no new requests. Those that it has still wait for an instance.
  closed,
  /// Its actors and its card are gone. The name stays, as that of a service that is missing.
  vacant,
};

struct service_state {
  /// The kind of what this node serves under that name; unset while that is being fetched.
  std::optional<service_kind> kind;
  std::string fingerprint;
  /// The card is null unless the kind `has_card`, and while the service is `vacant`.
  std::shared_ptr<const model_card> card;
  /// Whether this node was told to load it.
  bool own = false;
  /// The devices that are loading it.
  std::vector<std::string> joining;
  /// The number of devices that have loaded it.
  std::size_t loaded_devices = 0;
  /// Why no device can serve it any more; empty while one can.
  std::string failure;
  /// The cost function of this node's own batch function. Without one, each item counts as 1.
  cost_function item_cost;
  service_phase phase = service_phase::open;
  /// The last counts of a `vacant` service's dispatcher.
  std::shared_ptr<const service_totals> last_totals;
};

enum class draining : std::uint8_t {
  no,
  /// No new work is taken. Instances and dispatchers say `drained` once they are idle.
  finishing,
  /// Time is up: instances requeue what they still have.
  leaving,
};

/// A GPU of this machine that runs none of the node's models.
struct unused_gpu {
  /// "cuda:1", or its PCI address if CUDA does not number it.
  std::string name;
  std::string reason;
  /// Whether `--device` left it out, which is nothing to mend.
  bool by_choice = false;
};

/// What a node knows of itself, beyond the registry.
struct node_state {
  std::uint64_t incarnation = 0;
  std::string name;
  /// Every device has loaded its models, at least once.
  bool loaded = false;
  draining phase = draining::no;
  std::map<std::string, service_state> services;
  std::vector<unused_gpu> unused_gpus;
  /// The number of its upstream engines.
  std::size_t upstreams = 0;
};

} // namespace troupe
