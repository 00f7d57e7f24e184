"""Real nodes that find each other through a real etcd."""

import base64
import json
import shutil
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.engines import MockEngine
from support.hub import silent_hub
from support.nodes import MODELS, PATIENCE_S, ROOT, Node, refusal, reserved_port, wait_for

LEASE_S = 5
SIMULATED = f"simulated:{ROOT / 'config/simulated.json'}"
WORKER = [MODELS / "llama", "--alias", "m", "--device", SIMULATED]
REQUEST = {"model": "m", "prompt": "Hello", "max_tokens": 8, "temperature": 0}


def encode(text):
    return base64.b64encode(text.encode()).decode()


class Etcd:
    def __init__(self, folder, client_port, peer_port):
        self.url = f"http://127.0.0.1:{client_port}"
        self.peer_url = f"http://127.0.0.1:{peer_port}"
        self.data = folder / "etcd"
        self.process = None

    def start_empty(self):
        shutil.rmtree(self.data, ignore_errors=True)
        flags = {
            "data-dir": self.data,
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": f"default={self.peer_url}",
        }
        self.process = subprocess.Popen(["etcd", *(f"--{k}={v}" for k, v in flags.items())])
        wait_for(self.answers, "etcd to start")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def call(self, path, **body):
        content = json.dumps(body).encode()
        with urllib.request.urlopen(f"{self.url}/v3/{path}", content, PATIENCE_S) as reply:
            return json.load(reply)

    def listing(self):
        return self.call("kv/range", key=encode("/troupe/"), range_end=encode("/troupe0"))

    def answers(self):
        try:
            return self.listing()
        except OSError:
            return None

    def wait_for_names(self, *names):
        def stored():
            values = [base64.b64decode(pair["value"]) for pair in self.listing().get("kvs", [])]
            records = map(json.loads, values)
            return sorted(each["name"] if each["state"] != "joining" else "" for each in records)

        wait_for(lambda: stored() == list(names), f"etcd to hold the records of {names}")


@pytest.fixture
def etcd(tmp_path):
    """Not yet started."""
    with reserved_port() as client_port, reserved_port() as peer_port:
        server = Etcd(tmp_path, client_port, peer_port)
        yield server
        server.kill()


def wait_for_workers(node, *names):
    def online():
        return sorted(each["node"] for each in node.instances() if each["state"] == "online")

    wait_for(lambda: online() == list(names), f"the node to list {names}")
    wait_for(lambda: node.ask("/v1/models").body["data"], "the node to have the model")


def text_from(node):
    return node.complete(**REQUEST)["choices"][0]["text"]


def test_nodes_that_start_before_etcd_meet_once_it_is_up(etcd, start_node):
    worker = start_node(*WORKER, "--name", "a", "--etcd", etcd.url)
    door = start_node("--etcd", etcd.url)
    door.wait_for_log("cannot use etcd")
    expected = text_from(worker)
    etcd.start_empty()
    wait_for_workers(door, "a")
    assert text_from(door) == expected


def test_a_node_is_found_while_it_loads_and_front_doors_need_not_meet(etcd, start_node, tmp_path):
    etcd.start_empty()
    worker = start_node(*WORKER, "--name", "a", "--etcd", etcd.url)
    door, _ = (start_node("--name", name, "--etcd", etcd.url) for name in ("one", "two"))
    wait_for_workers(door, "a")
    slow = ["some/model", "--alias", "slow", "--name", "b", "--etcd", etcd.url]
    with silent_hub(tmp_path) as env, Node(*slow, env=env):
        wait_for(lambda: "loading on b" in str(door.ask("/v1/models/slow").body), "b to be found")
        wait_for(lambda: door.ask("/v1/models/typo").status == 404, "the cluster to settle")

        def reachable():
            links = worker.ask("/status").body["links"]
            return {(each["from"], each["to"]): each["reachable"] for each in links}

        wait_for(lambda: reachable().get(("one", "b")) and reachable().get(("two", "b")), "links")
        assert reachable()["one", "two"] is None


def test_a_node_is_found_while_its_engine_is_still_starting(etcd, start_node):
    etcd.start_empty()
    start_node(*WORKER, "--name", "a", "--etcd", etcd.url)
    door = start_node("--etcd", etcd.url)
    wait_for_workers(door, "a")
    with MockEngine() as engine:
        engine.models, engine.health = ["late"], 503
        start_node("--name", "host", "--upstream", engine.url, "--etcd", etcd.url)
        wait_for(lambda: "engine of host" in str(door.ask("/v1/models/late").body), "the host")
        assert door.ask("/v1/models/late").status == 503
        engine.health = 200
        wait_for(lambda: door.ask("/v1/models/late").status == 200, "the engine's model")
        etcd.wait_for_names("a", "host")


def test_records_end_with_their_node_and_requests_do_not_touch_them(etcd, start_node):
    etcd.start_empty()
    door = start_node("--etcd", etcd.url)
    leaving = start_node(*WORKER, "--name", "a", "--etcd", etcd.url)
    dying = Node(*WORKER, "--name", "b", "--etcd", etcd.url)
    try:
        wait_for_workers(door, "a", "b")
        etcd.wait_for_names("a", "b")
        before = etcd.listing()
        for _ in range(4):
            text_from(door)
        door.wait_for_load(served=4)
        assert etcd.listing() == before
    finally:
        dying.process.kill()
        dying.process.wait()
    etcd.wait_for_names("a")
    wait_for_workers(door, "a")

    leaving.process.terminate()
    assert leaving.process.wait(PATIENCE_S) == 0
    assert "kvs" not in etcd.listing()


def test_no_request_fails_while_etcd_is_away_and_comes_back_empty(etcd, start_node):
    etcd.start_empty()
    door = start_node("--etcd", etcd.url)
    for name in "ab":
        start_node(*WORKER, "--name", name, "--etcd", etcd.url)
    wait_for_workers(door, "a", "b")
    expected = text_from(door)
    healed = threading.Event()

    def keep_asking():
        texts = set()
        while not healed.is_set():
            texts.add(text_from(door))
        return texts

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(keep_asking) for _ in range(3)]
        try:
            etcd.kill()
            outage_end = time.monotonic() + 3 * LEASE_S
            while time.monotonic() < outage_end:
                assert text_from(door) == expected
                assert [each["state"] for each in door.instances()] == ["online"] * 2
            assert door.log.count("cannot use etcd") == 1

            etcd.start_empty()
            etcd.wait_for_names("a", "b")
            start_node(*WORKER, "--name", "c", "--etcd", etcd.url)
            wait_for_workers(door, "a", "b", "c")
        finally:
            healed.set()
    assert [client.result() for client in clients] == [{expected}] * 3
    assert " lost " not in door.log


def test_unusable_settings_are_refused(etcd, tmp_path):
    assert "like http://HOST:2379" in refusal("--etcd", etcd.url.removeprefix("http://"))
    secure = etcd.url.replace("http", "https")
    assert "--etcd-ca: cannot read" in refusal("--etcd", secure, "--etcd-ca", tmp_path / "absent")
