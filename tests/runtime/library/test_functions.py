"""Users' functions over HTTP, in real processes. function_node.cpp has the services."""

import base64
import http.client
import json
import random
import struct
from contextlib import contextmanager

import pytest
from support.clusters import Cluster
from support.nodes import MODELS, PATIENCE_S, Reply, embedding, wait_for

WORKER = embedding("tests/runtime/library/function_node")
REVERSE = "/v1/services/bytes/reverse"


def start_worker(cluster, name, *arguments):
    return cluster.start(name, *arguments, program=WORKER, env={"WORKER": name})


def start_door(cluster, *workers):
    """A plain `troupe serve`, which has no code of the services."""
    door = cluster.start("door")

    def usable():
        online = [each["node"] for each in door.instances() if each["state"] == "online"]
        return all(online.count(name) >= 4 for name in workers) and all(
            door.ask(f"/v1/services/{name}", {}).status == 400
            for name in ("obey", "hurried", "forgiving", "bytes/reverse")
        )

    wait_for(usable, "the door to know every service")
    return door


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("pair")) as cluster:
        model = [MODELS / "llama", "--alias", "tiny", "--device", "cpu", "--threads", 1]
        worker = start_worker(cluster, "worker", *model)
        yield {"worker": worker, "door": start_door(cluster, "worker")}


@pytest.fixture(params=["worker", "door"])
def node(request, pair):
    return pair[request.param]


def send(node, inputs, service="obey"):
    return node.send(f"/v1/services/{service}", {"inputs": inputs})


def call(node, inputs, service="obey"):
    return Reply.read(send(node, inputs, service))


def post_bytes(node, path, body):
    connection = http.client.HTTPConnection("127.0.0.1", node.port, timeout=PATIENCE_S)
    connection.request("POST", path, body, {"Content-Type": "application/octet-stream"})
    return connection


@contextmanager
def held(node, workers, folder, service="obey"):
    """Keeps a worker inside a batch for the block. Gives that worker and the unread request."""
    latch = folder / "latch"
    latch.touch()
    before = {each: each.log.count("holding") for each in workers}
    connection = send(node, [{"hold": str(latch)}], service)
    try:
        busy = wait_for(
            lambda: [each for each in workers if each.log.count("holding") > before[each]],
            "a worker to begin the batch",
        )
        yield busy[0], connection
    finally:
        latch.unlink()


def test_a_large_request_comes_back_in_order_from_batches_within_both_limits(node):
    chance = random.Random(1)
    inputs = [
        {"number": i, "cost": chance.choice([1, 1, 1, 40]) if i < 500 else 1} for i in range(999)
    ]
    reply = call(node, inputs)
    assert (reply.body["errors"], reply.body["fallback"]) == ([], False)
    outputs = reply.body["outputs"]
    assert [each["item"] for each in outputs] == inputs
    assert max(each["size"] for each in outputs) == 16
    assert 80 < max(each["cost"] for each in outputs) <= 100


def test_numbers_and_text_arrive_exactly(node):
    chance = random.Random(2)
    doubles = [struct.unpack("d", struct.pack("Q", chance.getrandbits(62)))[0] for _ in range(500)]
    item = {"numbers": [*doubles, 5e-324, 2**64 - 1, -(2**63)], "text": '"\\\n\0\u00e9\U0001f980'}
    assert call(node, [item]).body["outputs"][0]["item"] == item


def test_each_bad_item_fails_alone_and_is_reported_by_its_index(node):
    bad = {
        1: ({"throw": "out of cheese"}, "function_failed", "out of cheese"),
        3: ({"refuse": "too blue"}, "invalid_input", "too blue"),
        4: ("no object", "invalid_input", "cannot read this input"),
        6: ({"lose": True}, "function_failed", "0 outputs for 1 input"),
        9: ({"cost": 101}, "invalid_input", "costs 101, and the service's limit is 100"),
    }
    inputs = [bad[i][0] if i in bad else {"number": i} for i in range(12)]
    reply = call(node, inputs)
    assert reply.status == 200
    assert [each and each["item"] for each in reply.body["outputs"]] == [
        None if i in bad else inputs[i] for i in range(12)
    ]
    assert [each["index"] for each in reply.body["errors"]] == list(bad)
    for error in reply.body["errors"]:
        _, code, words = bad[error["index"]]
        assert error["code"] == code and words in error["message"]
    assert {each["state"] for each in node.instances()} == {"online"}


def test_a_request_whose_items_all_fail_gets_an_error_status(node):
    assert call(node, [{"refuse": "too blue"}]).error(400)["message"] == "too blue"
    error = call(node, [{"refuse": "too blue"}, {"throw": "out of cheese"}]).error(500)
    assert error["param"] == "inputs[1]" and "out of cheese" in error["message"]


