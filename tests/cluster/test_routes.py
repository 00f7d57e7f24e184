"""One model's layers on several nodes, which must write exactly what one node writes."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from support.clusters import ENDLESS, ONE_THREAD, SAMPLED, SHORT, SMOL, Stream
from support.nodes import TINY_MODELS, refusal, wait_for, write_tiny_config


def start_spans(cluster, model, spans, *door_flags):
    """A front door, and a node for each name in `spans`."""
    door = cluster.start("door", *door_flags)
    for name, layers in spans.items():
        cluster.start(name, *model, "--layers", layers)
    return door.wait_for_workers(*spans)


@pytest.mark.parametrize("cuts", [[1], [2], [1, 2]], ids=str)
def test_every_split_of_every_tiny_model_equals_one_node_bit_for_bit(cluster, tiny, tmp_path, cuts):
    worker = ["--config", write_tiny_config(tmp_path), *ONE_THREAD, "--max-batch-tokens", 16]
    spans = {f"from{a}": f"{a}:{b}" for a, b in pairwise([0, *cuts, 3])}
    door = start_spans(cluster, worker, spans)
    requests = [
        {**SAMPLED, "model": model, "prompt": list(range(3, 40)), "max_tokens": 20, **more}
        for model in TINY_MODELS
        for more in [{"n": 2}, {"echo": True}, {"echo": True, "max_tokens": 0}]
    ]
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda request: door.complete(**request), requests))
    for request, reply in zip(requests, replies, strict=True):
        assert reply["choices"] == tiny.complete(**request)["choices"]
    door.wait_until_idle()


def test_a_real_model_in_three_parts_equals_one_node_and_outlives_its_middle(cluster, smol):
    spans = {"a": "0:10", "b": "10:20", "c": "20:30"}
    worker = [*SMOL, *ONE_THREAD, "--kv-memory", "32MiB", *cluster.key]
    door = start_spans(cluster, worker, spans, *cluster.key)
    request = {**SAMPLED, "model": "smol", "prompt": "Once upon a time " * 10, "max_tokens": 48}
    unbroken = Stream(smol, request).finish()
    assert Stream(door, request).finish() == unbroken
    again = door.complete(**{**request, "max_tokens": 1})
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == 32

    stream = Stream(door, request).read(20)
    cluster["b"].kill()
    cluster.start("spare", *worker, "--layers", "8:22")
    assert stream.finish() == unbroken
    door.wait_until_idle()


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.parametrize("victim", "abc")
def test_a_reply_outlives_each_of_its_stages(cluster, start_node, victim, fault):
    spans = {"a": "0:1", "b": "1:3", "c": "3:4"}
    door = start_spans(cluster, cluster.byte_worker, spans)
    request = {**SAMPLED, "max_tokens": 3000}
    stream = Stream(door, request).read(20)
    getattr(cluster[victim], fault)()
    cluster.start("spare", *cluster.byte_worker, "--layers", spans[victim])
    reply = stream.finish()
    wait_for(lambda: door.by_node("served").get("spare") == 1, "the spare to have ended the reply")
    door.wait_until_idle()
    assert reply == Stream(start_node(*cluster.byte_worker), request).finish()


def test_missing_layers_are_named_to_running_and_new_requests_and_in_the_status(cluster):
    spans = {"a": "0:1", "b": "1:3", "c": "3:4"}
    door = start_spans(cluster, cluster.byte_worker, spans, "--request-timeout", "2s")
    stream = Stream(door, ENDLESS).read(20)
    cluster["b"].kill()
    assert "1:3" in stream.error()["message"]
    error = door.ask("/v1/completions", SHORT).error(503)
    assert error["code"] == "model_unavailable" and "1:3" in error["message"]
    door.wait_for_problem("1:3")
    assert door.status()["missing_layers"] == {"m": [[1, 3]]}
    door.wait_until_idle()

    cluster.start("d", *cluster.byte_worker, "--layers", "1:4")
    door.wait_for_workers(*"acd")
    assert door.complete(**SHORT)["usage"]["completion_tokens"] == 4
    assert door.status()["missing_layers"] == {}


def test_a_client_that_leaves_frees_every_stage_and_bans_nobody(cluster):
    door = start_spans(cluster, cluster.byte_worker, {"a": "0:2", "b": "2:4"})
    long_prompt = door.send("/v1/completions", {**SHORT, "prompt": "p" * 30_000})
    with Stream(door, ENDLESS).read(5):
        door.wait_for_load(running=4)
    long_prompt.close()
    door.wait_until_idle()
    assert set(door.by_node("state").values()) == {"online"}


def test_stages_with_little_memory_evict_and_replay_without_changing_a_reply(cluster, start_node):
    worker = [*cluster.byte_worker, "--kv-memory", "128KiB"]
    door = start_spans(cluster, worker, {"a": "0:2", "b": "2:4"})
    requests = [{**SAMPLED, "prompt": f"{n}" * 20, "max_tokens": 200} for n in range(6)]
    replies = door.complete_together(requests)
    alone = start_node(*cluster.byte_worker)
    for request, reply in zip(requests, replies, strict=True):
        assert reply["choices"] == alone.complete(**request)["choices"]
    door.wait_until_idle()
    assert sum(door.by_node("preemptions").values()) > 0


def test_the_context_of_a_split_model_is_that_of_its_best_route(cluster):
    door = cluster.start("door")
    cluster.start("a", *cluster.byte_worker, "--layers", "0:2", "--max-context", 64)
    cluster.start("b", *cluster.byte_worker, "--layers", "2:4", "--max-context", 256)
    door.wait_for_workers(*"ab")
    assert door.ask("/v1/models/m").body["max_model_len"] == 64
    door.ask("/v1/completions", {**SHORT, "prompt": "p" * 100}).error(400)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--layers", "0:2", "--role", "prefill"], "--role and --layers cannot be combined"),
        (["--layers", "auto", "--scheduler", "orca"], "only with the default scheduler"),
        (["--layers", "2"], "a range such as 0:10"),
        (["--layers", "2:2"], "a range such as 0:10"),
        (["--role", "both"], "not one of mixed, prefill, decode"),
    ],
)
def test_placements_that_cannot_work_are_refused_at_start(cluster, flags, cause):
    assert cause in refusal(*cluster.byte_worker, *flags)
