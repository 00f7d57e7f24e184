#pragma once

#include "base/layer_range.hpp"
#include "base/units.hpp"
#include "config/instance_role.hpp"

#include <map>
#include <optional>
#include <vector>

namespace troupe {

struct device_choice {
  enum class kind : std::uint8_t { automatic, cpu, every_gpu, one_gpu, simulated };
  kind which = kind::automatic;
  int gpu = 0;
  /// The file that describes a simulated device.
  std::string file;

  auto operator<=>(const device_choice&) const = default;
};

enum class quantization : std::uint8_t { none, int8 };

/// An engine's sizes. What is left unset follows from the model and the device.
struct engine_settings {
  std::optional<std::uint64_t> kv_memory;
  std::optional<std::uint32_t> max_context;
  std::optional<std::uint32_t> max_batch_size;
  std::optional<std::uint32_t> max_batch_tokens;
  quantization quantize = quantization::none;
  /// The limit on the weights and the KV pool together, on each device.
  std::optional<std::uint64_t> max_memory;
  /// The layers to hold; unset for all, or if `automatic_layers`.
  std::optional<layer_range> layers;
  bool automatic_layers = false;
};

enum class scheduler_kind : std::uint8_t { chunked, splitwise, orca, fifo };

struct scheduling_settings {
  scheduler_kind scheduler = scheduler_kind::chunked;
  /// For `splitwise`: a task that has been passed over this often goes first.
  std::uint32_t max_preemptions = 4;
  instance_role role = instance_role::mixed;
};

enum class balancer_kind : std::uint8_t {
  earliest_finish,
  virtual_time,
  round_robin,
  least_tokens,
  mixed_pool
};

struct admission_settings {
  balancer_kind balancer = balancer_kind::earliest_finish;
  /// The limit on admitted requests that have no first token yet.
  std::uint32_t max_queue = 1024;
  /// The longest wait for a first token.
  std::optional<duration> max_latency;
  /// The longest wait without progress.
  duration request_timeout = std::chrono::minutes(10);
  /// For `mixed_pool`: with more prompt tokens than this, a prefill instance is overloaded.
  std::uint32_t prefill_queue_tokens = 8192;
};

struct service_settings {
  /// The model, as a hub name, a folder or a GGUF file.
  std::string source;
  std::string alias;
  device_choice device;
  /// The name of the format in which to make the weights up; unset to read the model's own.
  std::optional<std::string> random_weights;
  engine_settings engine;
  scheduling_settings scheduling;
  admission_settings admission;
  /// Whether an encoder cuts inputs that are too long.
  bool truncate = false;

  /// What clients put in `model`.
  [[nodiscard]] const std::string& name() const { return alias.empty() ? source : alias; }
};

struct upstream_settings {
  /// The engine's URL, with or without /v1.
  std::string url;
  /// The environment variable that holds its API key; empty for none.
  std::string api_key_env;
  /// Maps its own name for a model to the name that it is served under.
  std::map<std::string, std::string> models;
  /// Paths that are relayed to it beside the inference routes.
  std::vector<std::string> routes;
};

struct cluster_settings {
  /// The addresses in `listen`, `advertise` and `join` are each HOST[:PORT].
  std::string listen;
  std::string advertise;
  std::vector<std::string> join;
  std::vector<std::string> etcd;
  /// Files for an https etcd: its CA, and this node's certificate and key. Each may be empty.
  std::string etcd_ca;
  std::string etcd_cert;
  std::string etcd_key;
  std::string key_file;
  bool insecure = false;

  [[nodiscard]] bool enabled() const { return !listen.empty() || !join.empty() || !etcd.empty(); }
};

struct node_settings {
  std::string host = "127.0.0.1";
  std::uint16_t port = 8080;
  /// The node's name; empty for the machine's host name.
  std::string name;
  /// The threads for arithmetic; 0 for every CPU that the process may use.
  unsigned threads = 0;
  /// Whether a CPU that is faster for it may round the inputs of products to bf16. Unset leaves it
  /// to the models' roles.
  std::optional<bool> fastest_cpu_products;
  std::string log_level = "info";
  bool json_logs = false;
  /// The API key and the files for HTTPS are each empty for none.
  std::string api_key;
  std::string tls_cert;
  std::string tls_key;
  /// Web pages that may call this node, each as SCHEME://HOST[:PORT] or *.
  std::vector<std::string> allowed_origins;
  /// Names by which a node without a key may be called, beside the machine's own.
  std::vector<std::string> allowed_hosts;
  duration drain_timeout = std::chrono::seconds(30);
  cluster_settings cluster;
  std::vector<upstream_settings> upstreams;
};

struct configuration {
  node_settings node;
  std::vector<service_settings> services;
  /// The admission settings of the services that other nodes and upstream engines bring.
  admission_settings admission;
};

} // namespace troupe
