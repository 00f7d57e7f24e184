"""Compares Troupe's token ids, decoded text and stop tokens for GGUF files with llama.cpp's."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import sample_text
from llama_cpp_vocabulary import Vocabulary


def compare(driver: Path, file: Path, count: int) -> bool:
    reference = Vocabulary(file)
    lines = sample_text.varied_lines(count, 2, reference.added_tokens())
    request = "".join(json.dumps(text) + "\n" for text in lines)
    run = subprocess.run([driver, file], input=request, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        print(f"{file.name}: refused: {run.stderr.strip()}")
        return False
    loaded, *answers = map(json.loads, run.stdout.splitlines())

    other_ids, other_text = [], []
    for text, answer in zip(lines, answers, strict=True):
        if answer["ids"] != reference.encode(text):
            other_ids.append(text)
        elif not reference.is_wordpiece():  # An encoder writes no text.
            ours, theirs = bytes.fromhex(answer["hex"]), reference.decode(answer["ids"])
            if theirs not in (ours, b" " + ours):
                other_text.append(text)
    other_stops = sorted(set(loaded["stop_tokens"]) ^ set(reference.stop_tokens()))

    print(
        f"{file.name}: loaded in {loaded['seconds']:.2f} s; of {count} lines, "
        f"{len(other_ids)} differ in ids and {len(other_text)} more in decoded text"
    )
    for what, texts in (("ids", other_ids), ("text", other_text)):
        for text in sorted(texts, key=len)[:3]:
            print(f"  other {what}: {text!a}")
    if other_stops:
        print(f"  only one of the two stops at {other_stops}")
    return not (other_ids or other_text or other_stops)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("driver", type=Path, help="the built tokenize_lines program")
    parser.add_argument("files", type=Path, nargs="+", help="GGUF models or vocabularies")
    parser.add_argument("--lines", type=int, default=20_000)
    args = parser.parse_args()
    results = [compare(args.driver, file, args.lines) for file in args.files]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
