"""Refusals and failures on Anthropic's routes, and the key that its clients send."""

import re

import anthropic
import pytest
from support.messages import client_of, gist
from support.nodes import MODELS, Reply, wait_for
from support.puppets import Puppet

ASK = [{"role": "user", "content": "Rain?"}]
REQUEST = {"model": "qwen3", "max_tokens": 4, "messages": ASK}
CLOCK = {"name": "clock", "input_schema": {"type": "object"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
CALL = {"type": "tool_use", "id": "a", "name": "clock", "input": {}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
KEY = "sk-right"


def error_of(reply, status, kind):
    assert reply.status == status, reply.body
    assert reply.headers["request-id"] == reply.headers["x-request-id"]
    assert reply.body["type"] == "error" and reply.body["error"]["type"] == kind
    return reply.body["error"]["message"]


def user(*blocks):
    return {"messages": [{"role": "user", "content": blocks}]}


def after_calls(calls, *blocks):
    called = [*ASK, {"role": "assistant", "content": calls}]
    return {"messages": called + (user(*blocks)["messages"] if blocks else [])}


def result(**fields):
    return {"type": "tool_result", "tool_use_id": "a", **fields}


def defining(name):
    tool = {"type": "tool_definition", "definition": CLOCK | {"name": name}}
    tool["definition"]["description"] = "a" * 2**19
    return {"role": "system", "content": [{"type": "tool_addition", "tool": tool}]}


BAD = [
    ("max_tokens", {"max_tokens": None}),
    ("max_tokens", {"max_tokens": -1}),
    ("messages", {"messages": []}),
    ("messages", {"messages": ASK * 10_001}),
    ("messages", after_calls([CALL])),
    ("messages[0].role", {"messages": [{"role": "tool", "content": ""}]}),
    ("messages[0].content", {"messages": [{"role": "user"}]}),
    ("messages[0].content", user(*[{"type": "text", "text": ""}] * 10_001)),
    ("messages[0].content[0].type", user(IMAGE)),
    ("messages[0].content[0].type", user(CALL)),
    ("messages[0].content[0].text", user({"type": "text"})),
    ("messages[0].content[0].source.type", user({"type": "document", "source": {"type": "url"}})),
    ("messages[0].content[0].tool_use_id", user(result())),
    (
        "messages[0].content[0].citations.enabled",
        user({"type": "search_result", "citations": {"enabled": True}}),
    ),
    ("messages[1].content[512].type", after_calls([CALL] * 513, result())),
    ("messages[2].content[0].content[0].type", after_calls([CALL], result(content=[IMAGE]))),
    ("system[0].type", {"system": [IMAGE]}),
    ("tools", {"tools": [CLOCK] * 513}),
    ("tools", {"messages": [*ASK, *map(defining, "ab")]}),
    ("tools[1].name", {"tools": [CLOCK, CLOCK]}),
    ("tools[0].input_schema", {"tools": [{"name": "clock"}]}),
    ("tools[0].type", {"tools": [{"type": "computer_20250124", "name": "computer"}]}),
    ("tool_choice", {"tool_choice": {"type": "any"}}),
    ("tool_choice.type", {"tool_choice": {"type": "required"}}),
    ("tool_choice.name", {"tools": [CLOCK], "tool_choice": {"type": "tool", "name": "x"}}),
    ("stop_sequences", {"stop_sequences": ["x"] * 65}),
    ("thinking.type", {"thinking": {"type": "on"}}),
    ("thinking.display", {"thinking": {"type": "adaptive", "display": "all"}}),
    ("output_config.effort", {"output_config": {"effort": "some"}}),
    ("output_config.format.schema", {"output_config": {"format": {"type": "json_schema"}}}),
    ("context_management.edits[0].type", {"context_management": {"edits": [{"type": "compact"}]}}),
    ("thread", {"thread": {"type": "create"}}),
    ("container", {"container": "c"}),
    ("stop", {"stop": "x"}),
    ("guided_regex", {"guided_regex": "x"}),
]


@pytest.mark.parametrize("field, change", BAD, ids=[field for field, _ in BAD])
def test_a_bad_request_is_told_its_field(puppets, field, change):
    reply = puppets.ask("/v1/messages?beta=true", REQUEST | change)
    assert error_of(reply, 400, "invalid_request_error").startswith(f"'{field}' ")


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "web_search"}])
def test_a_forced_server_tool_is_refused_by_name(puppets, choice):
    with pytest.raises(anthropic.BadRequestError, match="server tool web_search"):
        client_of(puppets).messages.create(**REQUEST, tools=[SEARCH], tool_choice=choice)


