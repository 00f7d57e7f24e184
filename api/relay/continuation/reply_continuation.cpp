#include "api/relay/continuation/reply_continuation.hpp"

#include "api/parse_body.hpp"
#include "api/relay/continuation/prefilled_request.hpp"
#include "api/relay/continuation/stream_events.hpp"
#include "api/relay/engine_errors.hpp"
#include "api/relay/engine_json.hpp"

#include <boost/json/serialize.hpp>

#include <utility>

namespace troupe {
namespace {

namespace json = boost::json;

/// The message of an error that the request is not said to have caused. When vLLM's or SGLang's
/// workers die, their HTTP server lives to report it so.
std::optional<std::string> engine_failure_in(const json::value& event) {
  const json::value& error = member_of(event, "error");
  if (error.is_null() && member_of(event, "type") != "error")
    return std::nullopt;
  const api_error reported = reported_error(event);
  if (reported.status < 500 || member_of(error, "type") == "invalid_request_error")
    return std::nullopt;
  return reported.what();
}

} // namespace

reply_continuation::reply_continuation(engine_identity engine, upstream_query request,
                                       chat_bridge* unused_bridge)
    : engine_(std::move(engine)), request_(std::move(request)), unused_bridge_(unused_bridge) {}

json::object reply_continuation::original() const {
  json::parse_options options;
  options.max_depth = std::size_t{2} * max_json_depth; // The bridge wraps what it has read.
  json::error_code too_deep;
  json::value request = json::parse(request_.body, too_deep, {}, options);
  return request.is_object() ? std::move(request.get_object()) : json::object();
}

std::string reply_continuation::take(std::string_view events) {
  std::string passed;
  for (const stream_event& event : split_events(events)) {
    if (interruption() || has_ended())
      break;
    if (event.data.empty()) {
      passed += event.text;
      continue;
    }
    const json::value data = engine_json::parsed(event.data);
    // Before any text there may be no ids or role for a successor's stream to follow.
    if (auto failure = engine_failure_in(data); failure && sent_.pieces > 0 && is_safe()) {
      engine_error_ = std::move(*failure);
      has_erred_ = true;
    } else if (seam_) {
      const std::string joined = seam_->join(event.data);
      for (const stream_event& each : split_events(joined))
        sent_.note(engine_json::parsed(each.data));
      passed += joined;
      engine_error_.clear();
    } else {
      sent_.note(data);
      passed += event.text;
    }
  }
  return passed;
}

std::optional<std::string> reply_continuation::interruption() const {
  if (has_erred_)
    return "it reported an error";
  if (seam_ && seam_->is_astray())
    return "it took the rest of the answer for a thought";
  return std::nullopt;
}

bool reply_continuation::is_safe() const {
  return sent_.is_plain && can_be_prefilled(original(), is_chat());
}

bool reply_continuation::leave_engine() {
  has_erred_ = false;
  seam_.reset();
  if (!is_safe())
    return false;
  if (unused_bridge_ != nullptr)
    splice_.emplace(sent_, *std::exchange(unused_bridge_, nullptr));
  const json::object request = original();
  check_.emplace(engine_.kind, is_chat(), request,
                 prefilled(request, is_chat(), sent_, engine_.kind));
  return !splice_ || splice_->fits();
}

std::optional<upstream_query> reply_continuation::question() const {
  return check_ ? check_->question() : std::nullopt;
}

bool reply_continuation::take_answer(std::string_view body) {
  if (!check_->take_answer(body))
    return false;
  if (check_->question())
    return true;
  std::optional<prefill_size> size = check_->verdict(sent_);
  check_.reset();
  if (!size)
    return false;
  sent_tokens_ = size->sent_tokens;
  const json::value request = original();
  seam_terms terms{.is_chat = is_chat(),
                   .may_echo = is_chat() && engine_.kind == engine_kind::llama_server,
                   .shows_usage =
                       member_of(member_of(request, "stream_options"), "include_usage") == true,
                   .stop_strings = stop_strings_of(request.get_object()),
                   .size = std::move(*size)};
  seam_.emplace(sent_, std::move(terms));
  return true;
}

std::optional<upstream_query> reply_continuation::rest() const {
  json::object request = prefilled(original(), is_chat(), sent_, engine_.kind);
  if (!reduce_limits(request, is_chat(), sent_tokens_, engine_.kind))
    return std::nullopt;
  return upstream_query{request_.path, serialize(request)};
}

std::string reply_continuation::after_bridge(std::string events) {
  return splice_ && !events.empty() ? splice_->translate(events) : std::move(events);
}

token_usage reply_continuation::whole_usage(const token_usage& counted) const {
  return seam_ && (counted.prompt > 0 || has_ended()) ? seam_->whole_usage(counted) : counted;
}

} // namespace troupe
