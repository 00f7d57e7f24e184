"""The example clients work as they are."""

import subprocess
import sys

import pytest
from support.nodes import BINARY, PATIENCE_S, ROOT

CLIENTS = {
    "curl": [ROOT / "examples/chat.sh"],
    "python": [sys.executable, ROOT / "examples/chat.py"],
    "c++": [BINARY.parent / "examples/chat"],
}


def run(client, *arguments):
    command = [*CLIENTS[client], *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)


@pytest.mark.parametrize("client", CLIENTS)
def test_an_example_prints_the_answer(smol, client):
    ended = run(client, smol.url, "smol")
    assert ended.returncode == 0, ended.stderr
    assert "Paris" in ended.stdout


@pytest.mark.parametrize("client", CLIENTS)
def test_an_example_fails_with_the_servers_message(tiny, client):
    ended = run(client, tiny.url, "absent")
    assert ended.returncode != 0
    assert "'absent' does not exist" in ended.stdout + ended.stderr
