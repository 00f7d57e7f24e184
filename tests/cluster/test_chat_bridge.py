"""/v1/responses and /v1/messages, for upstream engines that have only chat completions."""

import json
from contextlib import ExitStack

import anthropic
import openai
import pytest
from support.engines import (
    Call,
    MockEngine,
    chat_only,
    find_llama_server,
    llama_server,
    write_tiny_gguf,
)
from support.nodes import wait_for

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
REQUESTS = {
    "/v1/messages": {"model": "mock", "messages": HELLO, "max_tokens": 50},
    "/v1/responses": {"model": "mock", "input": "Hello"},
}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def agent(call):
    """Thinks and asks for the weather, and then repeats what the tool has said."""
    last = call.body["messages"][-1]
    if last["role"] == "tool":
        return call.complete({"content": "It is "}, {"content": last["content"]})
    head = {"index": 0, "id": "own", "function": {"name": "weather", "arguments": '{"city":'}}
    tail = {"index": 0, "function": {"arguments": '"Oslo"}'}}
    thought = {"reasoning_content": "Ask."}
    return call.complete(thought, {"tool_calls": [head]}, {"tool_calls": [tail]})


class Front:
    """A node in front of mock engines, and each SDK's client of it."""

    def __init__(self, node, engines):
        self.node, self.engines, self.engine = node, engines, engines[0]
        strict = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
        self.anthropic = anthropic.Anthropic(base_url=node.url, **strict)
        self.openai = openai.OpenAI(base_url=f"{node.url}/v1", **strict)

    def message(self, stream, **fields):
        request = {**REQUESTS["/v1/messages"], **fields}
        if not stream:
            return self.anthropic.messages.create(**request)
        with self.anthropic.messages.stream(**request) as events:
            return events.get_final_message()

    def response(self, stream, **fields):
        request = {**REQUESTS["/v1/responses"], **fields}
        if not stream:
            return self.openai.responses.create(**request)
        with self.openai.responses.stream(**request) as events:
            *_, last = events
            return last.response

    def paths(self):
        return [path for path, _, _ in self.engine.requests]

    def sent(self):
        return json.loads(self.engine.requests[-1][2])


@pytest.fixture
def serve(start_node):
    with ExitStack() as stack:

        def start(*answers):
            engines = [stack.enter_context(MockEngine(answer)) for answer in answers]
            urls = [part for each in engines for part in ("--upstream", each.url)]
            node = start_node(*urls, "--balancer", "round-robin")
            online = ["online"] * len(engines)
            wait_for(lambda: [each["state"] for each in node.instances()] == online, "the engines")
            wait_for(lambda: node.ask("/v1/models").body["data"], "the model")
            return Front(node, engines)

        yield start


@pytest.fixture
def front(serve):
    return serve(chat_only(agent))


def check_history(front, call_id):
    _, asked, answered = front.sent()["messages"]
    [call] = asked["tool_calls"]
    assert call["function"] == {"name": "weather", "arguments": '{"city":"Oslo"}'}
    assert asked["reasoning_content"] == asked["reasoning"] == "Ask."
    assert call["id"] == answered["tool_call_id"] == call_id


@both_ways
def test_anthropics_sdk_completes_a_round_trip_with_a_tool(front, stream):
    offer = {"tools": [{"name": "weather", "input_schema": CITY}], "thinking": {"type": "adaptive"}}
    first = front.message(stream, **offer)
    thought, use = first.content
    assert (thought.thinking, use.name, use.input) == ("Ask.", "weather", {"city": "Oslo"})
    assert (first.model, first.stop_reason) == ("mock", "tool_use")
    usage = first.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (12, 8, 3)
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "cold"}
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = front.message(stream, messages=HELLO + turns, **offer)
    assert (second.content[0].text, second.stop_reason) == ("It is cold", "end_turn")
    check_history(front, use.id)
    assert front.paths() == ["/v1/messages", CHAT, CHAT]


@both_ways
def test_openais_sdk_completes_a_round_trip_with_a_tool(front, stream):
    tools = [{"type": "function", "name": "weather", "parameters": CITY, "strict": False}]
    first = front.response(stream, tools=tools)
    thought, call = first.output
    assert (thought.content[0].text, call.arguments) == ("Ask.", '{"city":"Oslo"}')
    usage = first.usage
    assert (usage.total_tokens, usage.input_tokens_details.cached_tokens) == (23, 8)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "cold"}
    second = front.response(stream, tools=tools, input=[*HELLO, *first.output, result])
    assert (second.output_text, second.status, second.model) == ("It is cold", "completed", "mock")
    check_history(front, call.call_id)
    assert front.paths() == ["/v1/responses", CHAT, CHAT]


