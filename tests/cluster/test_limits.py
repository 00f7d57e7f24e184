"""The limits of docs/limits.md, tried on a node whose memory and CPU time are capped."""

import http.client
import json
import select
from contextlib import ExitStack, closing, suppress

import pytest
from support.nodes import Node, Reply, wait_for
from support.resources import CAPPED, cpu_seconds, write_roomy_config

MIB = 1 << 20
CONTEXT = 1 << 17
SHORT = {"model": "m", "prompt": "hi", "max_tokens": 1}
HELLO = {"role": "user", "content": "hi"}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    config = write_roomy_config(tmp_path_factory.mktemp("roomy"), CONTEXT)
    with Node("--config", config, inside=CAPPED) as capped:
        yield capped.wait_until_ready()


def completion(**fields):
    return "/v1/completions", {**SHORT, **fields}


def chat(**fields):
    return "/v1/chat/completions", {"model": "m", "messages": [HELLO], "max_tokens": 1, **fields}


def with_schema(schema):
    wanted = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
    return chat(response_format=wanted)


def tools(count, description=""):
    functions = [{"name": f"f{each}", "description": description} for each in range(count)]
    return chat(tools=[{"type": "function", "function": each} for each in functions])


def embeddings(inputs):
    return "/v1/embeddings", {"model": "e", "input": inputs, "dimensions": 1}


def with_raw(value):
    """A completion with a field that is ignored; the rest is 4 values."""
    return "/v1/completions", json.dumps(SHORT).encode()[:-1] + b', "raw": %s}' % value


def of_size(size):
    return with_raw(b'"%s"' % (b"x" * (size - len(with_raw(b'""')[1]))))


