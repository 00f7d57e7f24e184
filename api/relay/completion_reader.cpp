#include "api/relay/completion_reader.hpp"

#include "api/relay/engine_errors.hpp"
#include "api/relay/engine_json.hpp"
#include "api/relay/engine_response.hpp"
#include "api/relay/engine_usage.hpp"
#include "base/json_fields.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>

namespace troupe {
namespace {

namespace json = boost::json;
using engine_json::text_of;

const json::value* first_choice(const json::value& completion) {
  const json::array* choices = member_of(completion, "choices").if_array();
  return choices != nullptr && !choices->empty() ? &choices->front() : nullptr;
}

/// Adds the entries of `tool_calls`, and returns their size. In a whole message each is one call,
/// whatever its index says.
std::size_t read_calls(const json::array& entries, bool is_whole, call_assembler& calls) {
  std::size_t bytes = 0;
  for (std::int64_t position = 0; const json::value& entry : entries) {
    const json::value& function = member_of(entry, "function");
    const json::value& given = member_of(function, "arguments");
    const std::string arguments =
        given.is_structured() ? serialize(given) : std::string(text_of(function, "arguments"));
    call_fragment fragment{
        .id = text_of(entry, "id"), .name = text_of(function, "name"), .arguments = arguments};
    if (is_whole)
      fragment.index = position++;
    else if (const std::int64_t* index = member_of(entry, "index").if_int64())
      fragment.index = *index;
    calls.add(fragment);
    bytes += fragment.name.size() + arguments.size();
  }
  return bytes;
}

} // namespace

void completion_reader::read(const json::value& completion, std::string_view part) {
  if (!member_of(completion, "error").is_null() || member_of(completion, "object") == "error" ||
      member_of(completion, "type") == "error")
    throw reported_error(completion);
  usage_ = usage_in(completion).value_or(usage_);
  const json::value* choice = first_choice(completion);
  if (choice == nullptr)
    return;
  const json::value& message = member_of(*choice, part);
  if (member_of(message, "content").is_structured())
    throw bad_reply("its content is not text");
  const std::string_view thought = engine_json::thought_of(message);
  unsent_.reasoning += thought;
  bytes_ += thought.size();
  for (const std::string_view text : {text_of(message, "content"), text_of(message, "refusal")}) {
    unsent_.text += text;
    bytes_ += text.size();
  }
  if (const json::array* entries = member_of(message, "tool_calls").if_array())
    bytes_ += read_calls(*entries, part == "message", calls_);
  // A writer may keep the whole reply, to repeat it in its last event.
  if (bytes_ > engine_response::max_bytes)
    throw bad_reply("it is longer than " + format_size(engine_response::max_bytes));
  read_finish(*choice);
}

void completion_reader::read_finish(const json::value& choice) {
  const std::string_view reason = text_of(choice, "finish_reason");
  if (reason == "abort" || reason == "error" || reason == "content_filter")
    throw bad_reply(fmt::format("it ended with the finish_reason {}", reason));
  is_cut_short_ = is_cut_short_ || reason == "length";
  // These are vLLM's and SGLang's. Either may hold a token's id, or a stop of the engine's own.
  for (const char* key : {"stop_reason", "matched_stop"})
    if (std::ranges::count(stop_strings_, text_of(choice, key)) > 0)
      stop_string_ = text_of(choice, key);
}

std::vector<call_piece> completion_reader::take_calls(bool is_last) {
  std::vector<call_piece> pieces = calls_.take(is_last);
  if (!several_calls_)
    std::erase_if(pieces, [](const call_piece& piece) { return piece.index > 0; });
  return pieces;
}

/// A delta's thought and text come before its calls, so they cannot share one with the rest of a
/// call that began earlier.
std::vector<choice_delta> completion_reader::take_deltas(bool is_last) {
  std::vector<choice_delta> deltas;
  if (calls_.is_within_call())
    deltas.push_back({.calls = take_calls(is_last)});
  if (!calls_.is_within_call()) {
    unsent_.calls = take_calls(is_last);
    deltas.push_back(std::exchange(unsent_, {}));
  }
  std::erase_if(deltas, [](const choice_delta& each) {
    return each.text.empty() && each.reasoning.empty() && each.calls.empty();
  });
  return deltas;
}

/// Engines say "stop" after calls, and "tool_calls" after one that they could not parse, or that
/// the limit has cut.
void completion_reader::set_finish(choice_delta& last) const {
  last.finish = is_cut_short_ || calls_.is_cut_short() ? finish_reason::length
                : calls_.empty()                       ? finish_reason::stop
                                                       : finish_reason::tool_calls;
  if (last.finish == finish_reason::stop)
    last.stop_string = stop_string_;
}

std::vector<choice_delta> completion_reader::read_chunk(const json::value& chunk) {
  read(chunk, "delta");
  return take_deltas(false);
}

std::vector<choice_delta> completion_reader::end_stream() {
  std::vector<choice_delta> deltas = take_deltas(true);
  set_finish(deltas.emplace_back());
  return deltas;
}

choice_delta completion_reader::read_whole(const json::value& completion) {
  read(completion, "message");
  if (const json::value* choice = first_choice(completion);
      choice == nullptr || !member_of(*choice, "message").is_object())
    throw bad_reply("it is not a chat completion");
  unsent_.calls = take_calls(true);
  set_finish(unsent_);
  return std::exchange(unsent_, {});
}

} // namespace troupe
