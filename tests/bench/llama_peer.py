"""llama.cpp as a speed peer: the same weights in bf16, through its batch API, without HTTP."""

import dataclasses
import json
import platform
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
from numpy.typing import NDArray
from workloads import Shape, Workload


def read_bf16_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.uint16]]]:
    """NumPy has no bf16, so the values stay as their bits."""
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{path}: {name} is {entry['dtype']}, and the comparison is made in bf16")
        begin, end = entry["data_offsets"]
        yield name, data[start + begin : start + end].view(np.uint16).reshape(entry["shape"])


def write_gguf(config: dict[str, Any], weight_files: list[Path], path: Path) -> None:
    """Leaves out the tokenizer, since prompts are token ids."""
    if config["model_type"] != "llama":
        sys.exit(f"only Llama models are converted for llama.cpp, not {config['model_type']}")
    shape = Shape(config)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(shape.layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_rope_dimension_count(shape.head_size)
    writer.add_rope_freq_base(config.get("rope_theta", 10000.0))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    for file in weight_files:
        for name, bits in read_bf16_tensors(file):
            gguf_name = names.get_name(name, try_suffixes=[".weight"])
            if gguf_name is None:
                sys.exit(f"{file}: llama.cpp has no place for {name}")
            if bits.ndim == 1:
                writer.add_tensor(gguf_name, (bits.astype(np.uint32) << 16).view(np.float32))
                continue
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                # llama.cpp rotates neighbouring values, where the checkpoint pairs a head's halves.
                halves = bits.reshape(-1, 2, shape.head_size // 2, shape.hidden)
                bits = halves.swapaxes(1, 2).reshape(bits.shape)
            writer.add_tensor(gguf_name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@dataclasses.dataclass(frozen=True)
class Settings:
    flash_attention: bool
    unified_kv: bool = False
    micro_batch: int = 512


class Runner:
    """One llama.cpp context that runs one workload, again and again."""

    def __init__(self, peer: "Peer", workload: Workload, settings: Settings) -> None:
        self.settings = settings
        self._workload = workload
        self._vocabulary = peer.vocabulary
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_seq_max = workload.streams
        parameters.n_ctx = workload.streams * (workload.input_tokens + workload.output_tokens)
        parameters.n_batch = workload.streams * workload.input_tokens
        parameters.n_ubatch = settings.micro_batch
        parameters.n_threads = parameters.n_threads_batch = peer.threads
        parameters.flash_attn_type = int(settings.flash_attention)
        parameters.kv_unified = settings.unified_kv
        self._context = llama_cpp.llama_init_from_model(peer.model, parameters)
        if not self._context:
            sys.exit(f"llama.cpp refused {settings}")
        self._batch = llama_cpp.llama_batch_init(parameters.n_batch, 0, 1)
        self._first_tokens: list[int] = []

    def close(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._context)

    def step(self, tokens: list[list[int]], position: int) -> list[int]:
        """Replaces each stream's tokens from `position` on, and returns each one's next token."""
        memory = llama_cpp.llama_get_memory(self._context)
        llama_cpp.llama_memory_seq_rm(memory, -1, position, -1)
        batch, row, last_rows = self._batch, 0, []
        for stream, stream_tokens in enumerate(tokens):
            for offset, token in enumerate(stream_tokens):
                batch.token[row], batch.pos[row] = token, position + offset
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, stream
                batch.logits[row] = offset == len(stream_tokens) - 1
                row += 1
            last_rows.append(row - 1)
        batch.n_tokens = row
        if status := llama_cpp.llama_decode(self._context, batch):
            sys.exit(f"llama_decode failed with status {status}")
        logits = (llama_cpp.llama_get_logits_ith(self._context, row) for row in last_rows)
        return [int(np.ctypeslib.as_array(row, (self._vocabulary,)).argmax()) for row in logits]

    def measure(self, steps_max: int = sys.maxsize) -> float:
        """Tokens a second. Prompts are read once for a decode workload, whose figure omits them."""
        workload = self._workload
        if workload.is_prefill or not self._first_tokens:
            size = (workload.streams, workload.input_tokens)
            prompts = np.random.default_rng().integers(32, 256, size).tolist()
            start = time.perf_counter()
            self._first_tokens = self.step(prompts, 0)
            if workload.is_prefill:
                return workload.input_tokens / (time.perf_counter() - start)
        steps = min(workload.output_tokens - 1, steps_max)
        tokens = self._first_tokens
        start = time.perf_counter()
        for done in range(steps):
            tokens = self.step([[token] for token in tokens], workload.input_tokens + done)
        return workload.streams * steps / (time.perf_counter() - start)


class Peer:
    def __init__(self, path: Path, vocabulary: int, threads: int) -> None:
        self.vocabulary = vocabulary
        self.threads = threads
        llama_cpp._logger.set_verbose(False)
        llama_cpp.llama_backend_init()
        self.system_info: str = llama_cpp.llama_print_system_info().decode()
        self.version: str = llama_cpp.__version__
        if platform.machine() == "x86_64" and "AVX2 = 1" not in self.system_info:
            sys.exit(f"this llama.cpp has no AVX2, so it is no fair peer: {self.system_info}")
        parameters = llama_cpp.llama_model_default_params()
        parameters.n_gpu_layers = 0
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), parameters)
        if not self.model:
            sys.exit(f"llama.cpp cannot load {path}")

    def fastest_runner(self, workload: Workload) -> Runner:
        """Tries the settings that matter to the workload in turn, on short runs."""
        candidates = [
            Settings(flash_attention, unified_kv, micro_batch)
            for flash_attention in (False, True)
            for unified_kv in ((False, True) if workload.streams > 1 else (False,))
            for micro_batch in ((128, 512) if workload.is_prefill else (512,))
        ]
        speeds: dict[Runner, list[float]] = {Runner(self, workload, c): [] for c in candidates}
        for _ in range(3):
            for runner, samples in speeds.items():
                samples.append(runner.measure(steps_max=16))
        best = max(speeds, key=lambda runner: statistics.median(speeds[runner]))
        for runner, samples in speeds.items():
            chosen = ", chosen" if runner is best else ""
            print(f"{workload.name}: {runner.settings}: {statistics.median(samples):.1f}{chosen}")
            if runner is not best:
                runner.close()
        return best
