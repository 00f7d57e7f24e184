#include "runtime/library/call_state.hpp"

#include "api/api_error.hpp"
#include "api/parse_body.hpp"
#include "base/errors.hpp"
#include "net/event_stream.hpp"
#include "runtime/library/functions.hpp"

#include <fmt/core.h>

namespace troupe {
namespace {

namespace json = boost::json;

/// Unread bytes past which a generation pauses.
constexpr std::size_t backlog_limit = 64 << 10;

std::string text_at(const json::value& value, std::string_view pointer) {
  json::error_code absent;
  const json::value* found = value.find_pointer(pointer, absent);
  return found != nullptr && found->is_string() ? std::string(found->get_string()) : "";
}

/// An error in a stream has no status.
error_kind kind_of(unsigned status, std::string_view code) {
  if (code == "deadline_exceeded")
    return error_kind::deadline_exceeded;
  if (status == 503 || code == "model_unavailable")
    return error_kind::unavailable;
  if (status == 404)
    return error_kind::not_found;
  if (status == 429)
    return error_kind::queue_full;
  return status / 100 == 4 ? error_kind::invalid_input : error_kind::failed;
}

/// An upstream engine's error may have any shape.
call_error read_error(unsigned status, std::string_view body) {
  try {
    const json::value reply = parse_body(body);
    if (const std::string message = text_at(reply, "/error/message"); !message.empty())
      return {kind_of(status, text_at(reply, "/error/code")), message};
  } catch (const invalid_input&) { // NOLINT(bugprone-empty-catch): it is quoted below.
  }
  return {kind_of(status, ""), std::string(body.substr(0, 1000))};
}

const call_error& dropped() {
  static const call_error error(error_kind::unavailable,
                                "The node dropped the request: it is stopping or restarting.");
  return error;
}

class function_caller final : public direct_caller {
public:
  explicit function_caller(shared_call call) : call_(std::move(call)) {}
  ~function_caller() override { call_->fail(dropped()); }

  void watch(net::reader_events events) override { call_->watch(std::move(events)); }

  void fail(const request_failure& failure) override {
    const api_error error(failure);
    call_->fail({kind_of(error.status, error.code), failure.message});
  }

  void finish(std::vector<item_result> results, bool fallback) override {
    v1::detail::batch_answer answer{{}, fallback};
    answer.items.reserve(results.size());
    for (item_result& each : results)
      answer.items.push_back({std::move(each.bytes), std::move(each.failure), each.invalid});
    call_->finish(std::move(answer));
  }

private:
  shared_call call_;
};

class route_request final : public net::http_exchange {
public:
  route_request(shared_call call, net::incoming_request request)
      : call_(std::move(call)), request_(std::move(request)) {}
  ~route_request() override { call_->fail(dropped()); }

