"""Compares Troupe's token ids and decoded text with those of the tokenizers package."""

import argparse
import json
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sample_text
import tokenizer_families as families
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

HUB_MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-multilingual-cased",
]


@dataclass(frozen=True)
class Subject:
    name: str
    file: Path
    driver: Path

    def reference(self) -> Tokenizer:
        tokenizer = Tokenizer.from_file(str(self.file))
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def run(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        """Troupe's answer to each text."""
        lines = "".join(json.dumps(text) + "\n" for text in texts)
        output = subprocess.check_output([self.driver, self.file], input=lines, text=True)
        return [json.loads(line) for line in output.splitlines()[1:]]


def subjects(driver: Path, scratch: Path) -> Iterator[Subject]:
    for model in HUB_MODELS:
        yield Subject(model, Path(hf_hub_download(model, "tokenizer.json")), driver)
    corpus = sample_text.varied_lines(5000, seed=1)
    for train in families.TRAINERS:
        file = scratch / f"{train.__name__}.json"
        families.with_crossing_merges(train(corpus, 3000), corpus, 3000).save(str(file))
        yield Subject(train.__name__, file, driver)


def differing(subject: Subject, texts: Sequence[str]) -> list[str]:
    reference = subject.reference()
    decodes = not families.is_wordpiece(reference)  # An encoder writes no text.
    found = []
    for text, answer in zip(texts, subject.run(texts), strict=True):
        ids = families.expected_ids(reference, text)
        decoded = bytes.fromhex(answer["hex"]).decode(errors="replace")
        if answer["ids"] != ids or (
            decodes and decoded != reference.decode(ids, skip_special_tokens=False)
        ):
            found.append(text)
    return found


def compare_lines(subject: Subject, count: int) -> bool:
    lines = sample_text.varied_lines(count, 2, families.added_tokens(subject.reference()))
    wrong = differing(subject, lines)
    print(f"{subject.name}: {count - len(wrong)} of {count} lines identical")
    for text in sorted(wrong, key=len)[:3]:
        print(f"  differs: {text!a}")
    return not wrong


def compare_characters(subject: Subject) -> None:
    """Tries each character where its class decides the split, and its marks' order the NFC."""
    planes = [*range(0xD800), *range(0xF900, 0x33500), *range(0xE0000, 0xE0200)]
    probes = {f"a{c}'s {c}12  {c}e\u0301{c}\u0323": c for c in map(chr, planes)}
    wrong = [probes[text] for text in differing(subject, list(probes))]
    known = [f"{ord(c):X}" for c in wrong if unicodedata.category(c) != "Cn"]
    print(
        f"{subject.name}: {len(wrong)} of {len(probes)} characters differ, "
        f"{len(known)} of them in Unicode {unicodedata.unidata_version}",
        *known,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("driver", type=Path, help="the built tokenize_lines program")
    parser.add_argument("--lines", type=int, default=20_000)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the tokenizers to compare")
    parser.add_argument("--characters", action="store_true", help="try each character instead")
    args = parser.parse_args()
    agrees = True
    with tempfile.TemporaryDirectory() as scratch:
        for subject in subjects(args.driver, Path(scratch)):
            if args.only and subject.name not in args.only:
                continue
            if args.characters:
                compare_characters(subject)
            else:
                agrees &= compare_lines(subject, args.lines)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
