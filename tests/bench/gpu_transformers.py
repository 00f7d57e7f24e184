"""Times transformers on the workloads of scripts/gpu-check, with random weights and no HTTP.

Prints the tokens a second of one stream, of 64 streams and of a prompt, as one JSON object.
"""

import argparse
import json
import statistics
import time
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM


def generate(model: Any, streams: int, prompt_tokens: int, steps: int) -> tuple[float, float]:
    """Returns the seconds until the first token, and those of the steps after it."""
    tokens = torch.randint(model.config.vocab_size, (streams, prompt_tokens), device=model.device)
    cache = None
    times = [time.perf_counter()]
    for _ in range(1 + steps):
        output = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        cache = output.past_key_values
        tokens = output.logits.argmax(dim=-1)
        tokens.cpu()  # A server needs each token as it comes, and this waits for it.
        times.append(time.perf_counter())
    return times[1] - times[0], times[-1] - times[1]


def decode_rate(model: Any, streams: int) -> float:
    generate(model, streams, 128, 2)
    return streams * 127 / generate(model, streams, 128, 127)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds a config.json")
    parser.add_argument("--device", default="cuda:0")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    with torch.device(options.device):
        config = AutoConfig.from_pretrained(options.folder)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    rates = {
        "single": decode_rate(model, 1),
        "batched": decode_rate(model, 64),
        "prefill": 1024 / statistics.median(generate(model, 1, 1024, 0)[0] for _ in range(5)),
    }
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
