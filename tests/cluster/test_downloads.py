"""Models from the hub, and from caches that other programs have filled."""

import hashlib
import json
import shutil
import socket

import pytest
from support.hub import mock_hub, using
from support.nodes import ENCODERS, MODELS, encoder_reference, refusal

COMMIT = "1" * 40
SERVE = ("owner/tiny", "--alias", "m", "--device", "cpu", "--cpu-products", "f32", "--threads", 1)
CHAT = {
    "model": "m",
    "messages": [{"role": "user", "content": "a"}],
    "max_tokens": 4,
    "temperature": 0,
}
CASE = encoder_reference("cls")["cases"][1]

# What each program asks the hub for, and so leaves a record of.
SHARED = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
FIRST_RELEASE = {
    "decoder": [*SHARED, "generation_config.json", "chat_template.jinja"],
    "encoder": [
        *SHARED,
        "modules.json",
        "1_Pooling/config.json",
        "sentence_bert_config.json",
        "config_sentence_transformers.json",
    ],
}
TRANSFORMERS = [*SHARED, "added_tokens.json", "special_tokens_map.json", "chat_template.jinja"]


def fill_cache(cache, model, asked, *, blob_ids=False):
    entry = cache / "models--owner--tiny"

    def place(*parts):
        path = entry.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    place("refs/main").write_text(COMMIT)
    for name in asked:
        if not (model / name).exists():
            place(".no_exist", COMMIT, name).touch()
            continue
        content = (model / name).read_bytes()
        digest = (
            hashlib.sha256(content)
            if name.endswith(".safetensors")
            else hashlib.sha1(b"blob %d\0%s" % (len(content), content))
        ).hexdigest()
        place("blobs", digest).write_bytes(content)
        place("snapshots", COMMIT, name).symlink_to(
            "../" * (2 + name.count("/")) + f"blobs/{digest}"
        )
        if blob_ids:
            place(".blob_ids", COMMIT, name).write_text(digest)


def assert_embeds_rightly(node):
    reply = node.ask("/v1/embeddings", {"model": "m", "input": CASE["text"]}).body
    assert reply["data"][0]["embedding"] == pytest.approx(CASE["vector"], abs=3e-5)


def fingerprint(node):
    return node.instances()[0]["fingerprint"]


def test_an_encoder_that_the_first_release_cached_starts_offline(start_node, tmp_path):
    fill_cache(tmp_path, ENCODERS / "cls", FIRST_RELEASE["encoder"], blob_ids=True)
    assert_embeds_rightly(start_node(*SERVE, env=using(tmp_path)))


@pytest.mark.parametrize("first_release", [True, False])
def test_a_cached_decoder_starts_offline_as_the_same_model(start_node, tmp_path, first_release):
    asked = FIRST_RELEASE["decoder"] if first_release else [*TRANSFORMERS, "generation_config.json"]
    fill_cache(tmp_path, MODELS / "llama", asked, blob_ids=first_release)
    cached = start_node(*SERVE, env=using(tmp_path))
    whole = start_node(MODELS / "llama", *SERVE[1:])
    assert fingerprint(cached) == fingerprint(whole)
    replies = [each.ask("/v1/chat/completions", CHAT).body["choices"] for each in (cached, whole)]
    assert replies[0] == replies[1]


def test_an_encoder_that_automodel_cached_needs_the_hub_once(start_node, tmp_path):
    fill_cache(tmp_path, ENCODERS / "cls", TRANSFORMERS)
    message = refusal(*SERVE, env=using(tmp_path))
    assert "modules.json" in message and "with the hub in reach" in message
    snapshot = tmp_path / "models--owner--tiny/snapshots" / COMMIT
    assert f"owner/tiny@{COMMIT}" in refusal(snapshot)
    with mock_hub(ENCODERS / "cls") as (url, downloads):
        assert_embeds_rightly(start_node(*SERVE, env=using(tmp_path, url)))
        assert "model.safetensors" not in downloads
    assert_embeds_rightly(start_node(*SERVE, env=using(tmp_path)))


@pytest.mark.parametrize(
    "unknown", ["generation_config.json", "chat_template.jinja", "tokenizer_config.json"]
)
def test_a_decoder_does_not_start_while_a_file_is_unknown(tmp_path, unknown):
    fill_cache(tmp_path, MODELS / "llama", {*TRANSFORMERS, "generation_config.json"} - {unknown})
    message = refusal(*SERVE, env=using(tmp_path))
    assert unknown in message and "with the hub in reach" in message


def test_a_token_that_tokenizer_config_adds_needs_no_word_from_the_hub(start_node, tmp_path):
    model = shutil.copytree(MODELS / "llama", tmp_path / "model")
    size = json.loads((model / "config.json").read_text())["vocab_size"]
    for name, change in {
        "config.json": {"vocab_size": size + 8, "pad_token_id": size},
        "tokenizer_config.json": {"pad_token": "[PAD]"},
    }.items():
        (model / name).write_text(json.dumps(json.loads((model / name).read_text()) | change))
    fill_cache(tmp_path, model, FIRST_RELEASE["decoder"], blob_ids=True)
    node = start_node(*SERVE, "--random-weights", env=using(tmp_path))
    assert node.ask("/tokenize", {"model": "m", "prompt": "[PAD]"}).body["tokens"][-1] == size


def test_a_first_releases_cache_without_weights_starts_with_the_hub_away(start_node, tmp_path):
    asked = {*FIRST_RELEASE["decoder"]} - {"model.safetensors"}
    fill_cache(tmp_path, MODELS / "llama", asked, blob_ids=True)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = using(tmp_path, f"http://127.0.0.1:{closed.getsockname()[1]}")
        node = start_node(*SERVE, "--random-weights", env=away)
    assert node.ask("/v1/chat/completions", CHAT).status == 200


def test_without_a_generation_config_its_settings_come_from_config_json(start_node, tmp_path):
    model = shutil.copytree(MODELS / "llama", tmp_path / "model")
    (model / "generation_config.json").unlink(missing_ok=True)
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_new_tokens": 2}))
    reply = start_node(model, *SERVE[1:]).complete(model="m", prompt="a", ignore_eos=True)
    assert reply["usage"]["completion_tokens"] == 2


def test_a_tokenizer_that_lacks_a_token_must_hear_of_the_older_files(tmp_path):
    model = shutil.copytree(MODELS / "llama", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(
        json.dumps(config | {"vocab_size": 401, "eos_token_id": 400})
    )
    fill_cache(tmp_path, model, FIRST_RELEASE["decoder"], blob_ids=True)
    assert "special_tokens_map.json" in refusal(*SERVE, env=using(tmp_path))


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        (["adapter_config.json", "adapter_model.safetensors"], "merge_and_unload"),
        (["config.json", "pytorch_model.bin"], "save_pretrained"),
        (["config.json", "onnx/model.onnx"], "ONNX"),
    ],
)
def test_another_format_is_named_in_a_folder_and_on_the_hub(tmp_path, files, advice):
    model = tmp_path / "model"
    (model / "onnx").mkdir(parents=True)
    for name in files:
        shutil.copy(MODELS / "llama/config.json", model / name)
    assert advice in refusal(model)
    with mock_hub(model) as (url, downloads):
        assert advice in refusal(*SERVE, env=using(tmp_path / "cache", url))
        assert set(downloads) <= {"config.json"}
