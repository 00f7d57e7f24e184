"""The clusters that the examples and the manual describe."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess

import pytest
from support.clusters import SHORT, Stream, steady_load
from support.nodes import BINARY, PATIENCE_S, ROOT, Node, wait_for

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


def test_two_front_doors_behind_nginx_restart_with_no_failed_request(cluster, tmp_path):
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if nginx is None:
        pytest.skip("nginx is not installed")
    worker = cluster.start("worker", *cluster.simulated())
    names = ["door-1", "door-2"]
    doors = [cluster.start(name, "--drain-timeout", "1h") for name in names]

    site = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)[1]
    host, port = cluster.new_endpoint().split(":")
    site, listeners = re.subn(r"listen \d+", f"listen {host}:{port}", site)
    assert listeners == 1
    for door in doors:
        site = site.replace(f"{door.name}:8080", f"127.0.0.1:{door.port}")
        door.wait_for_workers("worker")
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log off; {folders} {site} }}"
    )
    proxy = Address(int(port), host)
    request = {**SHORT, "max_tokens": 40}
    expected = Stream(worker, request).finish()
    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as server:
        try:
            wait_for((tmp_path / "nginx.pid").exists, "nginx to listen")
            with steady_load(proxy, request, clients=8) as replies:
                for door in doors:
                    enough = len(replies) + 16
                    wait_for(lambda: len(replies) >= enough, "replies")  # noqa: B023
                    port = door.port
                    door.stop()
                    assert door.process.wait(PATIENCE_S) == 0
                    again = cluster.start(door.name, "--port", port, "--drain-timeout", "1h")
                    again.wait_for_workers("worker")
        finally:
            server.terminate()
    assert all(reply == expected for reply in replies)