#: A request of a given size, the largest size that passes, and what the refusal must say.
LIMITS = {
    "body": (of_size, 16 * MIB, "16 MiB"),
    "depth": (lambda n: with_raw(b"[" * (n - 1) + b"]" * (n - 1)), 64, "64 levels"),
    "values": (lambda n: with_raw(b"[%s0]" % (b"0," * (n - 6))), 1 << 22, "4194304 JSON values"),
    "prompt": (lambda n: completion(prompt=[5] * (n - 1)), CONTEXT, str(CONTEXT)),
    "prompts": (lambda n: completion(prompt=["hi"] * n), 2048, "2048"),
    "n": (lambda n: completion(n=n), 128, "128"),
    "replies": (lambda n: completion(prompt=["hi"] * n, n=128), 16, "2048"),
    "stops": (lambda n: completion(stop=[f"{each:x>1024}" for each in range(n)]), 64, "64"),
    "stop bytes": (lambda n: completion(stop="x" * n), 1024, "1024 bytes"),
    "messages": (lambda n: chat(messages=[{**HELLO, "content": ""}] * n), 10_000, "10000"),
    "parts": (
        lambda n: chat(messages=[{**HELLO, "content": [{"type": "text", "text": "a"}] * n}]),
        10_000,
        "10000",
    ),
    "copies": (lambda n: completion(prompt=[[5] * 100_000] * 4, n=n), 84, "128 MiB"),
    "tools": (tools, 512, "512"),
    "schema KiB": (
        lambda n: with_schema({"type": "boolean", "description": "x" * (n << 10)}),
        1023,
        "1 MiB",
    ),
    "inputs": (lambda n: embeddings(["hi"] * n), 2048, "2048"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_request_at_a_limit_is_served_and_one_beyond_is_told_the_limit(node, name):
    request, most, cause = LIMITS[name]
    refused = node.ask(*request(most + 1))
    assert cause in refused.error(413 if name == "body" else 400)["message"]
    served = node.ask(*request(most))
    assert served.status == 200, served.body


@pytest.mark.parametrize(
    ("request_of", "cause"),
    [
        (lambda: with_raw(b"[" * 15 * MIB), "64 levels"),
        (lambda: with_raw(b"[%s0]" % (b"[0]," * 3 * MIB)), "JSON values"),
        (lambda: completion(prompt="the " * 3 * MIB), "context length"),
        (lambda: completion(prompt="e" * 15 * MIB), "context length"),
        (lambda: chat(messages=[{}] * 3 * MIB), "10000"),
        (lambda: chat(chat_template_kwargs={"rounds": 100_000}), "rendering takes more than"),
        (lambda: tools(10, "x" * MIB), "1048576 bytes"),
        (lambda: with_schema({"type": "string", "pattern": "^[ab]*a[ab]{30}$"}), "8192 states"),
        (
            lambda: with_schema({"enum": [f"{each:05}"[::-1] * 3 for each in range(50_000)]}),
            "limit",
        ),
        (lambda: embeddings(["a"] * 3 * MIB), "2048"),
        (lambda: embeddings("a " * 7 * MIB), "context length"),
    ],
    ids=[
        "depth",
        "values",
        "words",
        "one word",
        "messages",
        "template",
        "tools",
        "pattern",
        "enum",
        "inputs",
        "one input",
    ],
)
def test_a_request_far_beyond_a_limit_is_refused(node, request_of, cause):
    assert cause in node.ask(*request_of()).error(400)["message"]
    assert node.ask(*completion()).status == 200


def test_a_text_that_is_too_long_can_still_be_counted(node):
    text = {"model": "m", "prompt": "the " * 3 * CONTEXT}
    assert node.ask("/tokenize", text).body["count"] >= 3 * CONTEXT


def test_copies_of_prompts_are_limited_across_requests(tmp_path):
    config = write_roomy_config(tmp_path, CONTEXT, step_ms=100)
    path, body = completion(prompt=[5] * 130_000, n=128)
    with Node("--config", config, inside=CAPPED) as slow, ExitStack() as clients:
        slow.wait_until_ready()
        for _ in range(15):
            clients.enter_context(closing(slow.send(path, body)))
        wait_for(lambda: total(slow, "open_requests") == 15, "the requests to be admitted")
        assert "960.0 MiB" in slow.ask(path, body).error(429)["message"]
        clients.close()
        slow.wait_until_idle()
        clients.enter_context(closing(slow.send(path, body)))
        wait_for(lambda: total(slow, "open_requests") == 1, "the room to be given back")


def total(node, field):
    return sum(each[field] for each in node.ask("/status").body["services"])


def slow_to_read():
    """Seconds of tokenising, up to a last prompt that is refused."""
    return completion(prompt=[*["the " * 30_000] * 80, [-1]])


def invalid_requests(node):
    return sum(each["requests"].get("invalid", 0) for each in node.ask("/status").body["services"])


def test_a_huge_request_holds_up_no_smaller_one(node):
    refusals, used = invalid_requests(node), cpu_seconds(node)
    huge = node.send(*slow_to_read())
    wait_for(lambda: cpu_seconds(node) > used + 0.1, "the tokenising to begin")
    assert node.ask(*completion()).status == node.ask(*of_size(MIB)).status == 200
    assert not select.select([huge.sock], [], [], 0)[0]
    assert Reply.read(huge).error(400)["param"] == "prompt"
    wait_for(lambda: invalid_requests(node) == refusals + 1, "the refusal to be counted")


def test_a_huge_request_whose_client_has_left_is_not_read(node):
    refusals, used = invalid_requests(node), cpu_seconds(node)
    first = node.send(*slow_to_read())
    wait_for(lambda: cpu_seconds(node) > used + 0.1, "the tokenising to begin")
    node.send(*completion(prompt=[-1], padding="x" * 2 * MIB), {"x-request-id": "gone"}).close()
    Reply.read(first).error(400)
    assert node.ask(*of_size(2 * MIB)).status == 200
    assert invalid_requests(node) == refusals + 1
    assert "[gone] cancelled before it was read" in node.log


def test_more_large_bodies_than_fit_in_memory_are_turned_away(node):
    path, body = of_size(16 * MIB)
    head = b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (path.encode(), len(body))
    with ExitStack() as stack:
        clients = [stack.enter_context(node.connect()) for _ in range(100)]
        for client in clients:
            client.sendall(head)
            client.sendall(memoryview(body)[:-1])
        assert node.ask("/health").status == node.ask(*completion()).status == 200
        answers = []
        for client in clients:
            with suppress(ConnectionError):
                client.sendall(body[-1:])
            with closing(http.client.HTTPResponse(client)) as response:
                response.begin()
                answers.append((response.status, response.headers["Retry-After"]))
    assert answers == [(200, None)] * 28 + [(503, "1")] * 72
