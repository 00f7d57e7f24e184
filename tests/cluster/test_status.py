"""`troupe status`, against real nodes."""

import json
import os
import pty
import re
import select
import subprocess
import unicodedata
from contextlib import contextmanager

import pytest
from support.clusters import ENDLESS, SHORT, Stream
from support.engines import Call, MockEngine
from support.nodes import BINARY, ENCODERS, MODELS, PATIENCE_S, run_troupe, wait_for

NO_KEY = {"TROUPE_API_KEY": "", "OPENAI_API_KEY": ""}
LLAMA = [MODELS / "llama", "--alias", "llama", "--device", "cpu", "--threads", 1]


def status(url, *flags, **env):
    return run_troupe("status", "--url", url, *flags, env={**NO_KEY, **env})


def table(text, number):
    """The rows of the nodes (0), models (1) or instances (2), by their headings' first words."""
    heading, *rows = text.split("\n\n")[number].splitlines()
    names = re.sub(r"\(.*\)| TOKENS", "", heading).split()
    return [dict(zip(names, re.split(r"  +", row), strict=True)) for row in rows]


def complaint(ended):
    assert (ended.returncode, ended.stdout) == (3, ""), ended
    (line,) = ended.stderr.splitlines()
    return line


@contextmanager
def watching(url, *flags, terminal=False):
    """Gives a function that returns the output up to the next match of a pattern."""
    ours, theirs = pty.openpty() if terminal else os.pipe()
    command = [BINARY, "status", "--watch", "--url", url, *flags]
    unread = b""

    def read_until(pattern):
        nonlocal unread

        def search():
            nonlocal unread
            if select.select([ours], [], [], 0)[0]:
                unread += os.read(ours, 1 << 16)
            return re.search(pattern.encode(), unread)

        end = wait_for(search, pattern).end()
        read, unread = unread[:end], unread[end:]
        return read.decode()

    with subprocess.Popen(command, stdout=theirs, stderr=theirs) as process:
        try:
            yield read_until
        finally:
            process.terminate()
            os.close(ours)
            os.close(theirs)


def test_it_shows_the_nodes_the_layers_and_the_load(cluster):
    door = cluster.start("door")
    for name, layers in {"b": "1:4", "a": "0:2"}.items():
        cluster.start(name, *cluster.byte_worker, "--layers", layers)
    door.wait_for_workers("a", "b")
    door.complete(**SHORT)
    with Stream(door, ENDLESS).read(600):
        wait_for(lambda: all(door.by_node("kv_used_tokens").values()), "the load to be announced")
        ended = status(door.url)
    assert (ended.returncode, ended.stderr) == (0, "")
    addresses = {row["NODE"]: row["ADDRESS"] for row in table(ended.stdout, 0)}
    assert addresses == {"door": "(this node)", **{name: cluster[name].endpoint for name in "ab"}}
    assert table(ended.stdout, 1) == [
        {
            "MODEL": "m",
            "STATE": "ready",
            "LAYERS": "[========########================] 4",
            "OPEN": "1",
            "OK": "1",
            "SHED": "0",
            "FAILED": "0",
            "FAIL-OVERS": "0",
        }
    ]
    rows = table(ended.stdout, 2)
    assert [(row["NODE"], row["LAYERS"]) for row in rows] == [("a", "0:2"), ("b", "1:4")]
    for row in rows:
        assert (row["DEVICE"], row["STATE"], row["RUNNING"]) == ("cpu", "online", "1")
        assert float(row["PREFILL/S"]) >= float(row["DECODE/S"]) > 0
        assert re.fullmatch(rf"\d+% of {door.by_node('kv_total_tokens')[row['NODE']]}", row["KV"])
    assert "PROBLEMS" not in ended.stdout


def test_one_missing_layer_of_many_shows_in_the_bar_and_fails(cluster):
    config = cluster.byte_model / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "num_hidden_layers": 96}))
    door = cluster.start("door")
    for name, layers in {"a": "0:49", "b": "50:96"}.items():
        cluster.start(name, *cluster.simulated(), "--layers", layers)
    wait_for(lambda: [*door.by_node("state").values()] == ["online"] * 2, "both spans")
    problem = door.wait_for_problem("incomplete")
    ended = status(door.url)
    assert ended.returncode == status(door.url, "--json").returncode == 1
    (model,) = table(ended.stdout, 1)
    assert (model["STATE"], model["LAYERS"]) == ("unavailable", f"[{'=' * 16}.{'=' * 15}] 96")
    assert ended.stdout.endswith(f"\nPROBLEMS\n- {problem}\n")


def test_another_model_of_the_same_name_covers_no_layer(cluster):
    node = cluster.start("a", *LLAMA)
    cluster.start("b", MODELS / "qwen2", *LLAMA[1:])
    wait_for(lambda: [*node.by_node("state").values()] == ["online"] * 2, "both instances")
    assert table(status(node.url).stdout, 1)[0]["LAYERS"] == f"[{'=' * 32}] 3"


