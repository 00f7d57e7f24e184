"""The log, and the id that follows a request from node to node."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from support.clusters import SHORT
from support.engines import MockEngine
from support.nodes import ENCODERS, events, wait_for

JSON = ["--log-format", "json"]
TRACED = {"x-request-id": "trace-1"}
MADE_UP = r"req_[0-9a-f]{16}"


def story(node, request_id="trace-1"):
    """What a node's JSON log says of one request, once it says anything."""

    def read():
        lines = map(json.loads, node.log.split("\n")[:-1])
        return [line["message"] for line in lines if line.get("request_id") == request_id]

    return wait_for(read, f"a line about {request_id}")


def test_every_response_has_an_id_of_its_own(tiny):
    replies = [tiny.ask("/health"), tiny.ask("/none"), tiny.ask("/v1/completions", b"{")]
    ids = {reply.headers["x-request-id"] for reply in replies}
    assert len(ids) == 3 and all(re.fullmatch(MADE_UP, each) for each in ids)
    messages = [{"role": "user", "content": "a private matter"}]
    reply = tiny.client.chat.completions.create(model="qwen2", messages=messages, max_tokens=2)
    tiny.wait_for_log(rf"\[{reply._request_id}\] qwen2: ok after .* 2 out")
    assert "private" not in tiny.log


@pytest.mark.parametrize("given", ["a" * 129, "two words", "\x1b[2J", "é"])
def test_an_id_that_is_not_plain_is_replaced(tiny, given):
    connection = tiny.send("/health", headers={"x-request-id": given})
    assert re.fullmatch(MADE_UP, connection.getresponse().headers["x-request-id"])
    connection.close()


def test_the_id_follows_a_reply_that_fails_over(cluster):
    worker = [*cluster.simulated(10), *JSON]
    door = cluster.door_and_workers("ab", worker, "--balancer", "round-robin", *JSON)
    request = {**SHORT, "max_tokens": 100, "stream": True}
    response = door.send("/v1/completions", request, TRACED).getresponse()
    assert response.headers["x-request-id"] == "trace-1"
    stream = events(response)
    next(stream)
    cluster["a"].kill()
    assert list(stream)[-1] == "[DONE]"
    assert "starts at token 2" in story(cluster["a"])[0]
    assert "resumes at token" in story(cluster["b"])[0]
    wait_for(lambda: len(story(door)) == 2, "the end to be logged")
    failure, end = story(door)
    assert "an instance failed under it" in failure
    assert re.fullmatch(r"m: ok after .*; 2 tokens in \(0 cached\), 100 out; served by a, b", end)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (["--layers", "0:2"], ["--layers", "2:4"], "in layers 2:4"),
        (["--role", "prefill"], ["--role", "decode"], "takes over"),
    ],
)
def test_the_id_follows_a_route_and_a_transfer(cluster, first, second, words):
    door = cluster.start("door", *JSON)
    cluster.start("a", *cluster.byte_worker, *first, *JSON)
    cluster.start("b", *cluster.byte_worker, *second, *JSON)
    door.wait_for_workers("a", "b")
    request = {**SHORT, "prompt": "a" * 600, "max_tokens": 50, "ignore_eos": True}
    assert door.ask("/v1/completions", request, TRACED).status == 200
    assert "starts at token 600" in story(cluster["a"])[0]
    assert words in story(cluster["b"])[0]
    assert story(door)[0].endswith("served by a, b")


def test_the_id_follows_an_embedding(cluster):
    encoder = next(ENCODERS.glob("*/config.json")).parent
    door = cluster.door_and_workers("a", [encoder, "--alias", "e", *JSON], *JSON)
    assert door.ask("/v1/embeddings", {"model": "e", "input": "hi"}, TRACED).status == 200
    assert "in a batch of 1" in story(cluster["a"])[0]
    assert story(door)[0].startswith("e: ok after")


def test_an_upstream_engine_gets_the_id(start_node):
    with MockEngine() as engine:
        node = start_node("--upstream", engine.url)
        request = {"model": "mock", "messages": []}
        wait_for(lambda: node.ask("/v1/chat/completions", request, TRACED).status == 200, "a reply")
        assert engine.requests[0][1]["x-request-id"] == "trace-1"


def test_a_json_line_is_in_utc_and_survives_any_id(start_node):
    node = start_node(*JSON, env={"TZ": "JST-9"})
    odd = '"},{"level":"error\\'
    node.ask("/v1/completions", b"{", {"x-request-id": odd}).error(400)
    assert story(node, odd) == ["/v1/completions refused with 400"]
    line = json.loads(node.log.splitlines()[-1])
    assert list(line) == ["time", "level", "request_id", "message"] and line["level"] == "info"
    assert abs(datetime.fromisoformat(line["time"]) - datetime.now(UTC)) < timedelta(hours=1)
