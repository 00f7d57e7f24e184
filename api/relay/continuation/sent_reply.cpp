#include "api/relay/continuation/sent_reply.hpp"

#include "api/relay/engine_json.hpp"
#include "api/relay/engine_response.hpp"

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace troupe {
namespace {

namespace json = boost::json;
using namespace engine_json;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

void add(sent_reply& reply, std::string_view thought, std::string_view text) {
  if ((!thought.empty() && !reply.text.empty()) ||
      reply.thought.size() + reply.text.size() > engine_response::max_bytes)
    reply.is_plain = false;
  reply.thought += thought;
  reply.text += text;
  reply.pieces += thought.empty() && text.empty() ? 0 : 1;
}

bool is_plain_delta(const json::value& delta) {
  return delta.is_object() &&
         std::ranges::all_of(delta.get_object(), [](const json::key_value_pair& part) {
           return is_empty(part.value()) ||
                  (part.value().is_string() &&
                   is_among(part.key(), {"role", "content", "reasoning_content", "reasoning"}));
         });
}

void note_chunk(sent_reply& reply, const json::value& chunk, const json::array& choices) {
  if (reply.id.empty()) {
    reply.id = text_of(chunk, "id");
    reply.created = count_of(chunk, "created");
    reply.model = text_of(chunk, "model");
  }
  for (const json::value& choice : choices) {
    const json::value& delta = member_of(choice, "delta");
    if (count_of(choice, "index") != 0 || !is_empty(member_of(choice, "finish_reason")) ||
        !(delta.is_null() || is_plain_delta(delta)))
      reply.is_plain = false;
    add(reply, thought_of(delta),
        delta.is_null() ? text_of(choice, "text") : text_of(delta, "content"));
  }
}

/// llama-server closes a thought only after the text, so an event need not be of the last part.
reply_part* part_of(sent_reply& reply, const json::value& event) {
  if (member_of(event, "index").is_number()) {
    const std::uint64_t index = count_of(event, "index");
    return index < reply.parts.size() ? &reply.parts[index] : nullptr;
  }
  const json::value& item = member_of(event, "item");
  const std::string_view id = item.is_null() ? text_of(event, "item_id") : text_of(item, "id");
  const auto found = std::ranges::find(reply.parts, id, &reply_part::id);
  return !id.empty() && found != reply.parts.end() ? &*found : nullptr;
}

void note_part_event(sent_reply& reply, reply_part& part, const json::value& event) {
  const json::value& delta = member_of(event, "delta");
  const std::string_view type = text_of(delta.is_object() ? delta : event, "type");
  const std::string_view words = text_of(event, "delta");
  if (is_among(type, {"text_delta", "response.output_text.delta"})) {
    part.delta_type = type;
    add(reply, {}, delta.is_object() ? text_of(delta, "text") : words);
  } else if (is_among(type, {"thinking_delta", "response.reasoning_text.delta",
                             "response.reasoning_summary_text.delta"})) {
    part.delta_type = type;
    add(reply, delta.is_object() ? text_of(delta, "thinking") : words, {});
  } else if (type.ends_with(".done") || is_among(type, {"signature_delta", "content_block_stop"})) {
    part.is_closing = true;
    part.is_closed = closes_part(event);
  } else if (!type.ends_with("_part.added")) {
    reply.is_plain = false;
  }
}

void note_typed_event(sent_reply& reply, const json::value& event) {
  ++reply.typed_events;
  const std::string_view type = text_of(event, "type");
  if (is_among(type, {"message_start", "response.created"})) {
    reply.id = text_of(member_of(event, type == "message_start" ? "message" : "response"), "id");
  } else if (is_among(type, {"content_block_start", "response.output_item.added"})) {
    const json::value& part =
        member_of(event, type == "content_block_start" ? "content_block" : "item");
    reply.parts.push_back({std::string(text_of(part, "id"))});
    reply.is_plain = reply.parts.size() <= 2 &&
                     is_among(text_of(part, "type"), {"text", "thinking", "message", "reasoning"});
  } else if (reply_part* part = part_of(reply, event)) {
    note_part_event(reply, *part, event);
  } else {
    reply.is_plain = is_among(type, {"ping", "response.in_progress"});
  }
}

} // namespace

void sent_reply::note(const json::value& event) {
  if (!is_plain)
    return;
  if (const json::array* choices = member_of(event, "choices").if_array())
    note_chunk(*this, event, *choices);
  else
    note_typed_event(*this, event);
}

bool closes_part(const json::value& event) {
  return is_among(text_of(event, "type"), {"content_block_stop", "response.output_item.done"});
}

} // namespace troupe
