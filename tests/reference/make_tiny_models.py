"""Writes tests/data/models/: a tiny random checkpoint for each architecture, with the outputs that
transformers computes from it."""

import json
import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sample_text
import tokenizer_families as families
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM

MODELS = Path(__file__).resolve().parents[1] / "data" / "models"
VOCABULARY = 333
POSITIONS = [0, 1, 15, 16, 63, 130, 300, 319]
# Rounding must never flip a greedy choice.
LEAST_MARGIN = 0.08

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
HEADERS = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message.role + ':\\n' + message.content | trim + '<|eot_id|>' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
)
ALTERNATING = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('roles must alternate, starting with user') }}"
    "{% elif message.role == 'user' %}{{ '[INST] ' + message.content + ' [/INST]' }}"
    "{% else %}{{ message.content + eos_token }}{% endif %}"
    "{% endfor %}"
)
COMMON_CONFIG = {
    "hidden_act": "silu",
    "hidden_size": 48,
    "intermediate_size": 77,
    "max_position_embeddings": 512,
    "num_hidden_layers": 3,
    "rms_norm_eps": 1e-5,
    "rope_scaling": None,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "vocab_size": VOCABULARY,
}


@dataclass(frozen=True)
class Recipe:
    architecture: str
    train: Callable[[Sequence[str], int], Tokenizer]
    template: str
    bos: str
    eos: list[str]
    config: dict[str, Any]
    shards: int = 1
    stores_head: bool = True
    classic_config: bool = True


RECIPES = {
    "llama": Recipe(
        "Llama",
        families.smollm2,
        CHATML,
        "<|im_start|>",
        ["<|im_end|>"],
        {"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True},
        stores_head=False,
    ),
    "llama3": Recipe(
        "Llama",
        families.llama3,
        HEADERS,
        "<|begin_of_text|>",
        ["<|eot_id|>", "<|end_of_text|>"],
        {
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "rope_theta": 500000.0,
            # The wavelengths are 6, 32, 167, 862...: two are kept, one is blended, the rest scaled.
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 256,
            },
        },
        shards=2,
    ),
    "llama2": Recipe(
        "Llama",
        families.llama2,
        ALTERNATING,
        "<s>",
        ["</s>"],
        {
            "attention_bias": True,
            "hidden_size": 32,
            "intermediate_size": 45,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "rope_scaling": {"type": "linear", "factor": 2.0},
            "rope_theta": 500000.0,
            "torch_dtype": "float32",
        },
    ),
    "mistral": Recipe(
        "Mistral",
        families.mistral,
        ALTERNATING,
        "<s>",
        ["</s>"],
        {
            "head_dim": 16,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "sliding_window": 24,
            "torch_dtype": "float16",
        },
    ),
    "qwen2": Recipe(
        "Qwen2",
        families.qwen2,
        CHATML,
        "<|endoftext|>",
        ["<|im_end|>", "<|endoftext|>"],
        {
            "max_window_layers": 1,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
            "rms_norm_eps": 1e-6,
            "rope_theta": 1000000.0,
            "sliding_window": 24,
            "use_sliding_window": False,
            "vocab_size": VOCABULARY + 14,
        },
    ),
    "qwen3": Recipe(
        "Qwen3",
        families.qwen2,
        CHATML,
        "<|endoftext|>",
        ["<|im_end|>", "<|endoftext|>"],
        {
            "head_dim": 32,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "rms_norm_eps": 1e-6,
            "rope_theta": 1000000.0,
            "tie_word_embeddings": True,
        },
        classic_config=False,
    ),
}


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    path.write_text(json.dumps(value, indent=indent, ensure_ascii=False) + "\n", encoding="utf-8")


def write_tokenizer(folder: Path, recipe: Recipe) -> dict[str, Any]:
    """Returns the ids that the configuration files repeat."""
    rng = random.Random(0)
    tokenizer = recipe.train([sample_text.prose(rng) for _ in range(2000)], VOCABULARY)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(
        folder / "tokenizer_config.json",
        {
            "bos_token": recipe.bos,
            "eos_token": recipe.eos[0],
            "chat_template": recipe.template,
            "tokenizer_class": "PreTrainedTokenizerFast",
        },
    )
    eos = [tokenizer.token_to_id(token) for token in recipe.eos]
    return {
        "bos_token_id": tokenizer.token_to_id(recipe.bos),
        "eos_token_id": eos if len(eos) > 1 else eos[0],
    }


