"""Starting a node: its settings, its mistakes and its readiness."""

import json
import shutil
import socket

import pytest
from support.clusters import ONE_THREAD, SMOL
from support.nodes import MODELS, ROOT, Node, refusal
from support.puppets import Puppet

LLAMA = MODELS / "llama"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(LLAMA, tmp_path / "model")


def contexts(node):
    return {model.id: model.max_model_len for model in node.client.models.list()}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--join", "127.0.0.1", "--etcd", "http://127.0.0.1:1"], "give one"),
        (["--cluster-key", "cluster.key"], "need --cluster"),
        (["--balancer", "fastest"], "'fastest' is not one of earliest-finish"),
        ([LLAMA, "--max-qeue", 3], "unknown flag --max-qeue. Did you mean --max-queue?"),
        ([LLAMA, "--threads", "two"], "--threads: 'two' is not a whole number"),
        ([LLAMA, "--kv-memory", 2], "--kv-memory: '2' is not a size"),
        ([LLAMA, "--kv-memory", "900TiB"], "--kv-memory asks for 900.0 TiB"),
        ([LLAMA, "--kv-memory", "1KiB"], "see --kv-memory"),
        ([LLAMA, "--max-context", 513], "more than the model's limit of 512"),
        ([LLAMA, LLAMA], "two models would be served as"),
        ([MODELS / "absent"], str(MODELS / "absent")),
        (["--config", MODELS / "absent.json"], "absent.json: No such file"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_a_mistake_on_the_command_line_is_named(arguments, cause):
    assert cause in refusal(*arguments)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"max_qeue": 3}', 'unknown key "max_qeue". Did you mean max_queue?'),
        ('{"services": [{"source": "m", "port": 1}]}', "services[0]: port is the whole node's"),
        ('{"services": [{"alias": "m"}]}', "services[0]: source must name"),
        ('{"max_latency": 2}', "max_latency: '2' is not a time"),
        ('{\n"port": 1\n"host": "a"}', "line 3: not valid JSON"),
        ('{"port": 1, "threads": 1, "port": 2}', '"port" is given twice'),
        ('{"services": [{"source": "a", "source": "b"}]}', '"source" is given twice'),
        ('{"services": [{"source": "a"}], "servic\\u0065s": []}', '"services" is given twice'),
    ],
    ids=lambda value: "" if value.startswith("{") else value,
)
def test_a_mistake_in_the_configuration_file_is_named(tmp_path, text, cause):
    (tmp_path / "troupe.json").write_text(text)
    message = refusal("--config", tmp_path / "troupe.json", env={"HF_HUB_OFFLINE": "1"})
    assert "troupe.json" in message and cause in message


@pytest.mark.parametrize("kept", [0, 4, 100, -1])
def test_a_cut_off_weights_file_is_named(folder, kept):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:kept])
    message = refusal(folder)
    assert "model.safetensors" in message and "cut off" in message


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_missing_file_is_named(folder, name):
    (folder / name).unlink()
    assert name in refusal(folder)


@pytest.mark.usefixtures("smol")  # It waits for the download.
def test_inputs_are_rounded_to_bf16_by_default_except_with_a_role(start_node):
    def scores(*flags):
        node = start_node(*SMOL, *ONE_THREAD, *flags)
        reply = node.complete(
            model="smol", prompt="Once upon a", max_tokens=0, echo=True, logprobs=0
        )
        return reply["choices"][0]["logprobs"]["token_logprobs"], node.instances()[0]["precision"]

    fastest = scores("--cpu-products", "fastest")
    if fastest[1] is None:
        pytest.skip("this CPU has no fast bf16 products")
    exact = scores("--cpu-products", "f32")
    assert exact[0] != fastest[0] and (exact[1], fastest[1]) == (None, "rounded to bf16")
    assert scores() == fastest == scores("--role", "prefill", "--cpu-products", "fastest")
    assert scores("--role", "prefill") == exact


def test_an_unknown_kind_of_products_is_refused():
    assert "'bf8' is not one of f32, fastest" in refusal(MODELS / "llama", "--cpu-products", "bf8")


def test_a_port_in_use_is_named(tiny):
    assert f"port {tiny.port}: Address already in use" in refusal(LLAMA, "--port", tiny.port)


