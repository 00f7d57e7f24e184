"""The library's examples work as they are."""

import math
import subprocess

import pytest
from support.nodes import BINARY, PATIENCE_S, Node, embedding

EXAMPLES = BINARY.parent / "examples"


def run(example, text, *arguments):
    command = [EXAMPLES / example, *arguments, "--no-http"]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=PATIENCE_S)


def test_an_embedded_node_prints_the_answer_and_logs_elsewhere(smol):
    question = "What is the capital of France?"
    model = ["HuggingFaceTB/SmolLM2-135M-Instruct", "--alias", "smol", "--device", "cpu"]
    ended = run("embedded_node", question, "smol", *model)
    assert ended.returncode == 0, ended.stderr
    assert "Paris" in ended.stdout
    assert "info" in ended.stderr and "info" not in ended.stdout

    relayed = run("embedded_node", question, "smol", "--upstream", smol.url)
    assert relayed.stdout == ended.stdout, relayed.stderr


def test_an_embedded_node_fails_with_the_cause():
    ended = run("embedded_node", "", "m", "/no/such/model")
    assert ended.returncode == 1 and "/no/such/model" in ended.stderr


def test_a_custom_service_runs_in_two_processes_and_a_client_calls_it(cluster):
    first, second = (
        cluster.start(name, program=embedding("examples/custom_service")) for name in "ab"
    )
    reply = second.ask("/v1/services/measure", {"inputs": ["two words", "one"]})
    assert reply.body["outputs"] == [{"words": 2, "bytes": 9}, {"words": 1, "bytes": 3}]

    joining = ["--cluster", cluster.new_endpoint(), "--join", first.endpoint]
    ended = run("cluster_client", "a b c\n\nd\n", *joining)
    assert ended.stdout.splitlines() == [
        "3 words, 5 bytes",
        "failed: The text is empty.",
        "1 words, 1 bytes",
    ], ended.stderr


@pytest.mark.skipif(not (BINARY.parent / "libtroupe_cuda.so").exists(), reason="no CUDA Toolkit")
def test_the_cuda_service_computes_the_sigmoid_on_whatever_device_there_is():
    inputs = [step / 10 for step in range(-300, 300)]
    with Node(program=embedding("examples/cuda_service")) as node:
        reply = node.wait_until_ready().ask("/v1/services/sigmoid", {"inputs": inputs})
        assert "libtroupe_cuda.so in" not in node.log
    assert reply.body["outputs"] == pytest.approx(
        [1 / (1 + math.exp(-x)) for x in inputs], rel=1e-5
    )
