"""One client's large request beside another's short one, and the account of their time."""

from contextlib import ExitStack, closing

import pytest
from support.clusters import ENDLESS, PATIENT, SAMPLED, SHORT, Stream
from support.nodes import ENCODERS, wait_for

LARGE = {**ENDLESS, "prompt": [f"Hi {k}" for k in range(16)], "n": 128, "ignore_eos": True}
LAYOUTS = {
    "whole": [[]],
    "split": [["--layers", "0:2"], ["--layers", "2:4"]],
    "roles": [["--role", "prefill"], ["--role", "decode"]],
}


def start(cluster, layout, *worker):
    door = cluster.start("door")
    names = "ab"[: len(LAYOUTS[layout])]
    for name, flags in zip(names, LAYOUTS[layout], strict=True):
        cluster.start(name, *worker, *flags)
    return door.wait_for_workers(*names)


def times(node, request_id):
    """The seconds of waiting and of computing in a request's log line."""
    time = r"(\S+) (m?s)"
    found = node.wait_for_log(rf"\[{request_id}\] .* \({time} waiting, {time} computing\)")
    return [float(found[at]) / (1000 if found[at + 1] == "ms" else 1) for at in (1, 3)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_short_request_passes_thousands_of_endless_replies(cluster, layout):
    door = start(cluster, layout, *cluster.simulated(20), "--max-batch-size", 32)
    with Stream(door, LARGE).read(100):
        wait_for(lambda: sum(door.by_node("waiting").values()) > 1000, "the replies to queue")
        for node in (door, cluster["a"]):
            assert node.complete(**SHORT, ignore_eos=True)["usage"]["completion_tokens"] == 4
    door.wait_until_idle()


@pytest.mark.parametrize("layout", ["whole", "split"])
def test_a_short_request_passes_endless_requests_that_have_a_place_each(cluster, layout):
    door = start(cluster, layout, *cluster.simulated(20), "--max-batch-size", 4)
    endless = {**ENDLESS, "ignore_eos": True}
    with ExitStack() as clients:
        for _ in range(4):
            clients.enter_context(Stream(door, endless).read(3))
        clients.enter_context(closing(door.send("/v1/completions", endless)))
        wait_for(lambda: sum(door.by_node("waiting").values()) == 1, "the fifth to queue")
        assert door.complete(**SHORT, ignore_eos=True)["usage"]["completion_tokens"] == 4
        assert sum(door.by_node("preemptions").values()) == 0
    door.wait_until_idle()


def test_a_reply_that_gives_its_place_up_is_unchanged(cluster):
    node = cluster.start("a", *cluster.byte_worker, "--max-batch-size", 4)
    request = {**SAMPLED, "n": 4, "max_tokens": 1000}
    alone = Stream(node, request).finish()
    stream = Stream(node, request).read(20)
    node.complete(**SHORT)
    assert stream.finish() == alone
    node.wait_until_idle()
    assert node.by_node("preemptions")["a"] == 1


@pytest.mark.parametrize("layout", ["whole", "split"])
def test_the_log_and_the_status_tell_waiting_from_computing(cluster, layout):
    door = start(cluster, layout, *cluster.simulated(20), "--max-batch-size", 1)
    request = {**PATIENT, "ignore_eos": True}
    with Stream(door, ENDLESS) as first:
        second = door.send("/v1/completions", request, {"x-request-id": "second"})
        wait_for(lambda: door.by_node("waiting")["a"] == 1, "the second request to wait")
        first.read(60)
    with closing(second):
        assert second.getresponse().status == 200
    waiting, computing = times(door, "second")
    assert waiting > 0.5 and computing >= 4 * 0.02 * 0.99
    (service,) = door.status()["services"]
    assert sum(service["waiting_s"]["counts"]) == sum(service["computing_s"]["counts"]) == 2
    assert service["waiting_s"]["sum"] > 0.5 and service["computing_s"]["sum"] > 1


def test_an_embedding_has_its_times_too(cluster):
    encoder = next(ENCODERS.glob("*/config.json")).parent
    door = cluster.door_and_workers("a", [encoder, "--alias", "e"])
    reply = door.ask("/v1/embeddings", {"model": "e", "input": "hi"}, {"x-request-id": "one"})
    assert reply.status == 200 and min(times(door, "one")) > 0
