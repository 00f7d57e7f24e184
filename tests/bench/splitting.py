"""Measures a model split over two nodes against one node, and the speed of KV transfers.

Real processes and SmolLM2 on loopback; the rounds of the two sides alternate. Needs two cores and
tests/requirements.txt; TROUPE_BINARY picks the program.
"""

import json
import os
from typing import Any

from cluster_lab import MODEL, Figures, Lab, bench, online, run_parts

# isort: split
from support.nodes import Node, wait_for

SMOL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "--alias", MODEL, "--device", "cpu"]
MADE_UP = ["--random-weights", "--alias", MODEL, "--device", "cpu"]
#: The output projection weighs as much as eight layers.
BEST_SPLIT = ["0:19", "19:30"]
#: 64 KiB of KV a token, and little arithmetic.
WIDE_KV = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 16,
    "num_attention_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 4096,
}


def start_together(lab: Lab, members: list[list[object]], cores: list[int] | None = None) -> Node:
    """Returns the first member, which is also the front door."""
    nodes: list[Node] = []
    for number, arguments in enumerate(members):
        joining = lab.member(nodes[0] if nodes else None)
        nodes.append(lab.start(*arguments, *joining, core=cores[number] if cores else None))
    wait_for(lambda: online(nodes[0]) == len(nodes), "the nodes to load")
    return nodes[0]


def one_stream(rounds: int) -> Figures:
    with Lab() as lab:
        model = [*SMOL, "--threads", 2]
        whole = lab.start(*model).wait_until_ready()
        split = start_together(lab, [[*model, "--layers", part] for part in BEST_SPLIT])
        for _ in range(rounds):
            alone, parted = (bench(node.url)["decode_tokens_per_s"] for node in (whole, split))
            yield "one node, tokens/s", alone
            yield "two spans, tokens/s", parted
            yield "two spans over one node, %", 100 * parted / alone


def hop(rounds: int) -> Figures:
    """The model has SmolLM2's width, but costs next to nothing, so that the hops show."""
    with Lab() as lab:
        shape = {"hidden_size": 576, "num_hidden_layers": 2, "num_attention_heads": 1}
        (lab.folder / "config.json").write_text(json.dumps({**WIDE_KV, **shape, "head_dim": 64}))
        model = [lab.folder, *MADE_UP, "--threads", 1]
        whole = lab.start(*model).wait_until_ready()
        split = start_together(lab, [[*model, "--layers", part] for part in ["0:1", "1:2"]])
        for _ in range(rounds):
            alone, parted = (
                1000 / bench(node.url, output_tokens=1000)["decode_tokens_per_s"]
                for node in (whole, split)
            )
            yield "added by each of a token's two hops, ms", (parted - alone) / 2


def many_streams(rounds: int) -> Figures:
    cores = sorted(os.sched_getaffinity(0))[:2]
    with Lab() as lab:
        model = [*SMOL, "--threads", 1]
        whole = lab.start(*model, core=cores[0]).wait_until_ready()
        split = start_together(lab, [[*model, "--layers", part] for part in BEST_SPLIT], cores)
        for _ in range(rounds):
            alone, parted = (
                bench(node.url, concurrency=16)["batched_tokens_per_s"] for node in (whole, split)
            )
            yield "one node on one core, tokens/s", alone
            yield "two spans on a core each, tokens/s", parted
            yield "two spans over one node", parted / alone


def moved(node: Node, transfers: int) -> tuple[float, float]:
    """The bytes and the seconds of all transfers, once there have been that many."""

    def decoder() -> Any:
        return next((each for each in node.instances() if each["transfers"] == transfers), None)

    found = wait_for(decoder, "the transfer to be announced")
    return found["transfer_bytes"], found["transfer_s"]


def transfer(rounds: int) -> Figures:
    for name, keyed in [("plain", False), ("TLS", True)]:
        with Lab(keyed=keyed) as lab:
            (lab.folder / "config.json").write_text(json.dumps(WIDE_KV))
            model = [lab.folder, *MADE_UP, "--kv-memory", "80MiB"]
            roles = ["prefill", "decode"]
            door = start_together(lab, [[*model, "--role", role] for role in roles])
            before = (0.0, 0.0)
            for number in range(rounds):
                bench(door.url, input_tokens=1024, output_tokens=2)
                after = moved(door, number + 1)
                speed = (after[0] - before[0]) / (after[1] - before[1])
                yield f"64 MiB of KV, {name}, MiB/s", speed / 2**20
                before = after


if __name__ == "__main__":
    run_parts(
        __doc__,
        {
            "one-stream": (one_stream, "85% of one node"),
            "hop": (hop, "under 0.5 ms"),
            "many-streams": (many_streams, "1.6 times one node on one core"),
            "transfer": (transfer, "500 MiB/s, and 150 MiB/s with TLS"),
        },
    )
