"""The clusters that the examples and the manual describe."""

import json
import os
import re
import signal
import socket
import subprocess

import pytest
from support.clusters import SHORT, Stream, steady_load
from support.nodes import BINARY, PATIENCE_S, ROOT, Node, reserved_port, wait_for
from support.proxy import nginx_before

LOCAL_CLUSTER = ROOT / "examples/local-cluster.sh"


class Address(Node):
    """Talks to a server that something else has started."""

    def __init__(self, port, host="127.0.0.1"):
        self.port, self.host = port, host

    def connect(self):
        return socket.create_connection((self.host, self.port), PATIENCE_S)


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def example_environment(scratch):
    return {**os.environ, "TROUPE_BINARY": str(BINARY), "PORT": "0", "TMPDIR": str(scratch)}


def test_the_local_cluster_survives_the_kill_that_it_suggests(cluster, scratch):
    folder, _, _, *device = cluster.simulated()
    with subprocess.Popen(
        [LOCAL_CLUSTER, folder, *device],
        env=example_environment(scratch),
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as script:
        try:
            advice = ""
            while "Ctrl-C" not in advice:
                advice += (line := script.stdout.readline())
                assert line, advice
            pids = {name: int(pid) for pid, name in re.findall(r"kill -9 (\d+) +# (\S+)", advice)}
            door = Address(int(re.search(r"127\.0\.0\.1:(\d+)", advice)[1]))
            request = json.loads(re.search(r"-d '(.*)'", advice)[1])
            wait_for(lambda: door.ask("/tokenize", request).status == 200, "the model")
            stream = Stream(door, request)
            (writer,) = wait_for(lambda: [i for i in door.instances() if i["running"]], "a writer")
            os.kill(pids[writer["node"]], signal.SIGKILL)
            assert stream.finish()["usage"][1] == request["max_tokens"]
        finally:
            os.killpg(script.pid, signal.SIGINT)  # As a terminal does.
        assert script.wait(PATIENCE_S) == 0
    with pytest.raises(ProcessLookupError):
        os.killpg(script.pid, 0)
    assert list(scratch.iterdir()) == []


def test_the_local_cluster_says_why_it_cannot_start(scratch):
    ended = subprocess.run(
        [LOCAL_CLUSTER, scratch / "absent"],
        env=example_environment(scratch),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert ended.returncode == 1 and str(scratch / "absent") in ended.stderr
    assert list(scratch.iterdir()) == []


@pytest.fixture
def door_ports():
    with reserved_port() as first, reserved_port() as second:
        yield {"door-1": first, "door-2": second}


def test_two_front_doors_behind_nginx_restart_with_no_failed_request(cluster, door_ports, tmp_path):
    def start_door(name):
        door = cluster.start(name, "--port", door_ports[name], "--drain-timeout", "1h")
        return door.wait_for_workers("worker")

    worker = cluster.start("worker", *cluster.simulated())
    doors = [start_door(name) for name in door_ports]
    request = {**SHORT, "max_tokens": 40}
    expected = Stream(worker, request).finish()
    with (
        nginx_before(doors, tmp_path) as proxy_port,
        steady_load(Address(proxy_port), request, clients=8) as replies,
    ):
        for door in doors:
            enough = len(replies) + 16
            wait_for(lambda: len(replies) >= enough, "replies")  # noqa: B023
            door.stop()
            assert door.process.wait(PATIENCE_S) == 0
            start_door(door.name)
    assert all(reply == expected for reply in replies)
