#include "base/errors.hpp"
#include "runtime/library/call_state.hpp"
#include "runtime/library/node_runner.hpp"

#include <fmt/format.h>

#include <csignal>

namespace troupe::inline v1 {
namespace {

namespace json = boost::json;
using namespace std::chrono_literals;

/// Between two looks at something that is expected only once.
constexpr auto glance_period = 10ms;

constexpr std::size_t max_keys = 4096;
constexpr std::size_t max_name_bytes = 256;
constexpr std::size_t max_coordinates = 16;
constexpr std::size_t max_value_bytes = 1024;
constexpr auto max_lifetime = 24h;

uid checked_uid(const registry_key& key, std::size_t fewest_coordinates) {
  const std::size_t count = key.coordinates.size();
  if (key.name.empty() || key.name.size() > max_name_bytes || count < fewest_coordinates ||
      count > max_coordinates)
    throw invalid_input(fmt::format(
        "the key '{:.256}' [{}] needs a name of 1 to {} bytes, and {} to {} coordinates", key.name,
        fmt::join(std::span(key.coordinates).first(std::min(count, max_coordinates + 1)), ", "),
        max_name_bytes, fewest_coordinates, max_coordinates));
  return {key.name, key.coordinates};
}

std::vector<uid> checked_uids(const std::vector<registry_key>& keys) {
  if (keys.size() > max_keys)
    throw invalid_input(fmt::format("a call takes at most {} keys", max_keys));
  std::vector<uid> ids;
  ids.reserve(keys.size());
  for (const registry_key& key : keys)
    ids.push_back(checked_uid(key, 1));
  return ids;
}

std::vector<registry_entry> as_entries(const std::vector<instance_record>& records) {
  std::vector<registry_entry> entries;
  entries.reserve(records.size());
  for (const instance_record& record : records) {
    const auto* declared = std::get_if<declared_value>(&record.details);
    entries.push_back({{record.id.service, record.id.coordinates},
                       record.node_name,
                       declared != nullptr ? declared->value : "",
                       declared == nullptr});
  }
  return entries;
}

template <class Answer>
Answer from_registry(std::future<Answer> answer) {
  try {
    return answer.get();
  } catch (const std::future_error&) {
    throw call_error(error_kind::unavailable,
                     "The registry did not answer: the node is stopping or restarting it.");
  }
}

/// A call that cannot start has ended with that error.
template <class Runner, class Request>
detail::call_handle start(Runner& runner, const shared_call& call, Request request) {
  try {
    runner.enter([&request](node_handle& handle) { handle.send(std::move(request)); });
  } catch (const call_error& error) {
    call->fail(error);
  }
  return detail::call_handle(call);
}

template <class Runner>
detail::call_handle start_route(Runner& runner, const std::string& path, const json::value& body,
                                const call_options& options) {
  const auto call = std::make_shared<detail::call_state>(options.deadline);
  return start(runner, call,
               make_direct_exchange(call, {body.is_null() ? "GET" : "POST", path,
                                           body.is_null() ? "" : detail::write_json(body)}));
}

template <class Runner>
detail::call_handle start_function(Runner& runner, function_call content) {
  // The dispatcher keeps the deadline, since it knows the fallback.
  const auto call = std::make_shared<detail::call_state>();
  return start(runner, call, direct_call{std::move(content), make_direct_caller(call)});
}

template <class Attempt>
bool succeeds(Attempt attempt) {
  try {
    attempt();
    return true;
  } catch (const call_error&) {
    return false;
  }
}

} // namespace

node::node(const std::vector<std::string>& arguments, std::vector<any_service> services) {
  std::vector<user_service> functions;
  functions.reserve(services.size());
  for (any_service& each : services)
    functions.push_back(std::move(each.definition_));
  runner_ = std::make_unique<runner>(arguments, std::move(functions));
  while (!succeeds([this] { request("/ready"); }) && !runner_->wait_for_end(glance_period)) {
  }
  runner_->throw_failure();
}

node::node(int argc, const char* const* argv, std::vector<any_service> services)
    : node(std::vector<std::string>(argv + std::min(argc, 1), argv + argc), std::move(services)) {}

node::~node() {
  stop(); // First, as a function may use the node until then.
}

std::string node::url() const {
  return runner_->addresses().url;
}

std::string node::cluster_address() const {
  return runner_->addresses().cluster;
}

void node::stop() {
  runner_->request_stop();
  if (!in_user_function())
    runner_->wait_for_end(within_reason(duration::max()));
}

void node::run_until_signal() {
  if (in_user_function())
    throw std::logic_error("a service's own functions must not wait for their node's end");
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  const timespec timeout{0, duration(250ms).count()};
  while (!runner_->wait_for_end({}) && sigtimedwait(&signals, nullptr, &timeout) < 0) {
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr); // So that a second signal cuts the drain short.
  stop();
  runner_->throw_failure();
}

bool node::wait_for_service(const std::string& name, std::chrono::nanoseconds timeout) {
  const instant end = std::chrono::steady_clock::now() + within_reason(timeout);
  while (!succeeds([&] { std::ignore = start_function(*runner_, {name}).take_answer(); }))
    if (std::chrono::steady_clock::now() >= end || runner_->wait_for_end(glance_period))
      return false;
  return true;
}

detail::call_handle node::submit_items(const std::string& name, bool raw,
                                       std::vector<std::string> items,
                                       const call_options& options) {
  function_call content{name, raw, std::move(items)};
  if (options.deadline)
    content.deadline = within_reason(*options.deadline);
  return start_function(*runner_, std::move(content));
}

reply_stream node::generate(json::object body, const call_options& options) {
  body["stream"] = true;
  const char* path = body.contains("messages") ? "/v1/chat/completions" : "/v1/completions";
  return reply_stream(start_route(*runner_, path, std::move(body), options));
}

json::value node::request(const std::string& path, const json::value& body,
                          const call_options& options) {
  if (const json::value* stream =
          body.is_object() ? body.get_object().if_contains("stream") : nullptr;
      stream != nullptr && !stream->is_null() && *stream != false)
    throw call_error(error_kind::invalid_input, "For a stream, call `generate`.");
  return read_reply(start_route(*runner_, path, body, options).state().take_text());
}

std::vector<bool> node::declare(const std::vector<registry_key>& keys,
                                std::chrono::nanoseconds lifetime, const std::string& value) {
  if (lifetime <= duration::zero() || lifetime > max_lifetime)
    throw invalid_input(
        fmt::format("a lifetime must be above 0 and at most {} hours", max_lifetime.count()));
  if (value.size() > max_value_bytes)
    throw invalid_input(fmt::format("a value may have at most {} bytes", max_value_bytes));
  const std::vector<uid> ids = checked_uids(keys);
  return from_registry(
      runner_->enter([&](node_handle& handle) { return handle.declare(ids, lifetime, value); }));
}

void node::withdraw(const std::vector<registry_key>& keys) {
  const std::vector<uid> ids = checked_uids(keys);
  runner_->enter([&](node_handle& handle) { handle.withdraw(ids); });
}

std::vector<std::vector<registry_entry>> node::look_up(const std::vector<registry_key>& keys,
                                                       std::chrono::nanoseconds at_least) {
  const std::vector<uid> ids = checked_uids(keys);
  std::vector<std::vector<registry_entry>> found;
  for (const auto& records : from_registry(
           runner_->enter([&](node_handle& handle) { return handle.find(ids, at_least); })))
    found.push_back(as_entries(records));
  return found;
}

std::vector<registry_entry> node::list(const registry_key& prefix) {
  const uid id = checked_uid(prefix, 0);
  return as_entries(
      from_registry(runner_->enter([&](node_handle& handle) { return handle.list(id); })));
}

} // namespace troupe::inline v1
