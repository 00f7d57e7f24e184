"""Writes tests/data/tokenizers/: for each pipeline a small tokenizer, and what the tokenizers
package makes of some lines."""

import json
from pathlib import Path

import sample_text
import tokenizer_families as families
from tokenizers import Tokenizer

FOLDER = Path(__file__).resolve().parents[1] / "data" / "tokenizers"

# Where PCRE2 and utf8proc, left to themselves, would differ, and the edges of added tokens.
EDGES = [
    "",
    " ",
    "a  \u180e\u180e b \x85\x85c\x1c\x1c d",
    "it'\u017f IT'S 12345\r\n\r\n  \n  x",
    "\uac00\u11a7 \u1100\u1161\u11a8 e\u0323\u0301 e\u0301\u0323 \u0958",
    "a \u3000<left> b <right>\u3000 c <both> d <both>> e\u0301\u4e16 \xe9\u4e16",
    "actor reactor actor_ \xe9actor (actor) actor\u0301\t\t\t\t\t\t\t",
    "<right> \t\t x\U0001f600\U0001f600\u4e16\U0001f600a",
]


def describe(tokenizer: Tokenizer, text: str) -> str:
    ids = families.expected_ids(tokenizer, text)
    case: dict[str, object] = {"text": text, "ids": ids}
    decoded = tokenizer.decode(ids, skip_special_tokens=False)
    if decoded != text and not families.is_wordpiece(tokenizer):
        case["decoded"] = decoded
    return json.dumps(case, ensure_ascii=False, separators=(",", ":"))


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for seed, train in enumerate(families.TRAINERS):
        added = families.added_tokens(train(EDGES, 400))
        lines = EDGES + sample_text.varied_lines(40, seed, added)
        # Learnt from the lines themselves, a few hundred merges reach most of their words.
        corpus = EDGES * 3 + [line.replace("<", "") for line in lines]
        tokenizer = families.with_crossing_merges(train(corpus, 500), corpus, 200)
        tokenizer.save(str(FOLDER / f"{train.__name__}.json"), pretty=False)
        cases = ",\n".join(describe(tokenizer, line) for line in lines)
        (FOLDER / f"{train.__name__}.cases.json").write_text(f"[\n{cases}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