@both_ways
def test_white_space_around_calls_is_no_message(serve, stream):
    use = {"tool_calls": [{"id": "own", "function": {"name": "weather", "arguments": "{}"}}]}
    blank = {"content": "\n"}
    front = serve(chat_only(lambda call: call.complete(blank, blank, use, blank)))
    assert [block.type for block in front.message(stream).content] == ["tool_use"]
    assert [item.type for item in front.response(stream).output] == ["function_call"]
    for rest in "", "Hi":
        front.engine.answer = chat_only(lambda call, r=rest: call.complete(blank, {"content": r}))
        assert front.message(stream).content[0].text == "\n" + rest
        assert front.response(stream).output_text == "\n" + rest


@pytest.mark.parametrize(("name", "copied"), [("f" * 128, True), ("f" * 129, False)])
def test_a_result_repeats_its_calls_name_only_if_a_tool_could_have_it(front, name, copied):
    use = {"type": "tool_use", "id": "a", "name": name, "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a"}
    turns = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    front.message(False, messages=HELLO + turns)
    assert ("name" in front.sent()["messages"][-1]) == copied


def test_an_engine_that_has_the_route_gets_the_request_as_it_is(serve):
    front = serve(lambda call: call.reply({"own": call.path}))
    beyond_troupe = {"previous_response_id": "resp_1", "container": "box"}
    for path in [*REQUESTS, "/v1/messages/count_tokens", "/v1/responses/input_tokens"]:
        request = {**REQUESTS["/v1/messages"], **beyond_troupe}
        assert front.node.ask(path, request).body == {"own": path}
        assert front.sent() == request
    missing = {"error": {"message": "Response with id 'resp_1' not found."}}
    front.engine.answer = lambda call: call.reply(missing, 404)
    assert front.node.ask("/v1/responses", REQUESTS["/v1/responses"]).body == missing
    assert CHAT not in front.paths()


def test_what_a_chat_completion_cannot_say_is_refused_by_name(front):
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        front.response(False, previous_response_id="resp_1")
    assert front.paths() == ["/v1/responses"]


def test_only_what_the_request_sets_is_sent(front):
    front.response(False)
    assert front.sent() == {"model": "mock", "messages": HELLO}
    front.response(False, max_output_tokens=4096)
    assert front.sent() == {"model": "mock", "messages": HELLO}


def test_a_responses_settings_reach_the_engine(front):
    tools = [
        {"type": "function", "name": name, "parameters": CITY, "strict": True} for name in "ab"
    ]
    later = {"role": "developer", "content": "Hurry."}
    front.response(
        False,
        instructions="Be kind.",
        input=[{"role": "developer", "content": "Be brief."}, *HELLO, later],
        tools=tools,
        tool_choice={"type": "function", "name": "b"},
        text={"format": {"type": "json_schema", "name": "city", "schema": CITY}},
        reasoning={"effort": "low"},
        temperature=0.7,
        max_output_tokens=30,
        extra_body={"cache_salt": "mine"},
    )
    assert front.sent() == {
        "model": "mock",
        "messages": [
            {"role": "system", "content": "Be kind.\n\nBe brief."},
            {"role": "user", "content": "Hello\n\nHurry."},
        ],
        "tools": [
            {"type": "function", "function": {"name": "b", "parameters": CITY, "strict": True}}
        ],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "strict": True, "schema": CITY},
        },
        "reasoning_effort": "low",
        "chat_template_kwargs": {"enable_thinking": True, "thinking": True},
        "temperature": 0.7,
        "max_tokens": 30,
        "max_completion_tokens": 30,
        "cache_salt": "mine",
    }


@both_ways
def test_a_prefill_and_a_stop_sequence_work(serve, stream):
    front = serve(chat_only(lambda call: call.complete({"content": " 2"}, stop_reason=" 3")))
    messages = [*HELLO, {"role": "assistant", "content": "1"}]
    reply = front.message(stream, messages=messages, stop_sequences=[" 3"])
    assert (reply.content[0].text, reply.stop_sequence) == (" 2", " 3")
    sent = front.sent()
    assert (sent["messages"], sent["stop"]) == (messages, [" 3"])
    assert sent["continue_final_message"] and not sent["add_generation_prompt"]


@pytest.mark.parametrize("extra, text", [({"timings": {}}, "2"), ({}, "12")])
def test_a_prefill_that_llama_server_repeats_is_left_out(serve, extra, text):
    whole = {"choices": [{"message": {"content": "12"}}], **extra}
    front = serve(chat_only(lambda call: call.reply(whole)))
    reply = front.message(False, messages=[*HELLO, {"role": "assistant", "content": "1"}])
    assert reply.content[0].text == text


