"""How nodes find each other, and whom they keep out."""

import shutil
import socket
import struct
import time
from pathlib import Path

import pytest
from support.clusters import SHORT, Stream
from support.nodes import MODELS, PATIENCE_S, wait_for

CHAT = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 12, "seed": 3}
# A frame's size, its kind and the version. It follows a greeting, in which "P" means no key.
LATER_HELLO = struct.pack(">IBI", 13, 0, 999) + b"anything"


def on_cpu(model, alias=None):
    return [MODELS / model, "--alias", alias or model, "--device", "cpu", "--threads", 1]


def chat(node, model):
    reply = node.ask("/v1/chat/completions", {**CHAT, "model": model})
    assert reply.status == 200, reply.body
    return reply.body["choices"]


def socket_address(endpoint):
    host, port = endpoint.split(":")
    return host, int(port)


@pytest.mark.parametrize("order", ["abc", "cba", "cab", "bca"])
def test_nodes_start_in_any_order_and_join_through_any_member(cluster, order):
    at = {name: cluster.new_endpoint() for name in "abc"}
    seeds = {"a": [], "b": [at["a"]], "c": [at["b"]]}
    for name in order:
        cluster.start(name, *cluster.simulated(), at=at[name], join=seeds[name])
    for name in "abc":
        assert cluster[name].wait_for_workers(*"abc").status()["problems"] == []


def test_one_list_of_members_works_on_each_of_them(cluster):
    everyone = [cluster.new_endpoint() for _ in "abc"]
    for name, own in zip("abc", everyone, strict=True):
        cluster.start(name, *cluster.simulated(), at=own, join=everyone)
    for name in "abc":
        cluster[name].wait_for_workers(*"abc").wait_for_nodes(*"abc")
        assert cluster[name].status()["problems"] == []


def test_losing_the_first_node_changes_nothing(cluster):
    first = cluster.start("first", *cluster.simulated())
    door = cluster.start("door")
    cluster.start("a", *cluster.simulated())
    door.wait_for_workers("first", "a")
    first.kill()
    assert door.complete(**SHORT)["usage"]["completion_tokens"] == 4
    late = cluster.start("late", *cluster.simulated(), join=[door.endpoint])
    for node in door, late, cluster["a"]:
        node.wait_for_workers("a", "late")


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_node_that_knows_nobody_is_redialled_when_it_restarts_on_its_port(cluster, end):
    worker = cluster.start("worker", *cluster.simulated())
    door = cluster.start("door")
    for _ in range(2):
        door.wait_for_workers("worker").complete(**SHORT)
        getattr(worker, end)()
        worker.process.wait(PATIENCE_S)
        door.wait_for_problem(f"cannot join {worker.endpoint} (worker): Connection refused")
        assert door.instances() == []
        worker = cluster.start("worker", *cluster.simulated(), at=worker.endpoint, join=[])
    assert door.wait_for_workers("worker").status()["problems"] == []


def test_every_node_answers_for_every_model(cluster, tiny):
    nodes = [cluster.start(model, *on_cpu(model)) for model in ("llama3", "qwen3")]
    for node in nodes:
        node.wait_for_workers("llama3", "qwen3")
        assert [model.id for model in node.client.models.list()] == ["llama3", "qwen3"]
        for model in "llama3", "qwen3":
            assert chat(node, model) == chat(tiny, model)


@pytest.mark.parametrize("model", ["llama2", "qwen3"])
def test_a_front_door_needs_no_model_files(cluster, tiny, tmp_path, model):
    folder = shutil.copytree(MODELS / model, tmp_path / "model")
    cluster.start("worker", folder, *on_cpu(model)[1:])
    shutil.rmtree(folder)
    door = cluster.start("door", env={"HF_HUB_OFFLINE": "1"}).wait_for_workers("worker")
    assert chat(door, model) == chat(tiny, model)
    for asked in {"prompt": "Grüße, 世界"}, {"messages": CHAT["messages"]}:
        body = {"model": model, **asked}
        assert door.ask("/tokenize", body).body == tiny.ask("/tokenize", body).body
    unknown = door.ask("/v1/completions", SHORT).error(404)
    assert f"This server has: {model}." in unknown["message"]


