#pragma once

#include "base/page_groups.hpp"
#include "config/instance_role.hpp"
#include "messages/engine_identity.hpp"
#include "messages/histogram.hpp"
#include "messages/kinds.hpp"
#include "messages/packets.hpp"
#include "messages/step_cost.hpp"

/// What the registry holds: who serves what.
namespace troupe {

/// The key of a record. The name stays apart from the coordinates because it may hold dots and
/// slashes.
struct uid {
  std::string service;
  std::vector<std::uint32_t> coordinates;

  auto operator<=>(const uid&) const = default;
};
TROUPE_INSPECT(uid, service, coordinates)

/// The work that an instance has yet to do for one front door. For a batcher, `sequences` are
/// batches and `prompt_tokens` their cost.
struct backlog {
  std::uint64_t node = 0;
  std::uint32_t sequences = 0;
  std::uint64_t prompt_tokens = 0;
  /// The tokens still to be drawn, which is an estimate.
  std::uint64_t reply_tokens = 0;

  bool operator==(const backlog&) const = default;
};
TROUPE_INSPECT(backlog, node, sequences, prompt_tokens, reply_tokens)

struct instance_load {
  std::uint32_t running = 0;
  std::uint32_t waiting = 0;
  std::uint64_t served = 0;
  /// The pages that its sequences hold, in the unit of `kv_total_tokens`.
  std::uint64_t kv_used_tokens = 0;
  std::vector<backlog> backlogs;
  /// Its `step_cost`. Both are 0 until measured, and always for an upstream engine.
  wire_float step_seconds;
  wire_float token_seconds;
  /// The `expert_use` of its layers.
  wire_float expert_share;
  wire_float chosen_share = 1;
  /// Hashes of the prompts that it has lately cached.
  std::vector<std::uint64_t> recent_prefixes;
  /// Busy time and preemptions count from the instance's start. An eviction is a preemption too.
  std::uint64_t busy_ns = 0;
  std::uint64_t preemptions = 0;
  /// The sequences in the step under way.
  std::uint32_t batched = 0;
  /// The KV transfers that it has received, their bytes, and their time from reservation to end.
  std::uint64_t transfers = 0;
  std::uint64_t transfer_bytes = 0;
  std::uint64_t transfer_ns = 0;
  /// The tokens, or the items' cost, that its steps have taken in; and the tokens drawn.
  std::uint64_t computed_tokens = 0;
  std::uint64_t generated_tokens = 0;
  /// The sequences or items of each step, by `batch_size_bounds`.
  histogram batch_sizes;

  [[nodiscard]] step_cost cost() const {
    return {step_seconds, token_seconds, {expert_share, chosen_share}};
  }

  bool operator==(const instance_load&) const = default;
};
TROUPE_INSPECT(instance_load, running, waiting, served, kv_used_tokens, backlogs, step_seconds,
               token_seconds, expert_share, chosen_share, recent_prefixes, busy_ns, preemptions,
               batched, transfers, transfer_bytes, transfer_ns, computed_tokens, generated_tokens,
               batch_sizes)

enum class instance_state : std::uint8_t {
  online,
  /// It finishes what it has, and should get no more.
  draining,
  /// It knows that it cannot work; `problem` says why.
  failing,
  /// A claim on layers that are still loading. It gets no work.
  joining,
};

/// How far a device with `--layers auto` has come with its claim on some layers.
enum class claim_phase : std::uint8_t { loading, choosing, moving };

TROUPE_INSPECT(page_groups, full_pages, window_pages, window, state_pages)

struct generator_details {
  instance_role role = instance_role::mixed;
  /// The layers of the whole model, of which the instance may hold only a span.
  std::uint32_t model_layers = 0;
  /// The pages of its pool, times `page_tokens`. With windows or states, a sequence takes more or
  /// less of that than its own tokens, as `groups` says.
  std::uint64_t kv_total_tokens = 0;
  page_groups groups;
  std::uint32_t page_tokens = 0;
  /// The size of a page; 0 if it is not known.
  std::uint64_t page_bytes = 0;
  /// The layout of its KV pages, which move only between instances of the same form.
  std::string page_form;
  /// Whether it can be one stage among several.
  bool takes_stages = false;
  /// With `--layers auto`: for each layer, the end of the longest span from there that fits.
  std::vector<std::uint32_t> span_limits;
  /// The phase of a record that is `joining`.
  claim_phase claim = claim_phase::loading;
  /// The size of one token's activations between two stages.
  std::uint32_t row_bytes = 0;