def write_config(folder: Path, recipe: Recipe, token_ids: dict[str, Any]) -> None:
    identity = {
        "architectures": [f"{recipe.architecture}ForCausalLM"],
        "model_type": recipe.architecture.lower(),
    }
    write_json(folder / "config.json", identity | COMMON_CONFIG | recipe.config | token_ids)
    if not recipe.classic_config:
        AutoConfig.from_pretrained(folder).save_pretrained(folder)
    write_json(folder / "generation_config.json", token_ids)


def random_tensor(name: str, shape: torch.Size) -> torch.Tensor:
    """Large enough that attention is sharp, and that every scale and bias moves the logits."""
    noise = torch.randn(shape)
    if "norm" in name:
        return 1 + 0.3 * noise
    if name.endswith("bias") or "embed" in name or "lm_head" in name:
        return 0.3 * noise
    return noise.div(shape[1] ** 0.5)


def write_weights(folder: Path, recipe: Recipe) -> None:
    config = AutoConfig.from_pretrained(folder)
    factory: Any = AutoModelForCausalLM  # Its methods have no type annotations.
    shapes = factory.from_config(config).state_dict()
    torch.manual_seed(0)
    tensors = {name: random_tensor(name, t.shape).to(config.dtype) for name, t in shapes.items()}
    if config.tie_word_embeddings:
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    if not recipe.stores_head:
        del tensors["lm_head.weight"]

    file_of = dict.fromkeys(tensors, "model.safetensors")
    if recipe.shards > 1:
        for index, name in enumerate(tensors):
            shard = 1 + index * recipe.shards // len(tensors)
            file_of[name] = f"model-{shard:05}-of-{recipe.shards:05}.safetensors"
        metadata = {"total_size": sum(tensor.nbytes for tensor in tensors.values())}
        write_json(
            folder / "model.safetensors.index.json", {"metadata": metadata, "weight_map": file_of}
        )
    for file in set(file_of.values()):
        held = {name: tensor for name, tensor in tensors.items() if file_of[name] == file}
        save_file(held, folder / file, metadata={"format": "pt"})


def find_greedy_run(model: Any, rng: random.Random, avoided: set[int]) -> dict[str, list[int]]:
    """A continuation with clear choices, some variety, and no token that would end a reply."""
    while True:
        tokens = rng.choices(range(VOCABULARY), k=12)
        while len(tokens) < 36:
            best = model(torch.tensor([tokens])).logits[0, -1].topk(2)
            if best.values[0] - best.values[1] < LEAST_MARGIN:
                break
            tokens.append(int(best.indices[0]))
        if len(tokens) == 36 and len(set(tokens[12:])) >= 12 and avoided.isdisjoint(tokens):
            return {"prompt": tokens[:12], "tokens": tokens[12:]}


def write_reference(folder: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    rng = random.Random(folder.name)
    tokens = rng.choices(range(VOCABULARY), k=POSITIONS[-1] + 1)
    rows = model(torch.tensor([tokens])).logits[0, POSITIONS].tolist()
    avoided = set(Tokenizer.from_file(str(folder / "tokenizer.json")).get_added_tokens_decoder())
    avoided.update(range(VOCABULARY, len(rows[0])))
    reference = {
        "tokens": tokens,
        "positions": POSITIONS,
        "logits": [[round(logit, 5) for logit in row] for row in rows],
        "greedy": find_greedy_run(model, rng, avoided),
    }
    write_json(folder / "reference.json", reference, indent=None)


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name, recipe in RECIPES.items():
        folder = MODELS / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write_config(folder, recipe, write_tokenizer(folder, recipe))
        write_weights(folder, recipe)
        write_reference(folder)
        print(f"wrote {folder}")


if __name__ == "__main__":
    main()
