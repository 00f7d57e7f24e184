"""Measures what a schema costs: decode speed with and without one, and masks that are not cached.

Usage: structured_output.py [TOKENIZER_JSON]. With a tokenizer, it times only the masks, on that
vocabulary. Needs tests/requirements.txt; TROUPE_BINARY picks the program.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.clusters import SMOL
from support.nodes import Node, events
from support.schemas import Person, Record, response_format, strict_schema, walk_grammars

ROUNDS = 5
TOKENS = 64
ESSAYS = {
    "type": "array",
    "minItems": 40,
    "items": {
        "properties": {"title": {"type": "string", "maxLength": 300}, "year": {"type": "integer"}},
        "required": ["title", "year"],
    },
}


def decode_speed(node: Node, streams: int, schema: Any) -> float:
    """Tokens a second, from the first token on."""
    request = {
        "model": "smol",
        "prompt": "Famous essays, as JSON:\n",
        "n": streams,
        "seed": 1,
        "max_tokens": TOKENS,
        "stream": True,
        "ignore_eos": True,
        "response_format": response_format(schema) if schema else None,
    }
    response = node.send("/v1/completions", request).getresponse()
    assert response.status == 200, response.read()
    times = [time.perf_counter() for _ in events(response)]
    return streams * (TOKENS - 1) / (times[-1] - times[0])


def compare_speeds() -> None:
    with Node(*SMOL, "--device", "cpu") as node:
        node.wait_until_ready(patience_s=900)
        for streams in 1, 16:
            decode_speed(node, streams, ESSAYS)
            ratios: dict[str, list[float]] = {"warm": [], "new": []}
            for turn in range(ROUNDS):
                new = {**ESSAYS, "minItems": 41 + turn + ROUNDS * streams}
                warm_speed, free_speed, new_speed = (
                    decode_speed(node, streams, schema) for schema in (ESSAYS, None, new)
                )
                ratios["warm"].append(warm_speed / free_speed)
                ratios["new"].append(new_speed / free_speed)
            for name, found in ratios.items():
                print(
                    f"{streams} streams, {name} schema: {statistics.median(found):.2f} of the free "
                    f"speed ({min(found):.2f} to {max(found):.2f}); last {free_speed:.0f} tokens/s",
                    file=sys.stderr,
                )


def time_masks(tokenizer: Path) -> None:
    for model in Person, Record:
        question = {"schema": strict_schema(model)}
        (walked,) = walk_grammars([{**question, "walks": 3}], tokenizer)
        texts = [json.dumps(json.loads(each), ensure_ascii=False) for each in walked["walks"]]
        first, cold, warm = walk_grammars(
            [{"schema": {}, "texts": ["1"]}, *[{**question, "texts": texts}] * 2], tokenizer
        )
        print(
            f"{model.__name__}: compiled in {cold['compile_ms']:.1f} ms; {len(cold['mask_ms'])} "
            f"masks took {statistics.mean(cold['mask_ms']):.3f} ms each at first, at most "
            f"{max(cold['mask_ms']):.1f}, then {statistics.mean(warm['mask_ms']):.4f}; the "
            f"vocabulary's index took {first['mask_ms'][0]:.0f} ms"
        )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        time_masks(Path(sys.argv[1]))
    else:
        compare_speeds()