  bool operator==(const generator_details&) const = default;
};
TROUPE_INSPECT(generator_details, role, model_layers, kv_total_tokens, groups, page_tokens,
               page_bytes, page_form, takes_stages, span_limits, claim, row_bytes)

struct batcher_details {
  service_kind kind = service_kind::encoder;
  batch_terms terms;

  bool operator==(const batcher_details&) const = default;
};
TROUPE_INSPECT(batcher_details, kind, terms)

struct upstream_details {
  engine_identity engine;

  bool operator==(const upstream_details&) const = default;
};
TROUPE_INSPECT(upstream_details, engine)

/// No instance at all, but a value that a program has declared under a uid.
struct declared_value {
  std::string value;

  bool operator==(const declared_value&) const = default;
};
TROUPE_INSPECT(declared_value, value)

struct instance_record {
  uid id;
  /// An upstream engine has one address, and a record for each of its models.
  address instance;
  std::string node_name;
  std::string device;
  std::string fingerprint;
  layer_range layers;
  /// The longest sequence that it takes; 0 if unknown.
  std::uint32_t context = 0;
  std::uint32_t batch_size = 0;
  instance_state state = instance_state::online;
  std::string problem;
  instance_load load;
  /// Its owner's count of declarations when this one was made: the order needs no clock.
  std::uint64_t version = 0;
  /// How its arithmetic differs from that of the weights as they are stored; empty if it does not.
  std::string precision;
  std::variant<generator_details, batcher_details, upstream_details, declared_value> details;

  template <class Details>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<Details>(details);
  }

  /// Throws unless it is a generator's record.
  [[nodiscard]] generator_details& generator() { return std::get<generator_details>(details); }
  [[nodiscard]] const generator_details& generator() const {
    return std::get<generator_details>(details);
  }

  /// The kind of the instance's service. A `declared_value` has none, and is in no cluster view.
  [[nodiscard]] service_kind kind() const {
    if (is<generator_details>())
      return service_kind::generator;
    return is<upstream_details>() ? service_kind::upstream
                                  : std::get<batcher_details>(details).kind;
  }

  /// Whether it holds only some of its model's layers.
  [[nodiscard]] bool is_partial() const {
    return is<generator_details>() && layers.end - layers.begin < generator().model_layers;
  }

  /// Whether routes can use its layers now.
  [[nodiscard]] bool serves_layers() const {
    return state == instance_state::online && (!is_partial() || generator().takes_stages);
  }

  bool operator==(const instance_record&) const = default;
};
TROUPE_INSPECT(instance_record, id, instance, node_name, device, fingerprint, layers, context,
               batch_size, state, problem, load, version, precision, details)

/// A service that a node was told to load, and is still downloading or loading.
struct loading_service {
  std::string name;
  /// The devices that are loading it; none while its files are fetched.
  std::vector<std::string> devices;

  bool operator==(const loading_service&) const = default;
};
TROUPE_INSPECT(loading_service, name, devices)

/// What a node may come to serve, beyond its records.
struct node_outlook {
  std::uint64_t node = 0;
  std::vector<loading_service> loading;
  /// The number of its upstream engines that have never listed their models.
  std::uint32_t unlisted_engines = 0;
  /// Whether those engines may still be starting.
  bool awaits_engines = false;

  bool operator==(const node_outlook&) const = default;
};
TROUPE_INSPECT(node_outlook, node, loading, unlisted_engines, awaits_engines)

/// Declares all of a node's instances again as they are, without sending their records.
struct record_renewal {
  std::uint64_t node = 0;
  /// The sum of the records' versions, by which a registry knows that it holds the same ones.
  std::uint64_t checksum = 0;
  /// The version that they all have from now on.
  std::uint64_t version = 0;
};
TROUPE_INSPECT(record_renewal, node, checksum, version)

/// What one node's registry tells the others of its own records.
struct record_news {
  std::vector<instance_record> declared;
  /// The lifetime travels as a duration, since no node trusts another's clock.
  std::uint32_t lifetime_ms = 0;
  std::vector<instance_record> withdrawn;
  /// The outlook and the renewal are absent if their `node` is 0.
  node_outlook outlook;
  record_renewal renewal;
  /// If not 0, a node whose renewal did not match, and which is to send all its records.
  std::uint64_t resend = 0;
};
TROUPE_INSPECT(record_news, declared, lifetime_ms, withdrawn, outlook, renewal, resend)

} // namespace troupe