@pytest.mark.parametrize("length", [9000, 1_000_000])
def test_a_prompt_that_does_not_fit_is_refused_in_the_words_that_agents_know(puppets, length):
    request = {"model": "qwen3", "messages": [{"role": "user", "content": "x" * length}]}
    reply = puppets.ask("/v1/messages", request | {"max_tokens": 4, "stream": True})
    message = error_of(reply, 400, "invalid_request_error")
    tokens = int(re.fullmatch(r"prompt is too long: (\d+) tokens > 8191 maximum", message)[1])
    assert tokens > 8191
    if length < 10_000:
        assert client_of(puppets).messages.count_tokens(**request).input_tokens == tokens


def test_refusals_before_the_body_is_understood_have_the_same_shape(puppets):
    error_of(puppets.ask("/v1/messages", REQUEST | {"model": "x"}), 404, "not_found_error")
    error_of(puppets.ask("/v1/messages/batches", {}), 404, "not_found_error")
    error_of(puppets.ask("/v1/messages", b"{"), 400, "invalid_request_error")
    error_of(puppets.ask("/v1/messages"), 405, "invalid_request_error")
    error_of(puppets.ask("/v1/messages", b" " * (17 << 20)), 413, "request_too_large")
    foreign = {"Origin": "https://elsewhere.example"}
    error_of(puppets.ask("/v1/messages", REQUEST, foreign), 403, "permission_error")


def test_either_header_may_carry_the_key(start_node):
    flags = ["--alias", "qwen3", "--device", "cpu", "--threads", 1, "--log-level", "debug"]
    node = start_node(MODELS / "qwen3", *flags, "--api-key", KEY)
    for keys in [{"api_key": KEY}, {"api_key": None, "auth_token": KEY}]:
        assert client_of(node, **keys).messages.create(**REQUEST).usage.output_tokens > 0
    for bare, bearer in [(KEY, "dummy"), ("dummy", KEY)]:
        both = {"x-api-key": bare, "Authorization": f"Bearer {bearer}"}
        assert node.ask("/v1/messages", REQUEST, both).status == 200
    assert node.ask("/status", headers={"X-Api-Key": KEY}).status == 200
    for wrong in [KEY[:-1], KEY + "x", f"Bearer {KEY}"]:
        with pytest.raises(anthropic.AuthenticationError) as refused:
            client_of(node, api_key=wrong).messages.create(**REQUEST)
        assert refused.value.request_id and KEY[:-1] not in str(refused.value)
    assert "x-api-key" in error_of(node.ask("/v1/messages", REQUEST), 401, "authentication_error")
    assert KEY[:-1] not in node.log


@pytest.fixture
def worker(cluster, tmp_path):
    """Arguments that serve a chat model as "m", at 5 ms a token."""
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    return cluster.simulated(model=Puppet([]).write(tmp_path / "chat", template))


def long_reply(tokens):
    extra = {"ignore_eos": True, "seed": 1}
    return {"model": "m", "max_tokens": tokens, "messages": ASK, "extra_body": extra}


def test_a_node_that_is_killed_in_mid_stream_goes_unnoticed(cluster, worker):
    door = cluster.door_and_workers("a", worker)
    messages = client_of(door).messages
    with messages.stream(**long_reply(400)) as stream:
        next(stream.text_stream)
        cluster["a"].kill()
        cluster.start("b", *worker)
        message = stream.get_final_message()
    wait_for(lambda: door.by_node("served") == {"b": 1}, "the spare to have ended the reply")
    assert gist(message) == gist(messages.create(**long_reply(400)))


def test_with_nowhere_to_go_a_stream_ends_in_an_error_that_the_sdk_raises(cluster, worker):
    door = cluster.door_and_workers("a", worker, "--request-timeout", "2s")
    messages = client_of(door).messages
    plain = door.send("/v1/messages", long_reply(8000) | {"ignore_eos": True})
    with messages.stream(**long_reply(8000)) as stream:
        next(stream.text_stream)
        cluster["a"].kill()
        with pytest.raises(anthropic.APIStatusError, match=r"--request-timeout.*overloaded_error"):
            stream.until_done()
    reply = Reply.read(plain)
    assert error_of(reply, 529, "overloaded_error") and reply.headers["Retry-After"]


def test_a_full_queue_is_a_rate_limit(start_node, worker):
    node = start_node(*worker, "--max-batch-size", 1, "--max-queue", 1)
    messages = client_of(node).messages
    # A request counts as queued until its first token, with which its stream opens.
    with messages.stream(**long_reply(8000)):
        queued = node.send("/v1/messages", long_reply(65))  # Too long to borrow the place.
        node.wait_for_load(waiting=1)
        with pytest.raises(anthropic.RateLimitError, match="rate_limit_error"):
            messages.create(**long_reply(1))
    assert Reply.read(queued).status == 200
