"""Clients that leave, lag or find the node busy."""

import signal
from contextlib import closing

import pytest
from support.nodes import PATIENCE_S, Reply, events, wait_for

SHORT = {"model": "endless", "prompt": "hi", "max_tokens": 4}
# Its prompt is too long for it to borrow a place, so it waits for one.
PATIENT = {**SHORT, "prompt": "a" * 600}
LONG_REPLY = {**SHORT, "max_tokens": 500_000}
LONG_PROMPT = {**SHORT, "prompt": "a" * 500_000}


@pytest.fixture
def one_place(cluster, endless_model):
    """Paced, since a reply that outruns its front door's credit would give its place up."""
    arguments = cluster.simulated(20, endless_model[0], alias="endless")
    return [*arguments, "--max-batch-size", 1]


def occupy(node):
    """Begins a reply that goes on until the connection is closed."""
    connection = node.send("/v1/completions", LONG_REPLY)
    # With more than its prompt's page, it has had a first token and has left the queue.
    wait_for(lambda: node.instances()[0]["kv_used_tokens"] > 32, "the reply to be under way")
    return closing(connection)


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize(
    "work", [LONG_PROMPT, LONG_REPLY, {**LONG_REPLY, "n": 3}], ids=["prefill", "decode", "choices"]
)
def test_a_client_that_leaves_frees_its_work(start_node, endless_model, work, stream):
    node = start_node(*endless_model)

    def under_way():
        (load,) = node.instances()  # A stream that is not read comes to wait.
        return load["computed_tokens"] and load["running"] + load["waiting"] == work.get("n", 1)

    with closing(node.send("/v1/completions", {**work, "stream": stream})):
        wait_for(under_way, "the work to begin")
    node.wait_until_idle()
    assert node.instances()[0]["state"] == "online"
    assert node.complete(**SHORT)["usage"]["completion_tokens"] == 4


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_client_that_leaves_the_queue_frees_its_place(start_node, one_place, stream):
    node = start_node(*one_place, "--max-queue", 1)
    with occupy(node):
        for _ in range(2):
            with closing(node.send("/v1/completions", {**PATIENT, "stream": stream})):
                node.wait_for_load(running=1, waiting=1)
            node.wait_for_load(running=1, waiting=0)
    node.wait_until_idle()


def test_a_full_queue_turns_newcomers_away_and_keeps_its_own(start_node, one_place):
    node = start_node(*one_place, "--max-queue", 2)
    with occupy(node):
        queued = [node.send("/v1/completions", PATIENT) for _ in range(2)]
        node.wait_for_load(waiting=2)
        refused = node.ask("/v1/completions", {**SHORT, "stream": True})
        assert refused.error(429)["code"] == "queue_full"
        assert 1 <= int(refused.headers["Retry-After"]) <= 60
        assert node.ask("/health").status == node.ask("/ready").status == 200
    assert [Reply.read(connection).status for connection in queued] == [200, 200]


@pytest.mark.parametrize("flag", ["--max-latency", "--request-timeout"])
def test_a_request_that_waits_too_long_is_shed(start_node, one_place, flag):
    node = start_node(*one_place, flag, "1s")
    with occupy(node):
        shed = node.ask("/v1/completions", PATIENT)
        assert flag in shed.error(503)["message"] and int(shed.headers["Retry-After"]) >= 1
        node.wait_for_load(running=1, waiting=0)


def test_a_short_request_does_not_wait_for_a_long_prompt(start_node, endless_model):
    node = start_node(*endless_model)
    with closing(node.send("/v1/completions", LONG_PROMPT)):
        node.wait_for_load(running=1)
        assert node.complete(**SHORT)["usage"]["completion_tokens"] == 4
        node.wait_for_load(running=1)


def test_a_client_that_stops_reading_holds_nothing_and_loses_nothing(start_node, endless_model):
    node = start_node(*endless_model)
    # Over 10 MB, which is more than the sockets' buffers hold.
    request = {**SHORT, "n": 8, "max_tokens": 3000, "logprobs": 20, "seed": 1}
    response = node.send("/v1/completions", {**request, "stream": True}).getresponse()
    node.wait_for_load(running=0, waiting=8, kv_used_tokens=0)
    whole = node.complete(**{**request, "logprobs": None})

    *chunks, done = events(response)
    texts = [""] * 8
    for (choice,) in (chunk["choices"] for chunk in chunks):
        texts[choice["index"]] += choice["text"]
    assert (texts, done) == ([choice["text"] for choice in whole["choices"]], "[DONE]")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_replies_that_outlast_a_drain_end_with_an_error(start_node, endless_model, stop):
    node = start_node(*endless_model, "--drain-timeout", "100ms")
    plain = node.send("/v1/completions", LONG_REPLY)
    node.wait_for_load(running=1)
    stream = events(node.send("/v1/completions", {**LONG_REPLY, "stream": True}).getresponse())
    next(stream)
    node.process.send_signal(stop)
    *chunks, last = stream
    assert "stopping" in last["error"]["message"]
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    assert "stopping" in Reply.read(plain).error(503)["message"]
    assert node.process.wait(PATIENCE_S) == 0
