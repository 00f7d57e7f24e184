"""Times Troupe's tokenizer against the tokenizers package, in turn and on one thread each."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"]
MEGABYTE = 1_000_000


def workloads() -> dict[str, str]:
    """About a megabyte each."""
    rng = random.Random(3)

    def from_files(pattern: str) -> str:
        text = "\n".join(file.read_text() for file in sorted(ROOT.glob(pattern)))
        return (text * (MEGABYTE // len(text) + 1))[:MEGABYTE]

    others = [*map(chr, range(0x430, 0x450)), *map(chr, range(0x4E00, 0x4E20)), *"éüñ      "]
    return {
        "prose": from_files("docs/*.md"),
        "code": from_files("model/**/*.cpp"),
        "other scripts": "".join(rng.choices(others, k=MEGABYTE * 3 // 7)),
        "one word": "".join(rng.choices("etaoinshr", k=MEGABYTE)),
        "spaces": " " * MEGABYTE,
    }


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.1f} ({min(values):.1f}-{max(values):.1f})"


def compare(driver: Path, model: str, rounds: int) -> None:
    file = hf_hub_download(model, "tokenizer.json")
    peer = Tokenizer.from_file(file)
    peer.no_padding()
    peer.no_truncation()
    print(f"\n| {model} | Troupe, MB/s | Ratio to tokenizers | Time for 10 times the text |")
    print("|---|---|---|---|")
    for name, text in workloads().items():
        rates, ratios, growths = [], [], []
        for _ in range(rounds):
            lines = f"{json.dumps(text[: len(text) // 10])}\n{json.dumps(text)}\n"
            output = subprocess.check_output([driver, file], input=lines, text=True)
            _, tenth, ours = map(json.loads, output.splitlines())
            start = time.perf_counter()
            [theirs] = peer.encode_batch_fast([text])  # Its quickest call: it keeps no offsets.
            ratios.append((time.perf_counter() - start) / ours["seconds"])
            if ours["ids"] != theirs.ids:
                sys.exit(f"the ids differ on {name}")
            rates.append(len(text.encode()) / MEGABYTE / ours["seconds"])
            growths.append(ours["seconds"] / tenth["seconds"])
        print(f"| {name} | {spread(rates)} | {spread(ratios)} | {spread(growths)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for model in args.models:
        compare(args.build / "tests/text/tokenize_lines", model, args.rounds)


if __name__ == "__main__":
    main()
