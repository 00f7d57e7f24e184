"""On the CPU, a seeded reply is the same to the last bit, however it comes to be computed."""

import pytest
from support.nodes import MODELS


def requests_for(model, count, max_tokens):
    options = {"model": model, "logprobs": 3, "ignore_eos": True, "frequency_penalty": 0.3}
    prompts = [[(7 * i + 3 * k) % 300 for k in range(20 + 9 * i)] for i in range(count)]
    return [
        {**options, "prompt": prompt, "seed": len(prompt), "max_tokens": max_tokens}
        for prompt in prompts
    ]


def choices_of(replies):
    return [reply["choices"] for reply in replies]


@pytest.mark.parametrize("model", ["llama3", "mistral", "qwen3"])
@pytest.mark.parametrize(
    "flags",
    [
        ["--threads", 1],
        ["--threads", 3],
        ["--threads", 1, "--max-batch-tokens", 7],
        ["--threads", 1, "--max-batch-size", 2],
        ["--threads", 1, "--scheduler", "fifo"],
        ["--threads", 1, "--scheduler", "orca", "--max-batch-tokens", 16],
        ["--threads", 1, "--scheduler", "splitwise", "--max-batch-tokens", 48],
    ],
    ids=str,
)
def test_a_crowd_and_other_settings_change_no_reply(tiny, start_node, model, flags):
    requests = requests_for(model, 8, 20)
    alone = [tiny.complete(**request) for request in requests]
    node = start_node(MODELS / model, "--alias", model, "--device", "cpu", *flags)
    assert choices_of(node.complete_together(requests)) == choices_of(alone)


def test_int8_replies_are_their_own_and_as_repeatable(tiny, start_node):
    requests = requests_for("llama", 8, 20)
    flags = ["--alias", "llama", "--device", "cpu", "--quantize", "int8"]
    crowded, quiet = (start_node(MODELS / "llama", *flags, "--threads", n) for n in (3, 1))
    alone = [quiet.complete(**request) for request in requests]
    assert choices_of(crowded.complete_together(requests)) == choices_of(alone)
    assert tiny.complete(**requests[0])["choices"] != alone[0]["choices"]


def test_a_pool_too_small_for_the_crowd_changes_no_reply(tiny, start_node):
    requests = requests_for("llama", 8, 200)
    alone = [tiny.complete(**request) for request in requests]
    flags = ["--alias", "llama", "--device", "cpu", "--threads", 1, "--kv-memory", "120KiB"]
    node = start_node(MODELS / "llama", *flags)
    # No two of these can end side by side, though several can start.
    assert node.instances()[0]["kv_total_tokens"] < 2 * alone[0]["usage"]["total_tokens"]
    assert choices_of(node.complete_together(requests)) == choices_of(alone)
    node.wait_until_idle()


@pytest.mark.parametrize("scheduler", ["fifo", "orca", "splitwise"])
def test_each_scheduler_gives_a_real_model_the_same_text(smol, start_node, scheduler):
    requests = requests_for("smol", 4, 8)[1:]
    flags = ["--alias", "smol", "--device", "cpu", "--scheduler", scheduler, "--log-level", "debug"]
    node = start_node("HuggingFaceTB/SmolLM2-135M-Instruct", *flags)
    expected = choices_of(smol.complete_together(requests))
    assert choices_of(node.complete_together(requests)) == expected
    node.wait_for_log(r"step of \d+ sequences, \d+ tokens; KV \d+ of \d+ tokens; \d+ running")
    node.wait_until_idle()
    assert node.instances()[0]["busy_s"] > 0


def test_a_real_model_replies_the_same_alone_and_from_the_cache_in_a_crowd(smol):
    (request,) = requests_for("smol", 1, 12)
    alone = smol.complete(**request)
    *_, again = smol.complete_together([*requests_for("smol", 4, 12)[1:], request])
    assert alone["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == 16
    assert again["choices"] == alone["choices"]