def test_bytes_travel_raw_or_as_base64(node):
    blob = random.Random(3).randbytes(150_000)
    response = post_bytes(node, "/v1/services/bytes%2Freverse", blob).getresponse()
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.read() == blob[::-1]

    items = [blob[:size] for size in (0, 1, 2, 3, 200)]
    for spell in (base64.b64encode, base64.encodebytes, lambda b: base64.b64encode(b).rstrip(b"=")):
        reply = node.ask(REVERSE, {"inputs": [spell(item).decode() for item in items]})
        outputs = [base64.b64decode(each, validate=True) for each in reply.body["outputs"]]
        assert outputs == [item[::-1] for item in items]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v1/services/obey", {}, 400, "'inputs' must be a list of at least one"),
        ("/v1/services/obey", {"inputs": {}}, 400, "'inputs' must be a list"),
        ("/v1/services/obey", {"inputs": [0] * 2049}, 400, "at most 2048"),
        ("/v1/services/obey", b'{"inputs": [1, [1e999]]}', 400, "'inputs[1]' holds a number"),
        ("/v1/services/obey", b'{"inputs": [{}]} x', 400, "not valid JSON"),
        ("/v1/services/obey", None, 405, "only POST"),
        ("/v1/services/obay", {"inputs": [1]}, 404, "forgiving, hurried, obey."),
        ("/v1/services/tiny", {"inputs": [1]}, 400, "'tiny' is a model, not a function"),
        ("/v1/completions", {"model": "obey", "prompt": "a"}, 400, "POST /v1/services/obey"),
        ("/tokenize", {"model": "obey", "prompt": "a"}, 400, "is a function"),
        (REVERSE, {"inputs": ["YQ==", "YQ-_"]}, 400, "'inputs[1]' must be a string of standard"),
        (REVERSE, {"inputs": ["YQ==YQ=="]}, 400, "base64"),
        (REVERSE, {"inputs": [1]}, 400, "base64"),
        (REVERSE, b"\x89PNG", 400, "Content-Type: application/octet-stream"),
    ],
)
def test_a_bad_request_is_told_its_fault(pair, path, body, status, words):
    assert words in pair["worker"].ask(path, body).error(status)["message"]


def test_a_json_service_refuses_raw_bytes(node):
    reply = Reply.read(post_bytes(node, "/v1/services/obey", json.dumps({"inputs": [{}]})))
    assert "takes JSON" in reply.error(415)["message"]


def test_functions_show_in_the_status_and_share_a_device_but_are_no_models(pair):
    worker = pair["worker"]
    assert [each.id for each in worker.client.models.list()] == ["tiny"]
    instances = {each["service"]: (each["kind"], each["device"]) for each in worker.instances()}
    assert (instances["obey"], instances["tiny"]) == (("function", "cpu"), ("model", "cpu"))
    assert worker.complete(model="tiny", prompt="a", max_tokens=2, ignore_eos=True)["choices"]


def test_a_request_that_would_be_late_is_shed_at_any_door(node, pair, tmp_path):
    with held(node, [pair["worker"]], tmp_path, "hurried") as (_, running):
        reply = call(node, [{}], "hurried")
    assert reply.error(503)["code"] == "deadline_exceeded" and reply.headers["Retry-After"]
    assert Reply.read(running).status == 200


def test_a_shed_request_gets_the_fallback_and_is_marked(node, pair, tmp_path):
    with held(node, [pair["worker"]], tmp_path, "forgiving") as (_, running):
        reply = call(node, [{}, {}], "forgiving")
    assert reply.body == {"outputs": ["later", "later"], "errors": [], "fallback": True}
    assert reply.headers["Troupe-Fallback"] == "true"
    answered = Reply.read(running)
    assert not answered.body["fallback"] and "Troupe-Fallback" not in answered.headers


def test_the_batch_of_a_killed_worker_is_run_by_another(cluster, tmp_path):
    workers = [start_worker(cluster, name) for name in "ab"]
    door = start_door(cluster, "a", "b")
    with held(door, workers, tmp_path) as (busy, running):
        busy.kill()
    (output,) = Reply.read(running).body["outputs"]
    assert {output["worker"], busy.name} == {"a", "b"}


def test_a_stopping_worker_finishes_its_batch(cluster, tmp_path):
    worker = start_worker(cluster, "a", "--drain-timeout", "1min")
    door = start_door(cluster, "a")
    with held(door, [worker], tmp_path) as (_, running):
        worker.stop()
        wait_for(lambda: worker.ask("/ready").status == 503, "the drain")
    assert Reply.read(running).body["outputs"][0]["worker"] == "a"


def test_a_device_error_fails_the_instance_and_not_the_item(cluster):
    worker = start_worker(cluster, "a")
    outputs = call(start_door(cluster, "a"), [{}, {"break": "a"}]).body["outputs"]
    assert [each["life"] for each in outputs] == [2, 2]
    assert "the card fell out" in worker.log
