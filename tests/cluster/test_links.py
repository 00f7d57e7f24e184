"""Split models on machines whose links are slow, far or cut."""

import json
import random

import pytest
from support.clusters import BYTE_MODEL, ENDLESS, SHORT, Stream
from support.machines import Switch, can_shape_links
from support.nodes import wait_for

# A token's activations are 16 KiB, as in an 8B model.
WIDE_MODEL = {**BYTE_MODEL, "hidden_size": 4096, "num_attention_heads": 32}


@pytest.fixture
def switch():
    if not can_shape_links():
        pytest.skip("this system does not let users make and shape network namespaces")
    with Switch() as made:
        yield made


@pytest.fixture
def span(cluster, tmp_path):
    """Starts a node with those layers, which joins the first machine."""
    (tmp_path / "wide").mkdir()
    (tmp_path / "wide/config.json").write_text(json.dumps(WIDE_MODEL))

    def start(name, machine, layers, step_ms=5):
        model = [*cluster.simulated(step_ms, tmp_path / "wide"), "--layers", layers]
        return cluster.start(name, *model, "--join", "10.0.0.1", *cluster.key, machine=machine)

    return start


def prompt_of(tokens):
    return {**SHORT, "prompt": random.choices(range(256), k=tokens), "return_nodes": True}


def bandwidth(node, sender, receiver):
    links = {(each["from"], each["to"]): each for each in node.status()["links"]}
    return links.get((sender, receiver), {}).get("bytes_per_s")


def test_replies_pass_a_prompt_that_would_take_a_slow_link_for_minutes(switch, span):
    machines = [switch.add_machine(delay_s=0.002) for _ in range(2)]
    for machine in machines:
        switch.limit(machine, 10, buffer_s=5)
    first = span("a", machines[0], "0:2")
    last = span("b", machines[1], "2:4").wait_for_workers("a", "b")
    with Stream(last, ENDLESS) as running:
        long = last.send("/v1/completions", prompt_of(20_000))
        wait_for(lambda: first.by_node("computed_tokens")["a"] > 1000, "the prompt to begin")
        for _ in range(3):
            last.complete(**SHORT)
            running.read(10)
        made, taken = (each.by_node("computed_tokens")[each.name] for each in (first, last))
        assert made - taken < 2200  # The 32 MiB that may wait for a stage.
        assert not last.status()["problems"]
        long.close()
    last.wait_until_idle()
    assert last.by_node("computed_tokens")["b"] < first.by_node("computed_tokens")["a"] - 500


def test_faster_spans_behind_a_slow_link_do_not_get_long_prompts(switch, span):
    whole = span("whole", switch.add_machine(), "0:4", step_ms=30)
    for name, layers in ("a", "0:2"), ("b", "2:4"):
        machine = switch.add_machine()
        switch.limit(machine, 30)
        span(name, machine, layers)
    whole.wait_for_workers("whole", "a", "b")
    # No faster than it is; a busy machine may make it seem slower.
    assert wait_for(lambda: bandwidth(whole, "a", "b"), "the link to be measured") < 1e7
    assert whole.ask("/v1/completions", prompt_of(4000)).body["nodes"] == ["whole"]


def test_a_cut_between_two_stages_is_named_and_another_route_goes_on(switch, cluster, span):
    door, a, b, c = (switch.add_machine() for _ in range(4))
    front = cluster.start("door", "--cluster", "0.0.0.0", *cluster.key, machine=door)
    span("a", a, "0:2")
    span("b", b, "2:4")
    front.wait_for_workers("a", "b")
    request = {**SHORT, "max_tokens": 300, "ignore_eos": True}
    unbroken = Stream(front, request).finish()
    crossing = Stream(front, request)
    a.drop_packets_to(b)
    span("c", c, "0:2", step_ms=10)
    assert crossing.finish() == unbroken
    assert "a and b" in front.wait_for_problem("cannot reach each other")
    assert front.by_node("state") == {"a": "online", "b": "online", "c": "online"}
    assert front.ask("/v1/completions", prompt_of(5)).body["nodes"] == ["c", "b"]

    cluster["c"].kill()
    a.find_again(b)
    wait_for(lambda: front.ask("/v1/completions", SHORT).status == 200, "the link to be used again")