def test_a_front_door_that_is_alone_tells_clients_to_come_back(cluster):
    door = cluster.start("door")
    early = door.ask("/v1/completions", SHORT)
    assert early.error(503)["code"] == "model_unavailable" and early.headers["Retry-After"]
    assert door.ask("/v1/models").body["data"] == []


def test_a_caller_of_another_protocol_version_is_reported_and_kept_out(cluster):
    node = cluster.start("node", *cluster.simulated())
    with socket.create_connection(socket_address(node.endpoint), PATIENCE_S) as caller:
        caller.sendall(b"troupe?P" + LATER_HELLO)
        heard = caller.makefile("rb").read().removeprefix(b"troupe!P")
    # It hears this node's version and nothing more, so that it can report the same.
    size, kind, version = struct.unpack_from(">IBI", heard)
    assert (len(heard), kind) == (4 + size, 0)
    problem = node.wait_for_problem(f"protocol version 999 and this node speaks {version}")
    wait_for(lambda: problem in node.log, "the problem to be logged")
    node.wait_for_nodes("node")


def test_a_seed_of_another_protocol_version_is_reported_and_tried_again(cluster):
    seed = cluster.new_endpoint()
    with socket.create_server(socket_address(seed)) as listener:
        listener.settimeout(PATIENCE_S)
        node = cluster.start("node", join=[seed])
        for _ in range(3):
            with listener.accept()[0] as callee:
                callee.sendall(b"troupe!P" + LATER_HELLO)
                callee.makefile("rb").read()
        assert seed in node.wait_for_problem("protocol version 999")
        assert node.log.count("protocol version 999") == 1
        node.wait_for_nodes("node")


def test_a_different_model_under_the_same_name_is_reported_and_never_mixed_in(cluster, tiny):
    door = cluster.door_and_workers("a", on_cpu("llama", "m"), "--balancer", "round-robin")
    other = cluster.start("other", *on_cpu("mistral", "m"), "--balancer", "round-robin")
    assert door.wait_for_problem("other has a different model under the name 'm'")
    assert other.wait_for_problem("a has a different model under the name 'm'")
    door.wait_for_log("other has a different model")
    for _ in range(4):
        assert chat(door, "m") == chat(tiny, "llama")
        assert chat(other, "m") == chat(tiny, "mistral")


def test_a_front_door_takes_up_a_new_model_once_the_old_one_is_gone(cluster, tiny):
    door = cluster.door_and_workers("a", on_cpu("llama", "m"))
    cluster.start("new", *on_cpu("mistral", "m"))
    door.wait_for_problem("new has a different model")
    cluster["a"].stop()
    door.wait_for_workers("new")
    wait_for(lambda: "different model" not in str(door.status()["problems"]), "the change")
    assert chat(door, "m") == chat(tiny, "mistral")


def test_wall_clocks_play_no_part(cluster, tmp_path):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        pytest.skip("libfaketime is not installed")

    def set_clock(name, offset_s):
        (tmp_path / "next").write_text(f"{offset_s:+}\n")
        return (tmp_path / "next").rename(tmp_path / f"{name}.clock")

    def start(name, offset_s, *arguments):
        env = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(set_clock(name, offset_s)),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        return cluster.start(name, *cluster.key, *arguments, env=env)

    def offset_in_minutes(node):
        return round((node.complete(**SHORT)["created"] - time.time()) / 600) * 10

    door = start("door", 0)
    ahead = start("ahead", 3600, *cluster.simulated(20))
    behind = start("behind", -3600, *cluster.simulated(20))
    nodes = [node.wait_for_workers("ahead", "behind") for node in (door, ahead, behind)]
    stream = Stream(door, {**SHORT, "max_tokens": 300}).read(10)  # Outlasts a record.
    for name, offset_s in {"door": -600, "ahead": 4200, "behind": -4200}.items():
        set_clock(name, offset_s)
    assert stream.finish()["usage"] == [2, 300, 302]
    assert [offset_in_minutes(node) for node in nodes] == [-10, 70, -70]
    for node in nodes:
        assert node.by_node("state") == {"ahead": "online", "behind": "online"}
        assert "lost" not in node.log

    ahead.freeze()
    door.wait_for_workers("behind")
    behind.wait_for_workers("behind")