def test_an_encoder_is_covered(start_node):
    node = start_node(next(ENCODERS.glob("*/config.json")).parent, "--alias", "e", *LLAMA[3:])
    ended = status(node.url)
    assert ended.returncode == 0
    assert table(ended.stdout, 1)[0]["LAYERS"].startswith(f"[{'=' * 32}]")


def test_a_ban_has_its_reason(start_node):
    with MockEngine() as engine:
        node = start_node("--name", "door", "--upstream", engine.url)
        wait_for(lambda: status(node.url).returncode == 0, "the engine")
        engine.health = 500
        reason = wait_for(lambda: node.instances()[0]["reason"], "a ban")
        ended = status(node.url)
    assert ended.returncode == 1
    assert table(ended.stdout, 2)[0]["STATE"] == "banned"
    assert f"\nBANS\n- mock on door ({engine.url}): {reason}\n" in ended.stdout


def test_a_node_with_nothing_to_serve_fails(start_node):
    ended = status(start_node().url)
    assert ended.returncode == 1 and "found no models" in ended.stdout


def test_names_stay_text(start_node):
    name = "a\x1b]0;title\x07\r\nb\x7f\x9b2J\u202e\u2028\U000e0041"
    with MockEngine() as engine:
        engine.models = [name, "模型", "x" * 200]
        node = start_node("--name", "n\x9b31m", "--upstream", engine.url)
        wait_for(lambda: len(node.ask("/v1/models").body["data"]) == 3, "the engine's models")
        text, as_json = status(node.url).stdout, status(node.url, "--json").stdout
        engine.health = 500
        wait_for(lambda: node.instances()[0]["reason"], "a ban")
        banned = status(node.url).stdout
    for output in text, as_json, banned:
        unseen = {each for each in output if unicodedata.category(each) in ("Cc", "Cf", "Zl")}
        assert unseen == {"\n"}
    spelled = r"a\u001b]0;title\u0007\u000d\u000ab\u007f\u009b2J\u202e\u2028\udb40\udc41"
    assert f"\n- {spelled} on n\\u009b31m (" in banned
    assert name in [each["name"] for each in json.loads(as_json)["services"]]
    # A long name is cut, and a wide character takes two columns.
    assert f"\n{'x' * 64}...  ready" in text and f"\n模型{' ' * 63}  ready" in text


def test_json_is_the_status_page_and_the_url_may_be_a_clients(start_node):
    node = start_node()
    for url in node.url, f"{node.url}/v1/", f"127.0.0.1:{node.port}":
        (line,) = status(url, "--json").stdout.splitlines()
        assert json.loads(line) == node.ask("/status").body


def test_the_key_comes_from_the_environment(start_node):
    url = start_node(*LLAMA, "--api-key", "sk-right").url
    advice = "set TROUPE_API_KEY to its key"
    assert complaint(status(url)) == f"troupe: {url} wants an API key; {advice}"
    wrong = status(url, "--watch", TROUPE_API_KEY="sk-wrong", OPENAI_API_KEY="sk-right")
    assert complaint(wrong) == f"troupe: {url} refused the API key; {advice}"
    for variable in NO_KEY:
        assert status(url, **{variable: "sk-right"}).returncode == 0


def test_a_node_on_loopback_is_asked_without_a_proxy(start_node, cluster):
    nowhere = f"http://{cluster.new_endpoint()}"
    proxies = {"http_proxy": nowhere, "no_proxy": "", "NO_PROXY": ""}
    node = start_node(*LLAMA)
    for host in "127.0.0.1", "localhost":
        assert status(f"{host}:{node.port}", **proxies).returncode == 0


def test_a_node_that_has_stopped_is_named_without_the_urls_password(start_node):
    node = start_node()
    url = node.url
    node.process.terminate()
    node.process.wait(PATIENCE_S)
    line = complaint(status(url.replace("//", "//me:swordfish@")))
    assert line.startswith(f"troupe: cannot reach {url}: ") and "swordfish" not in line
    assert "--url is not valid" in complaint(status(url.replace("http", "ftp")))


@pytest.mark.parametrize(
    ("code", "page", "message"),
    [
        (404, {}, "answered 404"),
        (200, b"<html>", "is not that of a Troupe node"),
        (200, {"nodes": [7]}, "is not that of a Troupe node"),
    ],
)
def test_another_kind_of_server_is_named_as_such(monkeypatch, code, page, message):
    monkeypatch.setattr(Call, "do_GET", lambda call: call.reply(page, code))
    with MockEngine() as server:
        assert message in complaint(status(server.url))


@pytest.mark.parametrize("terminal", [True, False])
def test_watching_outlasts_the_node(cluster, port, terminal):
    node = cluster.start("first", *cluster.simulated(), "--port", port)
    with watching(node.url, terminal=terminal) as read_until:
        assert ("\x1b" in read_until(r"first +\(this node\)")) == terminal
        node.kill()
        read_until("cannot reach")
        cluster.start("second", "--port", port, join=[])
        read_until(r"second +\(this node\)")


def test_watching_as_json_gives_a_line_each_time(start_node):
    with watching(start_node("--name", "n").url, "--json") as read_until:
        for _ in range(2):
            assert json.loads(read_until("\n"))["nodes"][0]["name"] == "n"
