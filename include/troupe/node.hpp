#pragma once

#include "calls.hpp"
#include "service.hpp"

#include <compare>

namespace troupe::inline v1 {

/// A uid, such as {"ffn", {3, 7}}. As a prefix, it may have no coordinates.
struct registry_key {
  std::string name;
  std::vector<std::uint32_t> coordinates = {};

  auto operator<=>(const registry_key&) const = default;
};

struct registry_entry {
  registry_key key;
  /// The name of the node that declared it.
  std::string owner;
  std::string value = {};
  /// Troupe declared it, for an instance of the service of that name.
  bool is_instance = false;
};

/// A node of a cluster, on threads of its own. Any thread may use it, except that a factory, a
/// batch function or a cost function may only `stop` it: the other calls throw std::logic_error
/// there, since they could wait for the very thread that they are on.
class node {
public:
  /// `arguments` are those of `troupe serve`, and --no-http. Returns once the node is ready, or
  /// throws std::runtime_error with the cause.
  explicit node(const std::vector<std::string>& arguments, std::vector<any_service> services = {});
  /// With the arguments of `main`.
  node(int argc, const char* const* argv, std::vector<any_service> services = {});
  node(const node&) = delete;
  node& operator=(const node&) = delete;
  /// Stops it.
  ~node();

  /// As in "http://127.0.0.1:8080"; empty with --no-http.
  [[nodiscard]] std::string url() const;
  /// Where it listens for other nodes, as HOST:PORT; empty outside a cluster.
  [[nodiscard]] std::string cluster_address() const;

  /// Drains the node and waits for its end. From one of its own functions, it does not wait.
  void stop();
  /// Waits for SIGINT, SIGTERM or `stop`, and then drains. It installs no handler, so the program's
  /// other threads must block both signals. Throws std::runtime_error if the node gives up.
  void run_until_signal();

  /// Whether that model or function could be called before the time was up.
  [[nodiscard]] bool wait_for_service(const std::string& name, std::chrono::nanoseconds timeout);

  /// Starts a call to a function anywhere in the cluster.
  template <class Output, class Input>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): some types of item are moved.
  [[nodiscard]] pending_call<Output> submit(const std::string& name, std::vector<Input> inputs,
                                            const call_options& options = {}) {
    std::vector<std::string> items;
    items.reserve(inputs.size());
    for (auto&& input : inputs)
      items.push_back(detail::encode<Input>(std::move(input)));
    return {submit_items(name, detail::are_raw<Input, Output>(), std::move(items), options),
            inputs.size()};
  }

  /// Submits one item, and waits.
  template <class Output, class Input>
  [[nodiscard]] result<Output> call(const std::string& name, Input input,
                                    const call_options& options = {}) {
    std::vector<Input> inputs;
    inputs.push_back(std::move(input));
    return std::move(submit<Output>(name, std::move(inputs), options).get().front());
  }

  /// Starts a generation. `body` is that of /v1/chat/completions if it has "messages", and
  /// otherwise that of /v1/completions.
  [[nodiscard]] reply_stream generate(boost::json::object body, const call_options& options = {});

  /// The answer of a route of the HTTP API, such as /v1/embeddings, without HTTP. With no body it
  /// is a GET. Throws `call_error`.
  boost::json::value request(const std::string& path, const boost::json::value& body = {},
                             const call_options& options = {});

  /// Makes the keys known to the cluster, for the lifetime or until this node leaves, and says of
  /// each whether it was stored. These four throw `invalid_input`, which names a bad key, or
  /// `call_error` once the node has stopped.
  std::vector<bool> declare(const std::vector<registry_key>& keys,
                            std::chrono::nanoseconds lifetime, const std::string& value = {});
  /// Ends this node's declarations of them.
  void withdraw(const std::vector<registry_key>& keys);
  /// For each key in order, the entries that will live at least that long.
  [[nodiscard]] std::vector<std::vector<registry_entry>>
  look_up(const std::vector<registry_key>& keys, std::chrono::nanoseconds at_least = {});
  /// The live entries at or below a prefix, in order of their keys.
  [[nodiscard]] std::vector<registry_entry> list(const registry_key& prefix);

private:
  detail::call_handle submit_items(const std::string& name, bool raw,
                                   std::vector<std::string> items, const call_options& options);

  class runner;
  std::unique_ptr<runner> runner_;
};

} // namespace troupe::inline v1
