"""Replies that outlive the node that was writing them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clusters import ENDLESS, SAMPLED, SHORT, SMOL, Stream
from support.nodes import Reply, wait_for

# With these, a node's first request goes to worker "a".
IN_TURN = ["--balancer", "round-robin"]


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_sampled_reply_is_exactly_that_of_an_unbroken_run(cluster, fault):
    worker = [cluster.byte_model, "--random-weights", "--alias", "m", "--device", "cpu"]
    door = cluster.door_and_workers("ab", [*worker, "--threads", 1, *IN_TURN], *IN_TURN)
    request = {**SAMPLED, "max_tokens": 3000}
    unbroken = Stream(cluster["a"], request).finish()

    stream = Stream(door, request).read(40)
    getattr(cluster["a"], fault)()
    assert stream.finish() == unbroken
    assert unbroken["usage"] == [2, 3000, 3002] and len(unbroken["choices"][0]["scores"]) == 3000
    wait_for(lambda: door.by_node("served") == {"b": 1}, "the spare to have ended the reply")


def test_a_real_model_goes_on_word_for_word_in_a_cluster_with_a_key(cluster, smol):
    worker = [*SMOL, "--device", "cpu"]
    worker += ["--threads", 1, "--kv-memory", "32MiB", *cluster.key]
    door = cluster.door_and_workers("ab", worker, *cluster.key, *IN_TURN)
    request = {**SAMPLED, "model": "smol", "prompt": "Once upon a time", "max_tokens": 48}
    stream = Stream(door, request).read(8)
    cluster["a"].kill()
    assert stream.finish() == Stream(smol, request).finish()
    wait_for(lambda: door.by_node("served") == {"b": 1}, "the spare to have ended the reply")


def test_plain_replies_several_choices_and_queued_requests_all_survive(cluster):
    worker = [*cluster.simulated(10), "--max-batch-size", 2]
    door = cluster.door_and_workers("a", worker)
    request = {**SHORT, "n": 2, "max_tokens": 100, "echo": True, "logprobs": 1}
    connections = [door.send("/v1/completions", request) for _ in range(3)]
    wait_for(lambda: door.by_node("waiting")["a"] >= 2, "a queue")
    cluster["a"].kill()
    cluster.start("b", *cluster.simulated(1))
    replies = [Reply.read(connection).body for connection in connections]
    unbroken = door.complete(**request)
    for reply in replies:
        assert (reply["choices"], reply["usage"]) == (unbroken["choices"], unbroken["usage"])


def test_a_request_without_a_seed_goes_on_from_what_was_sent(cluster):
    door = cluster.door_and_workers("ab", cluster.simulated(10), *IN_TURN)
    stream = Stream(door, {**SHORT, "seed": None, "max_tokens": 100}).read(5)
    cluster["a"].kill()
    reply = stream.finish()
    assert (len(reply["choices"][0]["text"]), reply["usage"]) == (100, [2, 100, 102])


def test_a_node_that_thaws_drops_its_old_work_and_gets_new(cluster):
    door = cluster.door_and_workers("ab", cluster.simulated(), *IN_TURN)
    with Stream(door, ENDLESS):
        cluster["a"].freeze()
        wait_for(lambda: door.by_node("running") == {"b": 1}, "the reply to move")
        cluster["a"].thaw()
        wait_for(lambda: door.by_node("running") == {"a": 0, "b": 1}, "the node to be back")
    cluster["b"].kill()
    assert door.complete(**SHORT)["usage"]["completion_tokens"] == 4
    door.wait_until_idle()


def test_with_nowhere_to_go_a_reply_ends_in_an_error(cluster):
    door = cluster.door_and_workers("a", cluster.simulated(), "--request-timeout", "2s")
    plain = door.send("/v1/completions", ENDLESS)
    stream = Stream(door, ENDLESS).read(5)
    cluster["a"].kill()
    error = stream.error()
    assert error["code"] == "deadline_exceeded" and "--request-timeout" in error["message"]
    assert Reply.read(plain).error(503) == error


def test_a_request_under_which_instances_keep_dying_is_given_up(cluster):
    door = cluster.door_and_workers("abcde", cluster.simulated())
    stream = Stream(door, ENDLESS)
    alive = set("abcde")
    while len(alive) > 1:
        alive.remove(writer := door.wait_for_writer())
        cluster[writer].kill()
        door.wait_for_nodes("door", *alive)
    assert "given up after 4 instances failed" in stream.error()["message"]
    assert door.wait_for_workers(*alive).by_node("served") == dict.fromkeys(alive, 0)


def test_a_worker_whose_device_hangs_is_left_out_and_the_status_says_why(cluster):
    door = cluster.door_and_workers("a", cluster.simulated())
    # Quick in its warm-up, but a step of more than 32 tokens takes an hour.
    times = [1, 1, 3_600_000, 3_600_000]
    table = {"tokens": [1, 32, 33, 2048], "prefill_ms": times, "decode_ms": times}
    cluster.start("stale", *cluster.simulated(**table))
    door.wait_for_workers("a", "stale")
    with ThreadPoolExecutor(20) as pool:
        prompts = [f"{number:03}" * 20 for number in range(100)]
        replies = pool.map(lambda prompt: door.complete(**{**SHORT, "prompt": prompt}), prompts)
        assert [reply["usage"]["completion_tokens"] for reply in replies] == [4] * 100
    for node in door, cluster["a"]:
        wait_for(lambda node=node: node.by_node("state")["stale"] == "banned", "the ban")
        assert node.by_node("state")["a"] == "online"
        assert "stalled" in node.by_node("reason")["stale"]
    door.wait_until_idle()


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_the_work_of_a_lost_front_door_is_freed_and_no_other(cluster, fault):
    door = cluster.door_and_workers("a", [*cluster.simulated(), "--max-batch-size", 2])
    worker = cluster["a"]
    with Stream(worker, ENDLESS), Stream(door, {**ENDLESS, "n": 3}):
        worker.wait_for_load(running=2, waiting=2)
        getattr(door, fault)()
        worker.wait_for_load(running=1, waiting=0)
    worker.wait_until_idle()


def test_a_client_that_leaves_a_front_door_frees_the_worker_and_bans_nobody(cluster):
    door = cluster.door_and_workers("a", cluster.simulated())
    with Stream(door, ENDLESS):
        door.wait_for_load(running=1)
    cluster["a"].wait_until_idle()
    assert door.by_node("state") == {"a": "online"}


def test_a_client_that_stops_reading_holds_no_pages_and_outlives_its_worker(cluster):
    door = cluster.door_and_workers("a", cluster.simulated(0.1))
    # Over 10 MB, which is more than the sockets' buffers hold.
    request = {**SHORT, "n": 8, "max_tokens": 3000, "logprobs": 20}
    stream = Stream(door, request)
    door.wait_for_load(running=0, waiting=8, kv_used_tokens=0)
    whole = door.complete(**{**request, "logprobs": None})

    cluster["a"].kill()
    cluster.start("b", *cluster.simulated(0.1))
    choices = stream.finish()["choices"]
    assert [choices[index]["text"] for index in range(8)] == [c["text"] for c in whole["choices"]]
