"""Writes tests/data/blocks: random blocks of each type, as the `gguf` package decodes them."""

from pathlib import Path

import gguf
import numpy as np

FOLDER = Path(__file__).resolve().parents[1] / "data/blocks"
TYPES = "BF16 F16 F32 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS IQ3_S MXFP4"


def make_blocks(kind: gguf.GGMLQuantizationType) -> np.ndarray:
    random = np.random.default_rng(int(kind))
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = 8 if kind.name == "IQ3_S" else 1024 // weights
    blocks = random.integers(0, 256, (4 * count, size), dtype=np.uint8)
    if kind.name == "IQ3_S":  # Each entry of the codebook comes once.
        blocks[:count, 2:66] = np.arange(512).reshape(count, 64) % 256
        blocks[:count, 66:74] = np.repeat([0, 255], 32).reshape(count, 8)
    if kind.name == "MXFP4":  # These two factors are not normal floats.
        blocks[:2, 0] = [0, 1]
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)
    if kind.name == "IQ3_S" and not finite[:count].all():
        raise ValueError("this seed leaves some of the codebook out")
    kept: np.ndarray = blocks[finite][:count]
    return kept


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name in TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        blocks = make_blocks(kind)
        values = gguf.dequantize(blocks, kind).astype("<f4")
        (FOLDER / f"{name}.bin").write_bytes(blocks.tobytes() + values.tobytes())


if __name__ == "__main__":
    main()
