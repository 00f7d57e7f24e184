"""Stopping nodes on purpose."""

import json
import signal
from subprocess import TimeoutExpired

import pytest
from support.clusters import ENDLESS, SHORT, Stream, steady_load
from support.nodes import PATIENCE_S, wait_for

PATIENT = ["--drain-timeout", "1h"]


def test_a_draining_worker_keeps_its_work_takes_no_more_and_then_exits(cluster):
    door = cluster.door_and_workers("a", [*cluster.simulated(), *PATIENT])
    worker = cluster["a"]
    with Stream(door, ENDLESS):
        cluster.start("b", *cluster.simulated())
        door.wait_for_workers("a", "b")
        worker.stop()
        wait_for(lambda: door.by_node("state")["a"] == "draining", "the news")
        assert "stopping" in worker.ask("/ready").error(503)["message"]
        assert worker.ask("/health").status == 200
        refused = worker.ask("/v1/completions", SHORT)
        assert refused.error(503)["code"] == "draining" and refused.headers["Retry-After"]
        for _ in range(6):
            door.complete(**SHORT)
        wait_for(lambda: door.by_node("served") == {"a": 0, "b": 6}, "the other to serve")
        assert door.by_node("running") == {"a": 1, "b": 0}
    assert worker.process.wait(PATIENCE_S) == 0
    door.wait_for_workers("b")


def test_a_draining_front_door_and_its_draining_worker_finish_their_reply(cluster):
    door = cluster.door_and_workers("a", [*cluster.simulated(), *PATIENT], *PATIENT)
    stream = Stream(door, {**SHORT, "max_tokens": 300})
    for node in door, cluster["a"]:
        node.stop()
    assert stream.finish()["usage"] == [2, 300, 302]
    assert door.process.wait(PATIENCE_S) == cluster["a"].process.wait(PATIENCE_S) == 0


def test_a_drain_waits_for_a_large_response_to_be_read(cluster):
    node = cluster.start("a", *cluster.simulated(0.1), *PATIENT)
    # Over 10 MB, which is more than the sockets' buffers hold.
    request = {**SHORT, "prompt": "a" * 12_000, "echo": True, "logprobs": 20, "n": 4}
    response = node.send("/v1/completions", request).getresponse()
    node.stop()
    with pytest.raises(TimeoutExpired):
        node.process.wait(0.5)
    assert len(json.loads(response.read())["choices"]) == 4
    assert node.process.wait(PATIENCE_S) == 0


def test_work_that_outlasts_the_drain_moves_as_often_as_it_must(cluster):
    door = cluster.start("door")
    slow = [*cluster.simulated(100), "--drain-timeout", "100ms"]
    worker = cluster.start("first", *slow)
    request = {**SHORT, "max_tokens": 1000}
    stream = Stream(door.wait_for_workers("first"), request)
    for name in "abcde":  # More often than a request may fail.
        successor = cluster.start(name, *slow)
        worker.stop()
        assert worker.process.wait(PATIENCE_S) == 0
        wait_for(lambda: door.by_node("running") == {name: 1}, "the move")  # noqa: B023
        worker = successor
    cluster.start("quick", *cluster.simulated(0.1))
    worker.stop()
    assert stream.finish() == Stream(door, request).finish()


def test_a_second_signal_ends_a_drain_at_once(cluster):
    door = cluster.door_and_workers("a", [*cluster.simulated(), *PATIENT])
    with Stream(door, ENDLESS):
        cluster["a"].stop()
        cluster["a"].wait_for_log("stopping")
        cluster["a"].kill(signal.SIGINT, 128 + signal.SIGINT)


def test_a_rolling_restart_under_load_fails_no_request(cluster):
    worker = [*cluster.simulated(), "--max-batch-size", 4, *cluster.key]
    door = cluster.door_and_workers("abc", worker, *cluster.key)
    request = {**SHORT, "max_tokens": 60}
    expected = Stream(door, request).finish()
    with steady_load(door, request, clients=12) as replies:
        for timeout in "1h", "0s":  # The first round moves work, and the second finishes it.
            for name in "abc":
                wait_for(lambda: door.by_node("running")[name], "work there")  # noqa: B023
                old = cluster[name]
                old.stop()
                assert old.process.wait(PATIENCE_S) == 0
                cluster.start(name, *worker, "--drain-timeout", timeout, at=old.endpoint)
                door.wait_for_workers(*"abc")
    assert len(replies) >= 12 and all(reply == expected for reply in replies)
