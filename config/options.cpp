#include "config/options.hpp"

#include "base/web_origin.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <utility>

namespace troupe {
namespace {

using text = std::string_view;

template <class Number>
Number whole(text value, std::uint32_t lowest, std::uint32_t highest) {
  std::uint32_t number = 0;
  const auto [rest, error] = std::from_chars(value.begin(), value.end(), number);
  if (error != std::errc{} || rest != value.end() || number < lowest || number > highest)
    throw std::invalid_argument(
        fmt::format("'{}' is not a whole number from {} to {}", value, lowest, highest));
  return static_cast<Number>(number);
}

std::uint32_t count(text value, std::uint32_t highest) {
  return whole<std::uint32_t>(value, 1, highest);
}

text one_of(text value, std::initializer_list<text> allowed) {
  if (std::ranges::find(allowed, value) == allowed.end())
    throw std::invalid_argument(
        fmt::format("'{}' is not one of {}", value, fmt::join(allowed, ", ")));
  return value;
}

std::string name(text value) {
  if (value.empty() || std::ranges::any_of(value, [](unsigned char c) { return c < ' '; }))
    throw std::invalid_argument("it must not be empty or hold control characters");
  return std::string(value);
}

duration positive_time(text value) {
  const duration time = parse_duration(value);
  if (time <= duration::zero())
    throw std::invalid_argument("the time must be above 0");
  return time;
}

device_choice device(text value) {
  using enum device_choice::kind;
  if (constexpr text numbered = "cuda:"; value.starts_with(numbered))
    return {one_gpu, whole<int>(value.substr(numbered.size()), 0, 1023)};
  if (constexpr text described = "simulated:"; value.starts_with(described))
    return {simulated, 0, name(value.substr(described.size()))};
  one_of(value, {"auto", "cpu", "cuda", "cuda:N", "simulated:FILE"});
  return {value == "auto" ? automatic : value == "cpu" ? cpu : every_gpu};
}

/// Reads an enumerator by its name. `names` are in the order of the enumeration.
template <class Kind>
Kind kind_named(text value, std::initializer_list<text> names) {
  return static_cast<Kind>(std::ranges::find(names, one_of(value, names)) - names.begin());
}

void set_layers(engine_settings& to, text value) {
  to.automatic_layers = value == "auto";
  to.layers.reset();
  if (to.automatic_layers)
    return;
  const std::size_t colon = value.find(':');
  if (colon != text::npos)
    to.layers = {whole<std::uint32_t>(value.substr(0, colon), 0, 1 << 16),
                 whole<std::uint32_t>(value.substr(colon + 1), 0, 1 << 16)};
  if (!to.layers || to.layers->begin >= to.layers->end)
    throw std::invalid_argument(fmt::format(
        "'{}' is not auto, or a range such as 0:10, which is the first ten layers", value));
}

bool is_on(text value) {
  return one_of(value, {"true", "false"}) == "true";
}

/// The name is checked where the formats are known, before any model is fetched.
std::optional<std::string> random_format(text value) {
  if (value == "false")
    return std::nullopt;
  return value == "true" ? "BF16" : name(value);
}

std::string origin(text value) {
  if (const auto page = web_origin::parse(value))
    return page->text();
  if (value != "*")
    throw std::invalid_argument(fmt::format(
        "'{}' is not * or an origin with no path, such as https://chat.example.com:8443", value));
  return "*";
}

std::string host_name(text value) {
  if (const auto authority = web_authority::parse(value))
    return authority->host.substr(0, authority->host.find_last_not_of('.') + 1);
  if (value != "*")
    throw std::invalid_argument(
        fmt::format("'{}' is not * or a host's name, such as models.example.com", value));
  return "*";
}

/// Adds the addresses in `value`, which may hold several with commas between them.
void add_addresses(std::vector<std::string>& list, text value, std::string (*read)(text) = name) {
  const std::size_t before = list.size();
  for (std::size_t start = 0; (start = value.find_first_not_of(", ", start)) != text::npos;) {
    const std::size_t end = value.find_first_of(", ", start);
    list.push_back(read(value.substr(start, end - start)));
    start = end;
  }
  if (list.size() == before)
    throw std::invalid_argument("it must not be empty");
}

/// A setting that is a list also has a function to `clear` it.
constexpr option of_node(text key, text value_name, text help, decltype(option::set_on_node) set,
                         decltype(option::clear_list) clear = nullptr) {
  return {key, value_name, help, set, nullptr, clear};
}

constexpr option of_service(text key, text value_name, text help,
                            decltype(option::set_on_service) set) {
  return {key, value_name, help, nullptr, set};
}

constexpr std::array options{
    of_node("host", "ADDRESS", "Where to listen for HTTP [127.0.0.1]",
            [](node_settings& to, text value) { to.host = name(value); }),
    of_node("port", "N", "The HTTP port; 0 takes a free one [8080]",
            [](node_settings& to, text value) { to.port = whole<std::uint16_t>(value, 0, 65535); }),
    of_node("api_key", "KEY", "What clients must send as their API key [TROUPE_API_KEY, or none]",
            [](node_settings& to, text value) { to.api_key = name(value); }),
    of_node(
        "allow_origin", "ORIGIN", "Let web pages from there use the API; may repeat",
        [](node_settings& to, text value) { add_addresses(to.allowed_origins, value, origin); },
        [](node_settings& to) { to.allowed_origins.clear(); }),
    of_node(
        "allow_host", "NAME", "Another name of a node that has no API key; may repeat",
        [](node_settings& to, text value) { add_addresses(to.allowed_hosts, value, host_name); },
        [](node_settings& to) { to.allowed_hosts.clear(); }),
    of_node("tls_cert", "FILE", "Serve HTTPS with this PEM certificate chain",
            [](node_settings& to, text value) { to.tls_cert = name(value); }),
    of_node("tls_key", "FILE", "The certificate's private key",
            [](node_settings& to, text value) { to.tls_key = name(value); }),
    of_node("cluster", "HOST[:PORT]", "Where to listen for other nodes [port 7470]",
            [](node_settings& to, text value) { to.cluster.listen = name(value); }),
    of_node("advertise", "HOST[:PORT]", "Where other nodes can reach this one [as --cluster]",
            [](node_settings& to, text value) { to.cluster.advertise = name(value); }),
    of_node(
        "join", "HOST[:PORT]", "Any member of the cluster; may repeat",
        [](node_settings& to, text value) { add_addresses(to.cluster.join, value); },
        [](node_settings& to) { to.cluster.join.clear(); }),
    of_node("cluster_key", "FILE", "The cluster's key, from `troupe keygen`",
            [](node_settings& to, text value) { to.cluster.key_file = name(value); }),
    of_node("insecure", "", "Allow a cluster beyond loopback with no key",
            [](node_settings& to, text value) { to.cluster.insecure = is_on(value); }),
    of_node(
        "etcd", "URL", "Find the other nodes through etcd; may repeat",
        [](node_settings& to, text value) { add_addresses(to.cluster.etcd, value); },
        [](node_settings& to) { to.cluster.etcd.clear(); }),
    of_node("etcd_ca", "FILE", "The certificate authority of an https etcd [the system's]",
            [](node_settings& to, text value) { to.cluster.etcd_ca = name(value); }),
    of_node("etcd_cert", "FILE", "A client certificate for etcd",
            [](node_settings& to, text value) { to.cluster.etcd_cert = name(value); }),
    of_node("etcd_key", "FILE", "That certificate's private key",
            [](node_settings& to, text value) { to.cluster.etcd_key = name(value); }),
    of_node(
        "upstream", "URL", "Serve an OpenAI-compatible server's models too; may repeat",
        [](node_settings& to, text value) { to.upstreams.push_back({name(value)}); },
        [](node_settings& to) { to.upstreams.clear(); }),
    of_node("drain_timeout", "TIME", "How long running work may take to finish on SIGTERM [30s]",
            [](node_settings& to, text value) { to.drain_timeout = parse_duration(value); }),
    of_node("name", "NAME", "This node's name [the host name]",
            [](node_settings& to, text value) { to.name = name(value); }),
    of_node("threads", "N", "Threads for arithmetic on the CPU [all that the process may use]",
            [](node_settings& to, text value) { to.threads = count(value, 1024); }),
    of_node("cpu_products", "f32|fastest",
            "fastest rounds inputs to bf16 where that is faster [fastest; f32 with --role]",
            [](node_settings& to, text value) {
              to.fastest_cpu_products = one_of(value, {"f32", "fastest"}) == "fastest";
            }),
    of_node("log_level", "LEVEL", "debug, info, warning, error or off [info]",
            [](node_settings& to, text value) {
              to.log_level = one_of(value, {"debug", "info", "warning", "error", "off"});
            }),
    of_node("log_format", "text|json", "A line of text, or of JSON, for each message [text]",
            [](node_settings& to, text value) {
              to.json_logs = one_of(value, {"text", "json"}) == "json";
            }),
    of_service("alias", "NAME", "The name to serve the model under [MODEL, or a GGUF file's name]",
               [](service_settings& to, text value) { to.alias = name(value); }),
    of_service("device", "DEVICE", "auto, cpu, cuda (every GPU), cuda:N or simulated:FILE [auto]",
               [](service_settings& to, text value) { to.device = device(value); }),
    of_service("random_weights", "[=FORMAT]",
               "Make up the weights, to measure speed; =Q4_K_M or such names a format [BF16]",
               [](service_settings& to, text value) { to.random_weights = random_format(value); }),
    of_service("quantize", "int8|none",
               "Round the weights as they load, for speed and memory [none]",
               [](service_settings& to, text value) {
                 to.engine.quantize = kind_named<quantization>(value, {"none", "int8"});
               }),
    of_service("kv_memory", "SIZE", "The KV pool on each device, as in 2GiB [from the free memory]",
               [](service_settings& to, text value) { to.engine.kv_memory = parse_size(value); }),
    of_service("max_memory", "SIZE",
               "The weights and the KV pool together, on each device [no limit]",
               [](service_settings& to, text value) { to.engine.max_memory = parse_size(value); }),
    of_service("layers", "A:B|auto",
               "Hold layers A to B - 1, or those that the cluster needs most [all]",
               [](service_settings& to, text value) { set_layers(to.engine, value); }),
    of_service("role", "ROLE", "The phase that it is for: prefill, decode or mixed [mixed]",
               [](service_settings& to, text value) { to.scheduling.role = parse_role(value); }),
    of_service("truncate", "", "Cut an embedding input that is too long, in place of refusing it",
               [](service_settings& to, text value) { to.truncate = is_on(value); }),
    of_service(
        "max_context", "N", "The longest prompt and reply [the model's limit, or the KV pool]",
        [](service_settings& to, text value) { to.engine.max_context = count(value, 1 << 30); }),
    of_service(
        "scheduler", "NAME", "How steps are filled: chunked, splitwise, orca or fifo [chunked]",
        [](service_settings& to, text value) { to.scheduling.scheduler = parse_scheduler(value); }),
    of_service("max_preemptions", "N", "How often splitwise may pass a task over [4]",
               [](service_settings& to, text value) {
                 to.scheduling.max_preemptions = count(value, 1 << 30);
               }),
    of_service(
        "max_batch_size", "N", "Sequences that run at once [64 on a CPU, 256 on a GPU]",
        [](service_settings& to, text value) { to.engine.max_batch_size = count(value, 4096); }),
    of_service(
        "max_batch_tokens", "N", "Tokens in one step [128 on a CPU, 768 on a GPU]",
        [](service_settings& to, text value) { to.engine.max_batch_tokens = count(value, 32768); }),
    of_service(
        "balancer", "POLICY",
        "earliest-finish, virtual-time, least-tokens, round-robin or mixed-pool [earliest-finish]",
        [](service_settings& to, text value) { to.admission.balancer = parse_balancer(value); }),
    of_service(
        "max_queue", "N", "Admitted requests that have no first token yet [1024]",
        [](service_settings& to, text value) { to.admission.max_queue = count(value, 1 << 30); }),
    of_service(
        "max_latency", "TIME",
        "The longest wait for a first token or an embedding, as in 2s [none]",
        [](service_settings& to, text value) { to.admission.max_latency = positive_time(value); }),
    of_service("request_timeout", "TIME", "The longest wait without progress [10min]",
               [](service_settings& to, text value) {
                 to.admission.request_timeout = positive_time(value);
               }),
};

std::size_t edit_distance(text left, text right) {
  std::vector<std::size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : left) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i)
      diagonal = std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1,
                                                 diagonal + (letter == right[i - 1] ? 0 : 1)}));
  }
  return row.back();
}

} // namespace

scheduler_kind parse_scheduler(std::string_view name) {
  return kind_named<scheduler_kind>(name, {"chunked", "splitwise", "orca", "fifo"});
}

balancer_kind parse_balancer(std::string_view name) {
  return kind_named<balancer_kind>(
      name, {"earliest-finish", "virtual-time", "round-robin", "least-tokens", "mixed-pool"});
}

instance_role parse_role(std::string_view name) {
  return kind_named<instance_role>(name, {"mixed", "prefill", "decode"});
}

std::string option::flag() const {
  std::string spelled = "--" + std::string(key);
  std::ranges::replace(spelled, '_', '-');
  return spelled;
}

std::span<const option> all_options() {
  return options;
}

std::string suggest(std::string_view typed, std::span<const std::string> candidates) {
  const auto distance = [typed](text candidate) { return edit_distance(typed, candidate); };
  const auto nearest = std::ranges::min_element(candidates, {}, distance);
  if (nearest == candidates.end() ||
      distance(*nearest) > std::max<std::size_t>(2, typed.size() / 3))
    return "";
  return fmt::format(" Did you mean {}?", *nearest);
}

} // namespace troupe