def test_tokens_are_counted_by_a_completion_of_one(front):
    assert front.anthropic.messages.count_tokens(model="mock", messages=HELLO).input_tokens == 20
    assert front.openai.responses.input_tokens.count(model="mock", input="Hello").input_tokens == 20
    assert front.sent()["max_tokens"] == 1
    warmed = front.message(True, max_tokens=0)
    assert (warmed.stop_reason, warmed.usage.output_tokens) == ("max_tokens", 0)
    assert front.sent()["max_tokens"] == 1
    front.engine.answer = chat_only(Call.chat)
    with pytest.raises(anthropic.InternalServerError, match="does not count"):
        front.anthropic.messages.count_tokens(model="mock", messages=HELLO)


def test_a_whole_reply_is_streamed_if_the_client_asked_for_that(serve):
    whole = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    front = serve(chat_only(lambda call: call.reply(whole)))
    assert front.message(True).content[0].text == front.response(True).output_text == "Hi"


@both_ways
def test_an_engines_errors_are_in_the_clients_shape(serve, stream):
    front = serve(chat_only(lambda call: call.refuse(429, retry_after="7")))
    with pytest.raises(anthropic.RateLimitError) as full:
        front.message(stream)
    assert full.value.body["error"] == {"type": "rate_limit_error", "message": "mock 429"}
    assert full.value.response.headers["Retry-After"] == "7"

    words = "The input (5000 tokens) is longer than the model's context length (4096 tokens)."
    front.engine.answer = chat_only(lambda call: call.reply({"message": words}, 400))
    with pytest.raises(anthropic.BadRequestError, match="too long: 5000 tokens > 4096 maximum"):
        front.message(stream)
    with pytest.raises(openai.BadRequestError) as long:
        front.response(stream)
    assert long.value.code == "context_length_exceeded"
    assert front.anthropic.messages.count_tokens(model="mock", messages=HELLO).input_tokens == 5000
    assert front.node.instances()[0]["state"] == "online"


def break_off(call):
    call.begin_stream()
    call.send_delta({"content": "a"})
    call.crash()


@pytest.mark.parametrize("ask", [Front.message, Front.response])
def test_each_sdk_sees_that_a_stream_broke_off(serve, ask):
    with pytest.raises((anthropic.APIStatusError, openai.APIError), match="broke off"):
        ask(serve(chat_only(break_off)), True)


def test_troupes_own_errors_are_in_anthropics_shape(serve):
    with pytest.raises(anthropic.InternalServerError, match="given up") as lost:
        serve(*[Call.crash] * 4).message(False)
    assert lost.value.body["error"]["type"] == "api_error"


def test_each_engine_gets_the_form_that_it_takes(serve):
    front = serve(chat_only(agent), lambda call: call.reply({"own": True}))
    replies = [front.node.ask("/v1/messages", REQUESTS["/v1/messages"]).body for _ in range(6)]
    assert replies.count({"own": True}) == 3
    assert front.paths() == ["/v1/messages", CHAT, CHAT, CHAT]
    front.engines[1].answer = Call.crash
    assert [front.message(True).stop_reason for _ in range(2)] == ["tool_use"] * 2


@pytest.mark.parametrize("path", REQUESTS)
def test_a_client_that_leaves_closes_the_connection_to_the_engine(serve, path):
    def stall(call):
        call.begin_stream()
        call.send_delta({"content": "a"})
        call.hang()

    front = serve(chat_only(stall))
    client = front.node.send(path, {**REQUESTS[path], "stream": True})
    reply = client.getresponse()
    assert reply.readline().startswith(b"event: ") and front.engine.busy
    reply.close()
    client.close()
    wait_for(lambda: not front.engine.busy, "the connection to close")


def test_llama_server_answers_the_same_with_its_routes_hidden(serve, tmp_path):
    program = find_llama_server()
    write_tiny_gguf(tmp_path / "tiny.gguf")
    with llama_server(program, tmp_path / "tiny.gguf") as server:
        wait_for(server.is_ready, "llama-server")
        front = serve(chat_only(server.answer))
        greedy = {"temperature": 0}
        own = server.ask("/v1/messages", {**REQUESTS["/v1/messages"], **greedy})
        count = server.ask("/v1/messages/count_tokens", REQUESTS["/v1/messages"])["input_tokens"]
        for stream in [False, True]:
            message = front.message(stream, extra_body=greedy)
            response = front.response(stream, max_output_tokens=49, **greedy)
            assert message.content[0].text == own["content"][0]["text"]
            assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", 50)
            assert message.content[0].text[:-1] == response.output_text
            assert response.usage.input_tokens == count
            assert response.usage.input_tokens_details.cached_tokens > 0
        counted = front.anthropic.messages.count_tokens(model="mock", messages=HELLO)
        assert counted.input_tokens == count
        with pytest.raises(anthropic.BadRequestError, match="tokens > 65536 maximum"):
            front.message(True, messages=[{"role": "user", "content": "a" * 70_000}])
