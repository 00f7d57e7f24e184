"""Models that are nothing but a quantised GGUF file, or its parts."""

import shutil

import pytest
from support.clusters import ONE_THREAD, SAMPLED, Stream
from support.gguf_models import TOKENS, write_gguf
from support.hub import mock_hub
from support.nodes import F32, refusal, wait_for

WORKER = ["--alias", "m", *ONE_THREAD]
CHAT = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 20}
REQUEST = {**SAMPLED, "max_tokens": 40}
# Of the three parts, the first ends with layer 1, and the second within layer 4.
PER_PART = 21


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("whole") / "m-Q4_0.gguf")


@pytest.fixture(scope="module")
def first_part(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("parts") / "m-Q4_0.gguf", PER_PART)


def test_a_front_door_serves_chats_with_the_template_and_defaults_of_a_workers_file(cluster, whole):
    door = cluster.door_and_workers("a", [whole, *WORKER])
    chat = door.ask("/v1/chat/completions", CHAT).body
    ids = door.ask("/tokenize", {"model": "m", "prompt": "user: hi</s>assistant:"}).body["tokens"]
    assert [TOKENS[each] for each in ids[:2] + ids[7:10]] == ["<s>", "▁", "▁", "hi", "</s>"]
    # The file's temperature is 0, so a chat without a seed is the greedy completion.
    greedy = cluster["a"].complete(model="m", prompt=ids, max_tokens=20, temperature=0)
    assert chat["usage"]["prompt_tokens"] == len(ids)
    assert chat["choices"][0]["message"]["content"].strip() == greedy["choices"][0]["text"].strip()
    assert greedy["choices"][0]["text"].strip()
    ended = door.complete(model="m", prompt="hi", logit_bias={TOKENS.index("</s>"): 100})
    assert ended["choices"][0]["finish_reason"] == "stop"


def test_blocks_score_as_the_values_that_the_gguf_package_decodes(start_node, whole, tmp_path):
    def scores(file):
        reply = start_node(file, *WORKER, *F32).complete(
            model="m", prompt=list(range(3, 200)), echo=True, logprobs=1, max_tokens=0
        )
        return reply["choices"][0]["logprobs"]["token_logprobs"][1:]

    expected = scores(write_gguf(tmp_path / "f32.gguf", decoded=True))
    assert max(expected) - min(expected) > 3
    # A product with blocks rounds its inputs to 8 bits.
    assert scores(whole) == pytest.approx(expected, abs=0.2)


def test_parts_and_spans_give_the_bits_of_one_file(cluster, start_node, whole, first_part):
    expected = Stream(start_node(whole, *WORKER), REQUEST).finish()
    assert Stream(start_node(first_part, *WORKER), REQUEST).finish() == expected
    door = cluster.start("door")
    cluster.start("a", first_part, *WORKER, "--layers", "0:3")
    cluster.start("b", first_part.parent, *WORKER, "--layers", "3:6")
    assert Stream(door.wait_for_workers("a", "b"), REQUEST).finish() == expected


def test_each_span_downloads_the_first_part_and_its_own(cluster, start_node, first_part, tmp_path):
    door = cluster.start("door")
    with mock_hub(first_part.parent) as (url, downloads):
        for name, layers, parts in ("a", "0:2", "1"), ("b", "2:5", "123"), ("c", "5:6", "13"):
            env = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / name), "HF_HUB_OFFLINE": "0"}
            env["HF_HUB_CACHE"] = env["HF_HOME"]
            cluster.start(name, "acme/m-GGUF:Q4_0", *WORKER, "--layers", layers, env=env)
            assert sorted(downloads) == [f"m-Q4_0-0000{part}-of-00003.gguf" for part in parts]
            downloads.clear()
    expected = Stream(start_node(first_part, *WORKER), REQUEST).finish()
    assert Stream(door.wait_for_workers(*"abc"), REQUEST).finish() == expected


@pytest.mark.parametrize("spans", [{"a": "0:6"}, {"a": "3:6", "first": "0:3"}], ids=str)
def test_a_reply_moves_unchanged_to_a_copy_of_the_file(cluster, start_node, whole, tmp_path, spans):
    request = {**SAMPLED, "max_tokens": 3000}
    door = cluster.start("door")
    for name, layers in spans.items():
        cluster.start(name, whole, *WORKER, "--layers", layers)
    stream = Stream(door.wait_for_workers(*spans), request).read(20)
    cluster["a"].kill()
    cluster.start("b", shutil.copy(whole, tmp_path / "copy.gguf"), *WORKER, "--layers", spans["a"])
    assert stream.finish() == Stream(start_node(whole, *WORKER), request).finish()
    wait_for(lambda: door.by_node("computed_tokens")["b"] > 0, "the spare to have gone on")


def test_a_file_gives_its_shape_to_random_weights_and_simulated_devices(cluster, start_node, whole):
    request = {**CHAT, "ignore_eos": True}
    for arguments in [whole, "--random-weights", *WORKER], cluster.simulated(1, whole):
        reply = start_node(*arguments).ask("/v1/chat/completions", request).body
        assert reply["usage"]["completion_tokens"] == 20


def test_a_missing_part_and_a_file_cut_short_are_named(first_part, tmp_path):
    folder = shutil.copytree(first_part.parent, tmp_path / "parts")
    first, second, third = sorted(folder.iterdir())
    third.write_bytes(third.read_bytes()[:-100])
    assert f"{third} is cut off" in refusal(first)
    second.unlink()
    assert second.name in refusal(first)
    assert "part 1 of 3, and the other parts are missing" in refusal(
        first.rename(folder / "m.gguf")
    )
