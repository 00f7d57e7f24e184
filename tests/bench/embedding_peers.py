"""The speed peers of embeddings.py: a BentoML service, and ONNX Runtime with no server."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.optimizer import optimize_model
from tokenizers import Tokenizer

ONNX_EXPORT = "Xenova/all-MiniLM-L6-v2"

# Each of BentoML's workers runs this. sentence-transformers sorts a batch by length and cuts it
# into smaller ones, which saves padding.
BENTO_SERVICE = """
import bentoml
import numpy

@bentoml.service(
    workers={workers},
    traffic={{"timeout": 120}},
    logging={{"access": {{"enabled": False}}}},
    metrics={{"enabled": False}},
)
class Embedder:
    def __init__(self):
        import torch
        from sentence_transformers import SentenceTransformer

        torch.set_num_threads({threads})
        self.model = SentenceTransformer({model!r}, device="cpu")

    @bentoml.api(batchable=True, max_batch_size=64, max_latency_ms=60000)
    def embed(self, sentences: list[str]) -> numpy.ndarray:
        return self.model.encode(sentences, batch_size={inner_batch}, show_progress_bar=False)
"""


class OnnxPeer:
    """Runs batches that are already tokenised and padded, and pools them."""

    def __init__(self, threads: int, scratch: Path) -> None:
        fused = os.fspath(scratch / "fused.onnx")
        exported = hf_hub_download(ONNX_EXPORT, "onnx/model.onnx")
        optimize_model(exported, "bert", num_heads=12, hidden_size=384).save_model_to_file(fused)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.sessions = {
            name: onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
            for name, file in {"exported": exported, "fused": fused}.items()
        }

    @staticmethod
    def batches(tokenizer: Tokenizer, sentences: Sequence[str], size: int) -> list[Any]:
        made = []
        for first in range(0, len(sentences), size):
            rows = [each.ids for each in tokenizer.encode_batch(sentences[first : first + size])]
            ids = numpy.zeros((len(rows), max(map(len, rows))), numpy.int64)
            for index, row in enumerate(rows):
                ids[index, : len(row)] = row
            mask = (ids != 0).astype(numpy.int64)
            made.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        return made

    def embed(self, graph: str, batch: Any) -> Any:
        states = self.sessions[graph].run(None, batch)[0]
        sums = (batch["attention_mask"][:, None, :].astype(numpy.float32) @ states)[:, 0]
        return sums / numpy.linalg.norm(sums, axis=1, keepdims=True)

    def rate(self, graph: str, batches: Sequence[Any]) -> float:
        start = time.perf_counter()
        count = sum(len(self.embed(graph, batch)) for batch in batches)
        return count / (time.perf_counter() - start)
