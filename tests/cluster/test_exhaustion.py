"""Running out of file descriptors, disk or memory."""

import os
import resource
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager

import pytest
from support.clusters import ENDLESS, SHORT
from support.hub import mock_hub
from support.nodes import BINARY, MODELS, PATIENCE_S, ROOT, Node, Reply
from support.resources import cpu_seconds, memory_mib

SIMULATE = ["simulate", ROOT / "config/scenario.json", "--rate", 1, "--requests", 20]


def run_within(limit, *arguments, stdout=subprocess.PIPE, env=None):
    """The last line that a command writes as it fails under a limit of `prlimit`."""
    ended = subprocess.run(
        ["prlimit", limit, BINARY, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        timeout=PATIENCE_S,
    )
    assert ended.returncode == 1, ended
    return ended.stderr.splitlines()[-1]


@contextmanager
def no_descriptors(node):
    """Meanwhile the node can open nothing, and must not spin over that."""
    before = resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (3, before[1]))
    try:
        yield
        used = cpu_seconds(node)
        time.sleep(0.5)
        assert cpu_seconds(node) - used < 0.1
    finally:
        resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, before)


def test_the_http_port_says_that_descriptors_have_run_out_and_recovers(cluster):
    node = cluster.start("a", *cluster.simulated())
    with no_descriptors(node):
        waiting = node.send("/v1/completions", SHORT)
        node.wait_for_log("cannot accept a connection: Too many open files")
    assert Reply.read(waiting).status == 200
    assert node.log.count("cannot accept") == 1


def test_the_cluster_port_says_that_descriptors_have_run_out_and_recovers(cluster):
    door = cluster.start("door", *cluster.key)
    with no_descriptors(door):
        cluster.start("a", *cluster.simulated(), *cluster.key)
        door.wait_for_log("cannot accept a cluster connection: Too many open files")
    assert door.wait_for_workers("a").complete(**SHORT)["usage"]["completion_tokens"] == 4


def test_a_node_that_cannot_dial_says_why_and_recovers(cluster):
    seed = cluster.new_endpoint()
    door = cluster.start("door", join=[seed])
    with no_descriptors(door):
        door.wait_for_log("Too many open files")
    cluster.start("a", *cluster.simulated(), at=seed, join=[])
    door.wait_for_workers("a")


def test_clients_cannot_take_the_descriptors_that_the_cluster_needs(cluster):
    program = ("prlimit", "--nofile=200", BINARY, "serve")
    door = cluster.start("door", *cluster.simulated(), program=program)
    with ExitStack() as clients:
        for _ in range(150):
            clients.enter_context(closing(door.send("/v1/completions", ENDLESS)))
        refused = door.ask("/v1/completions", SHORT)
        assert "150 connections" in refused.error(503)["message"]
        assert "ulimit -n" in refused.error(503)["message"]
        assert door.ask("/health").status == 200
        other = cluster.start("other").wait_for_workers("door")
        other.wait_for_load(running=64, waiting=150 - 64)
    other.wait_until_idle()
    assert door.complete(**SHORT)["usage"]["completion_tokens"] == 4


def test_a_body_that_the_system_has_no_memory_for_is_turned_away(cluster):
    node = cluster.start("a", *cluster.simulated())
    node.complete(**SHORT)
    limit = int(memory_mib(node, "VmData") + 8) << 20
    resource.prlimit(node.process.pid, resource.RLIMIT_DATA, (limit, limit))
    assert "no memory" in node.ask("/v1/completions", b" " * (16 << 20)).error(503)["message"]
    assert node.complete(**SHORT)["usage"]["completion_tokens"] == 4


def test_a_start_with_too_few_descriptors_says_so(cluster):
    flags = [*cluster.simulated(), "--port", 0, "--cluster", cluster.new_endpoint(), *cluster.key]
    for limit in range(4, 12):
        assert "open files" in run_within(f"--nofile={limit}", "serve", *flags)


@pytest.mark.parametrize(
    "command", [["--version"], ["--help"], SIMULATE], ids=lambda command: command[0]
)
def test_output_that_does_not_fit_the_disk_is_a_failure(command):
    with open("/dev/full", "w") as full:
        assert "No space left on device" in run_within("--core=0", *command, stdout=full)


@pytest.mark.parametrize(
    "command",
    [["keygen"], [*SIMULATE, "--report"], [*SIMULATE, "--requests-out"]],
    ids=lambda command: command[-1],
)
def test_a_file_that_does_not_fit_is_named_and_not_left_half_written(tmp_path, command):
    assert f"cannot write {tmp_path}/out" in run_within("--fsize=100", *command, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_download_that_does_not_fit_says_so_and_goes_on_later(tmp_path, start_node):
    with mock_hub(MODELS / "llama") as (url, _):
        env = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        serve = ["some/model", "--device", "cpu", "--threads", 1]
        failure = run_within("--fsize=50000", "serve", *serve, "--port", 0, env=env)
        assert "model.safetensors" in failure and "File too large" in failure
        assert start_node(*serve, env=env).complete(model="some/model", prompt="hi")["choices"]


def test_a_node_whose_log_does_not_fit_the_disk_goes_on_serving(cluster):
    program = ("sh", "-c", 'exec "$0" serve "$@" >/dev/full 2>&1', BINARY)
    door = cluster.start("door")
    joining = ["--name", "a", "--cluster", cluster.new_endpoint(), "--join", door.endpoint]
    with Node(*cluster.simulated(), *joining, program=program):
        assert door.wait_for_workers("a").complete(**SHORT)["usage"]["completion_tokens"] == 4
