"""Writes tests/data/tokenizers/gguf: small GGUF vocabularies, with the ids that llama.cpp gives."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import sample_text
import tokenizer_families as families
from gguf import TokenType
from llama_cpp_vocabulary import Vocabulary
from tokenizers import Tokenizer, models, trainers
from tokenizers import pre_tokenizers as pre

FOLDER = Path(__file__).resolve().parents[1] / "data" / "tokenizers" / "gguf"

# Keys that have no "general." in front belong under "tokenizer.ggml.".
Keys = dict[str, Any]

_PRE_TOKENIZERS = """
    a.x-4.0 bailingmoe bailingmoe2 bloom chatglm-bpe codeshell command-r dbrx deepseek-coder
    deepseek-llm deepseek-r1-qwen deepseek-v3 default domyn-edge exaone exaone4 f2llmv2 falcon
    falcon-h1 falcon3 gigachat glm4 glm5 gpt-2 gpt-4o gpt3-finnish granite-docling grok-2 hunyuan
    hunyuan-dense hy_v4 jais jina-v5-nano joyai-llm kanana2 kormo lfm2 llada-moe llama-bpe llama-v3
    llama3 llama4 megrez mellum mellum2 midm-2.0 minerva-7b minicpm5 minimax-m2 mpt olmo phi-2
    pixtral poro-chat qwen2 qwen35 refact seed-coder smaug-bpe smollm solar-open stablelm2 starcoder
    talkie tekken trillion viking
