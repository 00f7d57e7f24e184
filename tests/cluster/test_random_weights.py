"""`--random-weights` in each format."""

import json
import math
import re

import pytest
from support.nodes import MODELS, refusal, run_troupe

FORMATS = "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS IQ3_S MXFP4"
ON_CPU = ["--device", "cpu", "--threads", 1, "--kv-memory", "1MiB"]


@pytest.fixture
def model(tmp_path):
    """A folder with only a config.json, whose rows are whole blocks of every format."""
    config = json.loads((MODELS / "llama/config.json").read_text())
    sizes = {"hidden_size": 256, "intermediate_size": 512}
    (tmp_path / "config.json").write_text(json.dumps({**config, **sizes}))
    return tmp_path


def test_each_format_makes_a_model_of_its_own(start_node, model):
    values = {name: name.lower() for name in [*FORMATS.split(), "Q4_K_M"]} | {"plain": True}
    services = [{"source": ".", "alias": key, "random_weights": values[key]} for key in values]
    (model / "all.json").write_text(json.dumps({"services": services}))
    node = start_node("--config", model / "all.json", *ON_CPU)

    held = dict(re.findall(r"(\w+): loaded .* of weights \((.*?)\)", node.log))
    assert held == {name: name for name in values} | {"Q4_K_M": "Q4_K, Q6_K", "plain": "BF16"}
    fingerprints = {each["service"]: each["fingerprint"] for each in node.instances()}
    assert fingerprints.pop("plain") == fingerprints["BF16"]
    assert len(set(fingerprints.values())) == len(fingerprints)
    for name in values:
        reply = node.complete(model=name, prompt=[1, 2, 3], max_tokens=1, logprobs=1, temperature=0)
        assert -math.log(333) < reply["choices"][0]["logprobs"]["token_logprobs"][0] < 0


def test_the_flag_without_a_format_leaves_the_next_word_to_be_the_model(start_node, model):
    assert "of weights (BF16)" in start_node("--random-weights", model, *ON_CPU).log


def test_an_unknown_format_lists_the_choices(model):
    message = refusal(model, "--random-weights=Q9")
    assert "--random-weights: 'Q9'" in message and all(name in message for name in FORMATS.split())


def test_int8_leaves_quantised_weights_as_they_are(start_node, model):
    flags = [model, "--alias", "m", "--random-weights=Q4_0", "--cpu-products", "f32", *ON_CPU]
    plain, asked = start_node(*flags), start_node(*flags, "--quantize", "int8")
    assert asked.instances()[0]["precision"] is None and "--quantize changes nothing" in asked.log
    request = {"model": "m", "prompt": [1, 2], "max_tokens": 2, "logprobs": 1, "temperature": 0}
    assert asked.complete(**request)["choices"] == plain.complete(**request)["choices"]


def test_a_profile_has_the_size_of_its_format(model):
    def weight_bytes(flag):
        ended = run_troupe("profile", flag, model, *ON_CPU, "--max-batch-tokens", 1)
        return json.loads(ended.stdout)["model"]["weight_bytes"]

    ratio = weight_bytes("--random-weights=Q4_0") / weight_bytes("--random-weights")
    assert ratio == pytest.approx(18 / 64, rel=0.02)
