"""A small quantised Llama with random weights, written by the `gguf` package."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType

LAYERS, WIDTH, INNER, HEADS, KV_HEADS = 6, 128, 256, 4, 2
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message.role + ': ' + message.content + eos_token }}{% endfor %}assistant:"
)
SPECIAL = ["<unk>", "<s>", "</s>"]
TOKENS = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "h", "i", "hi"]
KV_WIDTH = WIDTH // HEADS * KV_HEADS
# As in real files, the types differ within a layer, and among queries, keys and values.
MATRICES = {
    "attn_q": (Type.Q4_0, WIDTH, WIDTH),
    "attn_k": (Type.Q5_0, KV_WIDTH, WIDTH),
    "attn_v": (Type.Q8_0, KV_WIDTH, WIDTH),
    "attn_output": (Type.Q4_1, WIDTH, WIDTH),
    "ffn_gate": (Type.Q4_0, INNER, WIDTH),
    "ffn_up": (Type.Q4_0, INNER, WIDTH),
    "ffn_down": (Type.Q5_1, WIDTH, INNER),
}


def _add_keys(writer: Any) -> None:
    writer.add_block_count(LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_scores([0.0] * len(TOKENS))
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * 4)
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_sampling_temp(0.0)


def write_gguf(path: Path, tensors_per_part: int = 0, decoded: bool = False, **keys: Any) -> Path:
    """Returns the file, or its first part. With `decoded`, it holds the same values as f32.

    Each of `keys` goes to the writer's `add_` method of that name, unless it is None.
    """
    path.parent.mkdir(exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=tensors_per_part)
    _add_keys(writer)
    for name, value in {"chat_template": TEMPLATE, **keys}.items():
        if value is not None:
            getattr(writer, f"add_{name}")(value)
    random = np.random.default_rng(0)

    def add_matrix(name: str, kind: Any, rows: int, columns: int) -> None:
        blocks = gguf.quantize(random.normal(0, columns**-0.5, (rows, columns)).astype("f"), kind)
        if decoded:
            writer.add_tensor(f"{name}.weight", gguf.dequantize(blocks, kind))
        else:
            writer.add_tensor(f"{name}.weight", blocks, raw_dtype=kind)

    def add_norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", random.normal(1, 0.1, WIDTH).astype("f"))

    add_matrix("output", Type.Q8_0, len(TOKENS), WIDTH)
    add_norm("output_norm")
    add_matrix("token_embd", Type.Q4_0, len(TOKENS), WIDTH)
    for layer in range(LAYERS):
        add_norm(f"blk.{layer}.attn_norm")
        add_norm(f"blk.{layer}.ffn_norm")
        for name, matrix in MATRICES.items():
            add_matrix(f"blk.{layer}.{name}", *matrix)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    first: Path = writer.format_shard_names(path)[0]
    return first
