#include "api/relay/continuation/reply_seam.hpp"

#include "api/chat/text_opening.hpp"
#include "api/relay/continuation/stream_events.hpp"
#include "api/relay/engine_json.hpp"
#include "api/relay/engine_usage.hpp"
#include "api/relay/relayed_json.hpp"

#include <boost/json/serialize.hpp>

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

namespace json = boost::json;
using namespace engine_json;

void write_counts(const token_usage& counts, json::object& usage) {
  usage["prompt_tokens"] = counts.prompt;
  usage["completion_tokens"] = counts.completion;
  usage["total_tokens"] = counts.prompt + counts.completion;
  if (json::value* details = usage.if_contains("prompt_tokens_details");
      details != nullptr && details->is_object())
    details->get_object()["cached_tokens"] = counts.cached;
}

} // namespace

reply_seam::reply_seam(sent_reply sent, seam_terms terms)
    : sent_(std::move(sent)), terms_(std::move(terms)) {
  std::size_t longest = 0;
  for (const std::string& stop : terms_.stop_strings)
    longest = std::max(longest, stop.size());
  tail_ = sent_.text.substr(sent_.text.size() - std::min(longest, sent_.text.size()));
}

std::string reply_seam::join(std::string_view data) {
  const json::value event = parsed(data);
  std::string joined(data);
  if (const json::array* choices = member_of(event, "choices").if_array()) {
    if (!choices->empty() && choices->front().is_object()) {
      json::array edited = *choices;
      const bool is_left = edit(edited.front().get_object());
      if (!stop_string_.empty())
        return end("stop", stop_string_);
      if (!is_left || is_astray_)
        return {};
      if (edited != *choices)
        joined = with_member(joined, "choices", serialize(edited));
    }
    joined = with_member(joined, "id", json::serialize(json::string_view(sent_.id)));
    joined = with_member(joined, "created", std::to_string(sent_.created));
    joined = with_whole_usage(std::move(joined), event);
  }
  return data_event(joined);
}

bool reply_seam::edit(json::object& choice) {
  const json::value given = choice;
  const json::value& old_delta = terms_.is_chat ? member_of(given, "delta") : given;
  if (!old_delta.is_object())
    return true;
  const char* text_key = terms_.is_chat ? "content" : "text";
  const bool is_last =
      !is_empty(member_of(given, "finish_reason")) || !is_empty(member_of(old_delta, "tool_calls"));
  std::string thought(thought_of(old_delta));
  std::string text(text_of(old_delta, text_key));
  drop_repeats(thought, text);
  watch_for_stops(text, is_last);

  json::object& delta = terms_.is_chat ? choice["delta"].get_object() : choice;
  delta.erase("role");
  if (text != text_of(old_delta, text_key))
    delta[text_key] = text;
  for (const char* key : {"reasoning_content", "reasoning"})
    if (!text_of(old_delta, key).empty())
      delta[key] = thought;
  return is_last || !text.empty() || !thought.empty() || !is_empty(member_of(given, "logprobs"));
}

void reply_seam::drop_repeats(std::string& thought, std::string& text) {
  if (thought.empty() && text.empty())
    return;
  if (pieces_++ == 0) {
    // A reply of one token cannot be told from a next token that begins like it.
    if (terms_.may_echo && sent_.pieces > 1) {
      if (thought.starts_with(sent_.thought))
        thought.erase(0, sent_.thought.size());
      if (text.starts_with(sent_.text) && !is_blank(sent_.text))
        text.erase(0, sent_.text.size());
    }
    is_astray_ = !thought.empty() && !is_blank(sent_.text);
  }
  std::string& trimmed = terms_.size.trimmed;
  const auto repeated =
      static_cast<std::size_t>(std::ranges::mismatch(text, trimmed).in1 - text.begin());
  text.erase(0, repeated);
  trimmed.erase(0, text.empty() ? repeated : std::string::npos);
}

/// The engine looks for stop strings only in what it has written itself.
void reply_seam::watch_for_stops(std::string& text, bool is_last) {
  if (tail_.empty())
    return;
  held_ += std::exchange(text, {});
  const std::string joined = tail_ + held_;
  bool may_come = false;
  for (std::size_t begin = 0; begin < tail_.size(); ++begin) {
    const std::string_view rest = std::string_view(joined).substr(begin);
    for (const std::string& stop : terms_.stop_strings) {
      if (begin + stop.size() > tail_.size() && rest.starts_with(stop)) {
        stop_string_ = stop;
        return;
      }
      may_come = may_come || stop.starts_with(rest);
    }
  }
  if (is_last || !may_come) {
    text = std::exchange(held_, {});
    tail_.clear();
  }
}

std::string reply_seam::with_whole_usage(std::string data, const json::value& event) const {
  const json::object* given = member_of(event, "usage").if_object();
  if (given == nullptr)
    return data;
  json::object usage = *given;
  write_counts(whole_usage(*usage_in(event)), usage);
  return with_member(data, "usage", serialize(usage));
}

token_usage reply_seam::whole_usage(token_usage counted) const {
  const prefill_size& size = terms_.size;
  if (counted.prompt == 0) // The engine has not counted, and a delta is mostly one token.
    counted = {size.prompt_tokens + size.sent_tokens, pieces_};
  counted.prompt -= std::min(size.sent_tokens, counted.prompt);
  counted.completion += size.sent_tokens;
  counted.cached = std::min(counted.cached, counted.prompt);
  return counted;
}

std::string reply_seam::end(std::string_view finish_reason, std::string_view stop_string) {
  has_ended_ = true;
  json::object choice{{"index", 0}, {"finish_reason", finish_reason}};
  if (terms_.is_chat)
    choice["delta"].emplace_object();
  else
    choice["text"] = "";
  if (!stop_string.empty())
    choice["stop_reason"] = stop_string;
  json::object chunk{{"id", sent_.id},
                     {"object", terms_.is_chat ? "chat.completion.chunk" : "text_completion"},
                     {"created", sent_.created},
                     {"model", sent_.model}};
  chunk["choices"].emplace_array().emplace_back(std::move(choice));
  std::string events = data_event(serialize(chunk));
  if (terms_.shows_usage) {
    chunk["choices"].emplace_array();
    write_counts(whole_usage({}), chunk["usage"].emplace_object());
    events += data_event(serialize(chunk));
  }
  return events + data_event("[DONE]");
}

} // namespace troupe
