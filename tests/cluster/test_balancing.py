"""Which instance gets the work."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clusters import ENDLESS, PATIENT, SHORT, Stream
from support.nodes import MODELS, wait_for


def share_out(cluster, policy, requests):
    door = cluster.start("door", "--balancer", policy)
    for name, step_ms in {"fast": 5, "quick": 5, "slow": 50}.items():
        cluster.start(name, *cluster.simulated(step_ms), "--max-batch-size", 1)
    door.wait_for_workers("fast", "quick", "slow")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: door.complete(**SHORT), range(requests)))
    door.wait_for_load(served=requests)
    return door.by_node("served")


@pytest.mark.parametrize("policy", ["earliest-finish", "virtual-time"])
def test_faster_machines_get_more_work(cluster, policy):
    served = share_out(cluster, policy, 150)
    assert min(served["fast"], served["quick"]) > 2 * served["slow"], served


def test_round_robin_takes_no_notice_of_speed(cluster):
    assert share_out(cluster, "round-robin", 15) == {"fast": 5, "quick": 5, "slow": 5}


def test_a_front_door_counts_the_work_of_other_front_doors(cluster):
    door = cluster.door_and_workers("ab", [*cluster.simulated(), "--max-batch-size", 1])
    other = cluster.start("other").wait_for_workers("a", "b")
    with Stream(other, ENDLESS):
        door.wait_for_load(running=1)
        for _ in range(8):  # One that queued behind the endless reply would time out.
            assert door.complete(**PATIENT)["usage"]["completion_tokens"] == 4


def test_a_request_goes_to_an_instance_that_is_large_enough(cluster):
    door = cluster.door_and_workers("a", [*cluster.simulated(1), "--max-context", 64])
    cluster.start("large", *cluster.simulated(10), "--max-context", 256)
    door.wait_for_workers("a", "large")
    assert door.ask("/v1/models/m").body["max_model_len"] == 256
    for number in range(4):
        door.complete(**{**SHORT, "prompt": str(number) * 100})
    door.wait_for_load(served=4)
    assert door.by_node("served") == {"a": 0, "large": 4}


def test_a_high_limit_does_not_tie_a_reply_to_the_largest_instance(cluster):
    door = cluster.start("door", "--balancer", "round-robin")
    cluster.start("a", *cluster.simulated(0.5), "--max-context", 400)
    cluster.start("large", *cluster.simulated(0.5), "--max-context", 1000)
    door.wait_for_workers("a", "large")
    request = {**SHORT, "max_tokens": 900}
    outgrown = Stream(door, request).finish()
    wait_for(lambda: door.by_node("served") == {"a": 1, "large": 1}, "both to have had a part")
    assert door.by_node("state") == {"a": "online", "large": "online"}
    assert outgrown["usage"] == [2, 900, 902]

    cluster["a"].kill()
    assert Stream(door, request).finish() == outgrown


def test_a_smaller_instance_takes_over_a_reply_that_ends_in_time(cluster):
    door = cluster.door_and_workers("a", cluster.simulated(10))
    text = door.complete(**{**SHORT, "max_tokens": 100})["choices"][0]["text"]
    stream = Stream(door, {**ENDLESS, "stop": text[-8:]})
    cluster["a"].kill()
    cluster.start("small", *cluster.simulated(1), "--max-context", 512)
    assert stream.finish()["choices"][0]["text"] == text[:-8]


@pytest.mark.parametrize("second_door", ["door", "other"])
def test_a_follow_up_turn_goes_where_its_prefix_is_cached(cluster, second_door):
    def take_turn(door, messages, text):
        messages.append({"role": "user", "content": text})
        chat = {"model": "m", "messages": messages, "max_tokens": 4}
        reply = door.ask("/v1/chat/completions", chat).body
        messages.append(reply["choices"][0]["message"])
        return reply["usage"]

    door = cluster.door_and_workers("a", cluster.simulated(44, MODELS / "qwen2"))
    chats = {topic: [] for topic in ("apples", "bridges", "comets")}
    firsts = {topic: take_turn(door, chats[topic], f"{topic}, " * 20) for topic in chats}
    # But for the cache, the follow-ups would go to this one.
    cluster.start("quicker", *cluster.simulated(40, MODELS / "qwen2"))
    cluster.start("other")
    door = cluster[second_door].wait_for_workers("a", "quicker")
    door.wait_for_load(served=3)
    for topic, messages in chats.items():
        cached = take_turn(door, messages, "Why?")["prompt_tokens_details"]["cached_tokens"]
        assert cached >= firsts[topic]["prompt_tokens"] // 16 * 16 > 0


def test_a_follow_up_turn_leaves_an_instance_that_is_too_busy(cluster):
    door = cluster.door_and_workers("ab", [*cluster.simulated(), "--max-batch-size", 1])
    history = "a long conversation " * 10
    with Stream(door, {**ENDLESS, "prompt": history}):
        reply = door.complete(**{**SHORT, "prompt": history + "and more"})
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
