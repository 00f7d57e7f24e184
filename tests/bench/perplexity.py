"""Perplexity in Troupe and in llama.cpp, on the same tokens.

For a GGUF file it compares the two. For another model it shows what int8 and Q8_0 cost them.
"""

import argparse
import contextlib
import json
import math
import sys
import urllib.request
from pathlib import Path
from typing import Any

import gguf_files
import llama_peer
import numpy as np
import servers
from workloads import Workload

WINDOW = 512


def post(url: str, body: dict[str, Any]) -> Any:
    with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
        return json.load(reply)


def troupe_scores(server: servers.Server, window: list[int]) -> list[float]:
    body = {"model": "m", "prompt": window, "echo": True, "logprobs": 0, "max_tokens": 0}
    reply = post(f"{server.url}/v1/completions", body)
    return list(reply["choices"][0]["logprobs"]["token_logprobs"][1:])


def llama_scores(runner: llama_peer.Runner, window: list[int]) -> list[float]:
    rows = runner.run([window], 0, outputs=len(window))
    return [
        float(row[token] - row.max()) - math.log(np.exp(row - row.max()).sum(dtype=np.float64))
        for row, token in zip(rows[:-1], window[1:], strict=True)
    ]


def score(
    arguments: argparse.Namespace, model: Path, precision: str, file: Path
) -> tuple[Any, Any]:
    """Each token's log-probability: by Troupe from `model`, and by llama.cpp from `file`."""
    troupe, threads = arguments.build / "troupe", arguments.threads
    started = servers.Troupe(
        troupe, model, precision, threads, "--alias=m", products=arguments.cpu_products
    )
    with contextlib.closing(started) as server:
        body = {"model": "m", "prompt": arguments.text.read_text()}
        tokens = post(f"{server.url}/tokenize", body)["tokens"]
        step = max(len(tokens) // arguments.windows, WINDOW)
        windows = [tokens[at : at + WINDOW] for at in range(0, len(tokens) - WINDOW + 1, step)]
        windows = windows[: arguments.windows] or sys.exit(f"the text has under {WINDOW} tokens")
        ours = np.array([troupe_scores(server, window) for window in windows])
    with contextlib.closing(llama_peer.Peer(file, threads)) as peer:
        workload = Workload("perplexity", 1, WINDOW, 1, "")
        runner = llama_peer.Runner(peer, workload, llama_peer.Settings(flash_attention=True))
        with contextlib.closing(runner):
            return ours, np.array([llama_scores(runner, window) for window in windows])


def print_table(columns: str, rows: dict[str, tuple[Any, Any]]) -> None:
    windows = len(next(iter(rows.values()))[0])
    print(f"| {windows} windows | {columns} | Rise ± standard error |\n|---|---|---|---|")
    for name, (first, second) in rows.items():
        loss = first - second
        print(
            f"| {name} | {math.exp(-first.mean()):.3f} | {math.exp(-second.mean()):.3f} |"
            f" {math.expm1(loss.mean()):.2%} ± {loss.std() / math.sqrt(loss.size):.2%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--windows", type=int, default=16, help=f"of {WINDOW} tokens, evenly spread"
    )
    parser.add_argument("--cpu-products", choices=["f32", "fastest"], default="f32")
    arguments = parser.parse_args()
    if (file := Path(arguments.model)).is_file():
        ours, theirs = score(arguments, file, "stored", file)
        print_table("llama.cpp | Troupe", {file.name: (theirs, ours)})
        return
    model = servers.model_folder(arguments.build / "troupe", arguments.model)
    cache = arguments.build / "peer_models" / model.resolve().name
    cache.mkdir(parents=True, exist_ok=True)
    full, small = (
        score(arguments, model, precision, gguf_files.weights_alone(model, precision, cache))
        for precision in ("bf16", "int8")
    )
    print_table("bf16 | int8", {"Troupe": (full[0], small[0]), "llama.cpp": (full[1], small[1])})


if __name__ == "__main__":
    main()
