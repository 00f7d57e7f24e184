#include "api/relay/engine_response.hpp"

#include "api/relay/engine_usage.hpp"
#include "api/relay/relayed_json.hpp"
#include "base/json_fields.hpp"

#include <boost/json/parse.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

namespace json = boost::json;

/// Events without a token that may wait for the first one.
constexpr std::size_t max_preamble_bytes = 16 << 10;

bool is_blank(const json::value& value) {
  return value.is_null() || value == "";
}

bool is_one_of(const json::value& value, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [&](const char* name) { return value == name; });
}

bool has_finish(const json::value& choice) {
  return !is_blank(member_of(choice, "finish_reason"));
}

bool gives_only_a_role(const json::value& choice) {
  const json::object* delta = member_of(choice, "delta").if_object();
  return delta != nullptr && !has_finish(choice) &&
         std::ranges::all_of(*delta, [](const json::key_value_pair& part) {
           return part.key() == "role" || is_blank(part.value());
         });
}

/// The typed events are those of /v1/responses and /v1/messages.
bool precedes_tokens(const json::value& event) {
  if (const json::array* choices = member_of(event, "choices").if_array())
    return std::ranges::all_of(*choices, gives_only_a_role);
  return is_one_of(member_of(event, "type"),
                   {"response.created", "response.in_progress", "message_start", "ping"});
}

/// vLLM and llama-server give an HTTP status as an error's code.
std::optional<unsigned> error_status(const json::value& event) {
  const std::int64_t* code = member_of(member_of(event, "error"), "code").if_int64();
  if (code == nullptr || *code < 400 || *code > 599)
    return std::nullopt;
  return static_cast<unsigned>(*code);
}

/// OpenAI writes a null there, and Ollama zeros.
bool has_blank_usage(std::string_view data) {
  const std::string_view usage = member_text(data, "usage");
  return usage == "null" ||
         (!usage.empty() && usage_in_text(data).value_or(token_usage{}).prompt == 0);
}

std::string header_or(std::string value, const char* otherwise) {
  const bool printable = std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; });
  return printable && !value.empty() ? std::move(value) : otherwise;
}

} // namespace

std::string engine_response::take(const relay_update& update) {
  bytes_received_ += update.bytes.size();
  if (status_ == 0) {
    status_ = update.status;
    content_type_ = update.content_type;
    retry_after_ = update.retry_after;
    streamed_ = status_ == 200 && content_type_.starts_with("text/event-stream");
  }
  if (streamed_) {
    read_lines(update.bytes);
    if (update.last && (lines_.unfinished() == "data: [DONE]" || data_ == "[DONE]"))
      read_lines("\n\n"); // Some engines leave out the last blank line.
  } else if (!closed_) {
    unsent_ += update.bytes;
  }
  return begun_ ? std::exchange(unsent_, {}) : std::string();
}

/// The client's lines end with LF, which is all that some understand.
void engine_response::read_lines(std::string_view bytes) {
  for (std::optional<std::string_view> line; !closed_ && (line = lines_.take(bytes));) {
    if (line->empty()) {
      end_event();
    } else if (const auto data = net::event_data(*line)) {
      add_data(*data);
    } else if (line->starts_with("error: {")) {
      // Older llama-servers fail so, and then send [DONE]. Clients skip a field that they lack.
      add_data(fmt::format(R"({{"error":{}}})", line->substr(line->find('{'))));
    } else {
      event_.append(*line) += '\n';
    }
  }
}

void engine_response::add_data(std::string_view data) {
  data_.append(data_.empty() ? "" : "\n").append(data);
  std::string shown = with_model(data, model_);
  if (hidden_ == hidden_usage::chunk_and_blanks && has_blank_usage(shown))
    shown = without_member(shown, "usage");
  event_.append("data: ").append(shown) += '\n';
}

void engine_response::end_event() {
  const std::string text = std::exchange(event_, {});
  const std::string data = std::exchange(data_, {});
  if (text.empty() || (data.empty() && !begun_)) // Keep-alive comments commit to no engine.
    return;
  json::error_code not_json;
  const json::value event = json::parse(data, not_json);
  if (const auto usage = usage_in(event)) {
    raise_usage(usage_, *usage);
    if (hidden_ != hidden_usage::none && member_of(event, "choices") == json::array()) {
      hid_timings_ = member_of(event, "timings").is_object();
      return;
    }
  }
  unsent_.append(text) += '\n';
  if (data.empty())
    return;
  const json::value& type = member_of(event, "type");
  erred_ = !member_of(event, "error").is_null() || is_one_of(type, {"error", "response.failed"});
  closed_ = erred_ || data == "[DONE]" ||
            is_one_of(type, {"response.completed", "response.incomplete", "message_stop"});
  if (const auto refusal = error_status(event); refusal && !begun_) {
    streamed_ = false;
    status_ = *refusal;
    content_type_.clear();
    unsent_ = data;
    return;
  }
  if (const json::array* choices = member_of(event, "choices").if_array())
    finished_ = finished_ || std::ranges::any_of(*choices, has_finish);
  ++events_;
  begun_ = begun_ || closed_ || !precedes_tokens(event) || unsent_.size() > max_preamble_bytes;
}

net::outgoing_response engine_response::take_whole() {
  usage_ = usage_in_text(unsent_).value_or(usage_);
  net::outgoing_response whole{status_, with_model(std::exchange(unsent_, {}), model_),
                               header_or(content_type_, "application/json")};
  if (says_full(status_) || !retry_after_.empty())
    whole.headers.emplace_back("Retry-After", header_or(retry_after_, "1"));
  return whole;
}

} // namespace troupe
