"""Writes tests/data/gguf/: the tiny models of tests/data/models/, as llama.cpp's converter stores
them. Give it the folder of llama.cpp's source."""

import argparse
import importlib
import json
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DATA = Path(__file__).resolve().parents[1] / "data"


@dataclass(frozen=True)
class Recipe:
    # The converter knows real pre-tokenizers by a hash, which a tiny vocabulary does not have.
    pre_tokenizer: str
    file_type: str = "MOSTLY_BF16"
    options: dict[str, Any] = field(default_factory=dict)


RECIPES = {
    "llama": Recipe("smollm"),
    "llama2": Recipe("default", "ALL_F32", {"fuse_qkv": True}),
    "llama3": Recipe("llama-bpe", options={"split_max_tensors": 16, "small_first_shard": True}),
    "mistral": Recipe("default", "MOSTLY_F16"),
    "qwen2": Recipe("qwen2"),
    "qwen3": Recipe("qwen2"),
}


def convert(name: str, recipe: Recipe) -> None:
    conversion, gguf = map(importlib.import_module, ["conversion", "gguf"])
    source = DATA / "models" / name
    config = json.loads((source / "config.json").read_text())
    converter = conversion.get_model_class(config["architectures"][0])(
        source,
        gguf.LlamaFileType[recipe.file_type],
        DATA / "gguf" / f"{name}.gguf",
        model_name=name,
        **recipe.options,
    )
    converter.get_vocab_base_pre = lambda _: recipe.pre_tokenizer
    # The converter leaves the window out, and the logits would then not be those of the twin.
    if config["model_type"] == "mistral":
        converter.gguf_writer.add_sliding_window(config["sliding_window"])
    converter.write()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path)
    folder = parser.parse_args().llama_cpp
    sys.path[:0] = [str(folder), str(folder / "gguf-py")]
    shutil.rmtree(DATA / "gguf", ignore_errors=True)
    (DATA / "gguf").mkdir()
    for name, recipe in RECIPES.items():
        convert(name, recipe)


if __name__ == "__main__":
    main()