"""

EDGES = [
    "",
    " ",
    "It's 1234567 o'clock, I'LL say: helloWorld HTTPServer x=12;\n\n  \n  y  ",
    "\tif (a->b) {\r\n\t\treturn `c`/d;\n/* 3.14 */\n}",
    "cafe\u0301 नमस्ते привет 你好、世界\u3002こんにちは123 안녕 🚀…",
    "a" + " " * 23 + "b" + " " * 6 + "12" + " " * 6,
]


def lines_with(added: Sequence[str]) -> list[str]:
    markers = f"{added[0]}{added[1]} the\n{added[-1]}{added[-2]} end {added[-1][:-1]}"
    return [*EDGES, markers, *sample_text.varied_lines(6, 3, added)]


def typed(tokens: Sequence[str], added: dict[str, TokenType]) -> Keys:
    every = [*tokens, *(token for token in added if token not in tokens)]
    usual = {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)} | added
    return {"tokens": every, "token_type": [int(usual.get(t, TokenType.NORMAL)) for t in every]}


def tokens_and_merges(tokenizer: Tokenizer) -> tuple[list[str], list[str]]:
    model = json.loads(tokenizer.to_str())["model"]
    merges = [" ".join(pair) for pair in model.get("merges", [])]
    return sorted(model["vocab"], key=model["vocab"].get), merges


def byte_level() -> tuple[Keys, list[str], list[Keys]]:
    added = dict.fromkeys(["<|endoftext|>", "<|im_start|>", "<|im_end|>"], TokenType.CONTROL)
    added |= dict.fromkeys(["<tool_call>", "<think>"], TokenType.USER_DEFINED)
    lines = lines_with(list(added))
    # Learnt with no splitting, merges cross every place where a pattern might cut.
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        initial_alphabet=pre.ByteLevel.alphabet(),
        max_token_length=8,
        show_progress=False,
    )
    tokenizer.train_from_iterator(EDGES * 3 + [line.replace("<", "") for line in lines], trainer)
    tokens, merges = tokens_and_merges(tokenizer)
    # No merges lead to " say", so it shows which pre-tokenizers take words whole.
    keys = typed([*tokens, "Ġsay"] if "Ġsay" not in tokens else tokens, added)
    merges = [merge for merge in merges if merge.replace(" ", "") != "Ġsay"]
    bos, eos = (keys["tokens"].index(token) for token in ("<|endoftext|>", "<|im_end|>"))
    keys |= {"model": "gpt2", "merges": merges, "bos_token_id": bos, "eos_token_id": eos}
    variants: list[Keys] = [{"pre": name} for name in _PRE_TOKENIZERS.split()]
    variants += [
        {"pre": "qwen2", "add_bos_token": True, "add_eos_token": True},
        {"pre": "llama-bpe", "add_bos_token": False, "eot_token_id": 5, "eom_token_id": 6},
    ]
    return keys, lines, variants


def sentencepiece() -> tuple[Keys, list[str], list[Keys]]:
    added = {"<s>": TokenType.CONTROL, "</s>": TokenType.CONTROL, "<unk>": TokenType.UNKNOWN}
    added |= {"<|endoftext|>": TokenType.CONTROL, "[PAD9]": TokenType.UNUSED}
    added |= {"<think>": TokenType.USER_DEFINED, "<|end|>": TokenType.CONTROL}
    lines = lines_with(list(added))
    tokens, _ = tokens_and_merges(families.llama2([line.replace("<", "") for line in lines], 600))
    spaces = [families.SPACE * count for count in range(2, 9)]
    # The rocket is no token, but part of one.
    tokens = [t for t in tokens if t not in spaces and "🚀" not in t] + [families.SPACE + "🚀"]
    keys = typed(tokens + spaces, added)
    # Scores tie in threes, and as in Llama 2 for all runs of spaces.
    scores = [-1e9 if t in spaces else -float(i // 3) for i, t in enumerate(keys["tokens"])]
    variants: list[Keys] = [
        {},
        {"add_space_prefix": False, "add_bos_token": False, "add_eos_token": True},
        {"general.name": "Phi-3 mini"},
    ]
    return keys | {"model": "llama", "scores": scores}, lines, variants


def gemma4() -> tuple[Keys, list[str], list[Keys]]:
    added = dict.fromkeys(["<bos>", "<eos>", "<turn|>"], TokenType.CONTROL)
    added |= dict.fromkeys(["<|tool_call>", "<|tool_response>"], TokenType.USER_DEFINED)
    lines = lines_with(list(added))
    corpus = [part for line in lines for part in line.replace("<", "").split("\n")]
    tokens, merges = tokens_and_merges(families.llama2(corpus, 600))
    keys = typed([*tokens, "\n", "\n\n"], added)
    bos, eos = (keys["tokens"].index(token) for token in ("<bos>", "<eos>"))
    keys |= {"model": "gemma4", "merges": [*merges, "\n \n"]}
    return keys | {"bos_token_id": bos, "eos_token_id": eos}, lines, [{}, {"add_bos_token": False}]


def bert() -> tuple[Keys, list[str], list[Keys]]:
    added = dict.fromkeys(["[UNK]", "[CLS]", "[SEP]", "[PAD]"], TokenType.CONTROL)
    # llama.cpp strips the accents of other scripts in its own way.
    lines = [line for line in lines_with(list(added)) if line.isascii()] + ["Café 你好 ñ"]
    tokens, _ = tokens_and_merges(families.bert(lines[:-1], 250))
    marked = [t if t in added else t[2:] if t.startswith("##") else "\u2581" + t for t in tokens]
    ids = {"unknown_token_id": 1, "bos_token_id": 2, "seperator_token_id": 3, "mask_token_id": 0}
    return typed(marked, added) | ids | {"model": "bert"}, lines, [{}]


def write_gguf(keys: Keys, file: Path) -> None:
    writer = gguf.GGUFWriter(file, "llama")
    for name, value in keys.items():
        key = name if name.startswith("general.") else f"tokenizer.ggml.{name}"
        kind = gguf.GGUFValueType.UINT32 if name.endswith("_id") else None
        writer.add_key_value(key, value, kind or gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def outcomes(keys: Keys, lines: Sequence[str], variants: Sequence[Keys]) -> list[Keys]:
    """What llama.cpp makes of the lines, once for all the variants that agree."""
    found: dict[str, Keys] = {}
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "vocabulary.gguf"
        for variant in variants:
            write_gguf(keys | variant, file)
            reference = Vocabulary(file)
            outcome = {
                "stop_tokens": reference.stop_tokens(),
                "ids": [reference.encode(line) for line in lines],
            }
            found.setdefault(str(outcome), {"variants": []} | outcome)["variants"].append(variant)
    return list(found.values())


def main() -> None:
    def compact(value: object) -> str:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    FOLDER.mkdir(exist_ok=True)
    for make in (byte_level, sentencepiece, gemma4, bert):
        keys, lines, variants = make()
        cases = ",\n".join(map(compact, outcomes(keys, lines, variants)))
        text = f'{{"keys":{compact(keys)},\n"lines":{compact(lines)},\n"cases":[\n{cases}\n]}}\n'
        (FOLDER / f"{make.__name__}.json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