def test_flags_win_over_a_service_and_a_service_over_the_files_top_level(start_node, folder):
    services = [{"source": "model"}, {"source": "model", "alias": "own", "max_context": 64}]
    config = folder.parent / "troupe.json"
    settings = json.dumps({"max_context": 128, "name": "first", "services": services})
    config.write_text(f"// As an editor saves it.\r\n{settings[:-1]},}}", encoding="utf-8-sig")

    node = start_node("--config", config)
    assert contexts(node) == {"model": 128, "own": 64}
    assert node.ask("/status").body["nodes"] == [{"name": "first", "address": None}]
    node.complete(model="own", prompt="hi")
    node.wait_for_load(served=1)
    assert {each["service"]: each["served"] for each in node.instances()} == {"model": 0, "own": 1}

    assert contexts(start_node("--config", config, "--max-context", 32)) == {"model": 32, "own": 32}
    assert contexts(start_node("--config", config, folder)) == {str(folder): 128}


def test_a_node_with_nothing_to_serve_says_so(start_node):
    assert "there is nothing to serve" in start_node().log


def test_a_file_names_its_key_and_pool_from_its_own_folder(cluster, tmp_path):
    door = cluster.start("door", *cluster.key)
    shutil.copy(ROOT / "config/simulated.json", tmp_path)
    settings = {
        "join": [cluster.new_endpoint(), door.endpoint],
        "cluster_key": "cluster.key",
        "services": [{"source": str(LLAMA), "device": "simulated:simulated.json"}],
    }
    (tmp_path / "troupe.json").write_text(json.dumps(settings))
    worker = cluster.start("worker", "--config", tmp_path / "troupe.json", join=[])
    door.wait_for_workers("worker")
    worker.wait_for_problem(settings["join"][0])
    flagged = cluster.start("flagged", "--config", tmp_path / "troupe.json", join=[door.endpoint])
    assert flagged.wait_for_workers("worker", "flagged").status()["problems"] == []


def test_the_example_configuration_serves(smol, start_node):
    node = start_node("--config", ROOT / "config/example.json", env={"HF_HUB_OFFLINE": "1"})
    assert contexts(node) == {"smol": 4096}
    assert node.instances()[0]["fingerprint"] == smol.instances()[0]["fingerprint"]


def test_a_small_pool_caps_the_context_and_says_so(start_node):
    node = start_node(LLAMA, "--alias", "m", "--device", "cpu", "--kv-memory", "64KiB")
    context = contexts(node)["m"]
    assert context == node.instances()[0]["kv_total_tokens"] < 512
    assert f"context of {context} tokens" in node.log
    chat = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "ignore_eos": True}
    assert node.ask("/v1/chat/completions", chat).body["usage"]["total_tokens"] == context


def test_a_node_that_is_still_downloading_is_healthy_but_not_ready(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        endpoint = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        env = {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
        env |= dict.fromkeys(["HF_HOME", "HF_HUB_CACHE"], str(tmp_path))
        with Node("org/model", env=env) as node:
            assert node.ask("/health").status == 200
            assert "loading" in node.ask("/ready").error(503)["message"]
            early = node.ask("/v1/completions", {"model": "org/model", "prompt": "hi"})
            assert early.error(503)["code"] == "model_loading"
            assert int(early.headers["Retry-After"]) >= 1


def test_a_model_whose_output_is_not_finite_gives_no_reply(start_node, tmp_path):
    weights = Puppet([]).write(tmp_path / "m", "") / "model.safetensors"
    content = weights.read_bytes()
    header_end = 8 + int.from_bytes(content[:8], "little")
    weights.write_bytes(content[:header_end].ljust(len(content), b"\xff"))
    node = start_node(weights.parent, "--alias", "m", "--device", "cpu", "--threads", 1)
    for fields in [
        {"temperature": 0},
        {"top_p": 0.5},
        {"max_tokens": 0, "echo": True, "logprobs": 0},
    ]:
        reply = node.ask("/v1/completions", {"model": "m", "prompt": "abc", **fields})
        assert "not finite" in reply.error(500)["message"]
    node.wait_until_idle()
