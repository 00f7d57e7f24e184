// The input is a JSON list. Its entries are read as the chunks of an engine's stream, and each also
// as a whole reply and as an error. They are also relayed as a stream that breaks in the middle.

#include "api/relay/completion_reader.hpp"
#include "api/relay/continuation/reply_continuation.hpp"
#include "api/relay/continuation/stream_events.hpp"
#include "api/relay/engine_errors.hpp"
#include "api/relay/engine_json.hpp"
#include "api/relay/engine_response.hpp"
#include "tests/fuzz/target.hpp"

#include <boost/json/serialize.hpp>

#include <span>

namespace troupe::fuzz {
namespace {

namespace json = boost::json;

std::vector<std::string> seeds() {
  return {R"([{"choices":[{"delta":{"role":"assistant","reasoning":"hm"}}]},
              {"choices":[{"delta":{"content":"é"},"finish_reason":"stop","stop_reason":"END"}]},
              {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":2,
               "prompt_tokens_details":{"cached_tokens":4}},"timings":{"cache_n":4}}])",
          R"([{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"f"}},
               {"index":1,"id":"b","function":{"name":"g","arguments":"{\"x\":"}}]}}]},
              {"choices":[{"delta":{"content":"so","tool_calls":[
               {"index":0,"function":{"arguments":{"y":["}"]}}},
               {"index":1,"function":{"arguments":"1}"}}]},"finish_reason":"length"}]}])",
          R"([{"id":"a","created":1,"choices":[{"delta":{"reasoning_content":"hm"}}],"usage":null},
              {"choices":[{"delta":{"content":"so E"}}]},
              {"id":"b","usage":{"prompt_tokens":9},"choices":[{"delta":{"content":"N"}}]},
              {"choices":[{"delta":{"content":"D"},"finish_reason":"length"}]}])",
          R"([{"choices":[{"message":{"content":"a","reasoning_content":"b",
               "tool_calls":[{"function":{"name":"f","arguments":"{}"}}]}}]},
              {"message":"The input (9 tokens) is longer than the context length (8 tokens)."}])"};
}

/// Checks what a `reply_writer` relies on.
struct checked_reply {
  void take(const choice_delta& delta) {
    expect(!finished, "nothing follows the finish");
    expect(is_utf8(delta.text) && is_utf8(delta.reasoning), "text is UTF-8");
    may_go_on = may_go_on && delta.text.empty() && delta.reasoning.empty();
    for (const call_piece& piece : delta.calls) {
      expect(!piece.name.empty() || may_go_on, "a call begins with its name, and is never split");
      calls += piece.name.empty() ? 0 : 1;
      expect(piece.index + 1 == calls, "calls come one after another");
      expect(!piece.arguments.empty() && is_utf8(piece.arguments), "a piece has arguments");
      may_go_on = true;
    }
    finished = delta.finish != finish_reason::none;
    expect(delta.finish != finish_reason::tool_calls || calls > 0, "a finish for calls has some");
  }

  std::uint32_t calls = 0;
  bool may_go_on = false;
  bool finished = false;
};

/// Returns whether `read` accepted the reply.
template <class Read>
bool check(Read read) {
  completion_reader reader({"END"}, true);
  checked_reply reply;
  try {
    read(reader, reply);
  } catch (const api_error& error) {
    expect(error.status >= 400 && error.status < 600, "an error has an error's status");
    return false;
  }
  expect(reply.finished, "a reply has a finish");
  expect(reader.usage().cached <= reader.usage().prompt, "cached tokens are the prompt's");
  return true;
}

void relay(std::span<const json::value> chunks, reply_continuation& reply) {
  engine_response response("served", hidden_usage::chunk_and_blanks);
  for (const json::value& chunk : chunks) {
    const std::string written = serialize(chunk);
    if (!try_parse(written)) // A number may have overflowed.
      continue;
    const std::string events = response.take(
        {.status = 200, .content_type = "text/event-stream", .bytes = data_event(written)});
    for (const stream_event& event : split_events(reply.take(events)))
      expect(event.data == "[DONE]" || try_parse(event.data).has_value(), "an event stays JSON");
  }
  const token_usage usage = reply.whole_usage(response.usage());
  expect(usage.cached <= usage.prompt, "a whole reply's cached tokens are the prompt's");
}

/// The successor is a llama-server whose template prints only the reply's thought and text.
bool pass_check(reply_continuation& reply) {
  while (const auto question = reply.question()) {
    const json::value asked = engine_json::parsed(question->body);
    json::object answer;
    if (const json::array* messages = member_of(asked, "messages").if_array())
      answer["prompt"] = std::string(engine_json::thought_of(messages->back()))
                             .append(engine_json::text_of(messages->back(), "content"));
    else
      answer["tokens"] = json::array(engine_json::text_of(asked, "content").size(), 0);
    if (!reply.take_answer(serialize(answer)))
      return false;
  }
  return reply.rest().has_value();
}

void relay_with_break(std::span<const json::value> chunks) {
  reply_continuation reply(
      {engine_kind::llama_server, "weights"},
      {"/v1/chat/completions", R"({"messages":[{"role":"user"}],"stop":"END","max_tokens":99})"},
      nullptr);
  relay(chunks.first(chunks.size() / 2), reply);
  if (reply.leave_engine() && pass_check(reply))
    relay(chunks.subspan(chunks.size() / 2), reply);
}

bool run(std::string_view input) {
  const auto parsed = try_parse(split_input(input).json);
  if (!parsed || !parsed->is_array())
    return false;
  for (const json::value& entry : parsed->get_array()) {
    check([&](completion_reader& reader, checked_reply& reply) {
      reply.take(reader.read_whole(entry));
    });
    const net::outgoing_response refusal{404, serialize(entry)};
    const api_error error = refusal_of(refusal);
    expect(try_parse(openai_error(error)).has_value(), "an error can be written as JSON");
    expect(error.status == (error.overflow ? 400 : 404), "only an overflow changes the status");
    lacks_route(refusal, "/v1/messages");
  }
  relay_with_break({parsed->get_array().data(), parsed->get_array().size()});
  return check([&](completion_reader& reader, checked_reply& reply) {
    for (const json::value& chunk : parsed->get_array())
      for (const choice_delta& delta : reader.read_chunk(chunk))
        reply.take(delta);
    for (const choice_delta& delta : reader.end_stream())
      reply.take(delta);
  });
}

} // namespace

const target engine_reply_target{seeds, run};

} // namespace troupe::fuzz