  net::incoming_request take_request() override { return std::move(request_); }
  void watch(net::reader_events events) override { call_->watch(std::move(events)); }
  bool stream(std::string events, bool last) override { return call_->append(events, last); }
  void respond(net::outgoing_response response) override {
    if (response.status / 100 == 2)
      call_->append(response.body, true);
    else
      call_->fail(read_error(response.status, response.body));
  }

private:
  shared_call call_;
  net::incoming_request request_;
};

} // namespace

std::shared_ptr<direct_caller> make_direct_caller(shared_call call) {
  return std::make_shared<function_caller>(std::move(call));
}

std::shared_ptr<net::http_exchange> make_direct_exchange(shared_call call,
                                                         net::incoming_request request) {
  return std::make_shared<route_request>(std::move(call), std::move(request));
}

json::value read_reply(std::string_view text) {
  try {
    return parse_body(text);
  } catch (const invalid_input&) {
    throw call_error(error_kind::failed, fmt::format("The reply is not JSON: {:.200}", text));
  }
}

inline namespace v1 {
namespace detail {

call_state::call_state(std::optional<duration> deadline) {
  if (deadline)
    deadline_ = within_reason(*deadline);
}

void call_state::end() {
  ended_ = true;
  events_ = {};
  changed_.notify_all();
}

void call_state::watch(net::reader_events events) {
  const std::lock_guard lock(mutex_);
  if (ended_ && error_)
    events.left();
  if (ended_)
    return;
  events_ = std::move(events);
  if (lagging_ && read_ == text_.size()) {
    lagging_ = false;
    events_.caught_up();
  }
}

void call_state::finish(batch_answer answer) {
  const std::lock_guard lock(mutex_);
  if (ended_)
    return;
  answer_ = std::move(answer);
  end();
}

bool call_state::append(std::string_view text, bool last) {
  const std::lock_guard lock(mutex_);
  keep_deadline();
  if (ended_)
    return true;
  text_.erase(0, std::exchange(read_, 0)).append(text);
  lagging_ = lagging_ || text_.size() > backlog_limit;
  if (last)
    end();
  else
    changed_.notify_all();
  return !lagging_;
}

void call_state::fail(const call_error& error) {
  const std::lock_guard lock(mutex_);
  if (ended_)
    return;
  error_ = error;
  end();
}

void call_state::abort(const call_error& error) {
  if (ended_)
    return;
  if (events_.left)
    events_.left();
  text_.clear();
  read_ = 0;
  error_ = error;
  end();
}

void call_state::keep_deadline() {
  if (deadline_ && std::chrono::steady_clock::now() >= start_ + *deadline_)
    abort({error_kind::deadline_exceeded,
           fmt::format("The call did not end within {} (its deadline).",
                       format_duration(*deadline_))});
}

void call_state::cancel() {
  static const call_error cancelled(error_kind::cancelled, "The call was cancelled.");
  const std::lock_guard lock(mutex_);
  abort(cancelled);
}

template <class Condition>
void call_state::wait(std::unique_lock<std::mutex>& lock, Condition is_met) {
  if (!ended_ && in_user_function())
    throw std::logic_error("a service's own functions must not wait for a call");
  const auto is_over = [&] { return ended_ || is_met(); };
  if (!deadline_) {
    changed_.wait(lock, is_over);
    return;
  }
  changed_.wait_until(lock, start_ + *deadline_, is_over);
  keep_deadline();
}

bool call_state::wait_for(duration timeout) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, within_reason(timeout), [this] { return ended_; });
}

batch_answer call_state::take_answer() {
  std::unique_lock lock(mutex_);
  wait(lock, [] { return false; });
  if (error_)
    throw call_error(*error_);
  if (!answer_)
    throw std::logic_error("the results of this call have been taken already");
  return *std::exchange(answer_, std::nullopt);
}

std::string call_state::take_text() {
  std::unique_lock lock(mutex_);
  wait(lock, [] { return false; });
  if (error_)
    throw call_error(*error_);
  return std::exchange(text_, {});
}

std::optional<std::string> call_state::take_line() {
  std::unique_lock lock(mutex_);
  wait(lock, [this] { return text_.find('\n', read_) != std::string::npos; });
  const std::size_t line_end = text_.find('\n', read_);
  if (line_end == std::string::npos && error_)
    throw call_error(*error_);
  if (line_end == std::string::npos)
    return std::nullopt;
  std::string line = text_.substr(read_, line_end - read_);
  read_ = line_end + 1;
  if (read_ == text_.size() && events_.caught_up && std::exchange(lagging_, false))
    events_.caught_up();
  return line;
}

call_state& call_handle::state() const {
  if (!state_)
    throw std::logic_error("this call has been moved from");
  return *state_;
}

void call_handle::cancel() const noexcept {
  if (state_)
    state_->cancel();
}

bool call_handle::wait_for(std::chrono::nanoseconds timeout) const {
  return state().wait_for(timeout);
}

batch_answer call_handle::take_answer() const {
  return state().take_answer();
}

} // namespace detail

std::optional<reply_part> reply_stream::next() {
  while (const auto line = handle_.state().take_line()) {
    std::string_view data = net::event_data(*line).value_or("");
    data.remove_prefix(std::min(data.find_first_not_of(' '), data.size()));
    if (!data.starts_with('{'))
      continue;
    json::value chunk = read_reply(data);
    if (const json::value* error = chunk.get_object().if_contains("error");
        error != nullptr && !error->is_null())
      throw read_error(0, data);
    return reply_part{text_at(chunk, "/choices/0/text") +
                          text_at(chunk, "/choices/0/delta/content"),
                      std::move(chunk.get_object())};
  }
  return std::nullopt;
}

} // namespace v1
} // namespace troupe
