#pragma once

#include "items.hpp"

#include <chrono>
#include <memory>
#include <optional>
#include <stdexcept>
#include <variant>
#include <vector>

namespace troupe::inline v1 {

/// Later versions may add values.
enum class error_kind {
  invalid_input,
  not_found,
  queue_full,
  /// The caller's deadline or the service's latency limit has passed, or could not be kept.
  deadline_exceeded,
  cancelled,
  /// The service is loading or out of reach, or the node is stopping.
  unavailable,
  /// The function threw, or instances kept failing under the request.
  failed,
};

class call_error : public std::runtime_error {
public:
  call_error(error_kind cause, const std::string& message)
      : std::runtime_error(message), kind_(cause) {}

  [[nodiscard]] error_kind kind() const { return kind_; }

private:
  error_kind kind_;
};

struct call_options {
  /// From the start of the call to its end.
  std::optional<std::chrono::nanoseconds> deadline = {};
};

/// One item's output, or why it has none.
template <class Output>
class result {
public:
  result(Output output, bool fallback)
      : outcome_(std::in_place_index<0>, std::move(output)), fallback_(fallback) {}
  explicit result(const call_error& failure) : outcome_(std::in_place_index<1>, failure) {}

  /// Null if there is a value.
  [[nodiscard]] const call_error* error() const { return std::get_if<1>(&outcome_); }
  /// The request was shed, and the value is the service's fallback.
  [[nodiscard]] bool is_fallback() const { return fallback_; }

  /// Throws the `call_error` if there is none.
  [[nodiscard]] const Output& value() const& {
    if (error() != nullptr)
      throw *error();
    return std::get<0>(outcome_);
  }
  [[nodiscard]] Output value() && {
    if (error() != nullptr)
      throw *error();
    return std::get<0>(std::move(outcome_));
  }

private:
  std::variant<Output, call_error> outcome_;
  bool fallback_ = false;
};

namespace detail {

class call_state;

struct batch_answer {
  std::vector<item> items;
  bool fallback = false;
};

/// Cancels its call when it goes.
class call_handle {
public:
  explicit call_handle(std::shared_ptr<call_state> shared) : state_(std::move(shared)) {}
  call_handle(call_handle&&) noexcept = default;
  call_handle& operator=(call_handle&& other) noexcept {
    call_handle(std::move(other)).state_.swap(state_);
    return *this;
  }
  ~call_handle() { cancel(); }

  void cancel() const noexcept;
  [[nodiscard]] bool wait_for(std::chrono::nanoseconds timeout) const;
  [[nodiscard]] batch_answer take_answer() const;
  /// Throws if the handle has been moved from.
  [[nodiscard]] call_state& state() const;

private:
  std::shared_ptr<call_state> state_;
};

} // namespace detail

/// A call that is under way. Destroying it cancels the call. It may outlive its node.
template <class Output>
class pending_call {
public:
  /// Waits, and gives a result for each input, in order; only once. If the call as a whole has
  /// failed, each result holds that error.
  [[nodiscard]] std::vector<result<Output>> get() {
    std::vector<result<Output>> results;
    try {
      const detail::batch_answer answer = handle_.take_answer();
      for (const detail::item& each : answer.items)
        results.push_back(convert(each, answer.fallback));
    } catch (const call_error& failure) {
      while (results.size() < inputs_)
        results.emplace_back(failure);
    }
    return results;
  }

  /// Whether `get` would now return at once.
  [[nodiscard]] bool wait_for(std::chrono::nanoseconds timeout) const {
    return handle_.wait_for(timeout);
  }

  /// From any thread, even while another is in `get`.
  void cancel() const noexcept { handle_.cancel(); }

private:
  friend class node;
  pending_call(detail::call_handle handle, std::size_t inputs)
      : handle_(std::move(handle)), inputs_(inputs) {}

  static result<Output> convert(const detail::item& output, bool fallback) {
    if (!output.failure.empty())
      return result<Output>(call_error(
          output.invalid ? error_kind::invalid_input : error_kind::failed, output.failure));
    try {
      return {detail::decode<Output>(output.data), fallback};
    } catch (...) {
      return result<Output>(
          call_error(error_kind::failed,
                     detail::explain_exception("The output is not of the type asked for: ")));
    }
  }

  detail::call_handle handle_;
  std::size_t inputs_;
};

struct reply_part {
  /// What it adds to the reply, which may be nothing.
  std::string text;
  /// The whole chunk, as OpenAI's API streams it.
  boost::json::object chunk = {};
};

/// A generation that is under way. It pauses while it is not read, and destroying it cancels it. It
/// may outlive its node.
class reply_stream {
public:
  /// Waits for the next part; nothing at the end. Throws `call_error`.
  [[nodiscard]] std::optional<reply_part> next();

  /// From any thread, even while another is in `next`.
  void cancel() const noexcept { handle_.cancel(); }

private:
  friend class node;
  explicit reply_stream(detail::call_handle handle) : handle_(std::move(handle)) {}

  detail::call_handle handle_;
};

} // namespace troupe::inline v1
