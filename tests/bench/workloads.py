"""The standard workloads, and the speed that a machine's ceilings allow on each."""

from dataclasses import dataclass
from typing import Any

BYTES_PER_VALUE = 2


@dataclass(frozen=True)
class Workload:
    name: str
    streams: int
    input_tokens: int
    output_tokens: int
    #: The field of `troupe bench --json` that holds its figure.
    figure: str

    @property
    def is_prefill(self) -> bool:
        return self.output_tokens == 1


WORKLOADS = [
    Workload("single", 1, 128, 128, "decode_tokens_per_s"),
    Workload("batched", 16, 128, 128, "batched_tokens_per_s"),
    Workload("prefill", 1, 1024, 1, "prefill_tokens_per_s"),
]


class Shape:
    """The sizes of a decoder, from its config.json."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.layers: int = config["num_hidden_layers"]
        self.hidden: int = config["hidden_size"]
        self.feed_forward: int = config["intermediate_size"]
        self.vocabulary: int = config["vocab_size"]
        self.heads: int = config["num_attention_heads"]
        self.kv_heads: int = config.get("num_key_value_heads") or self.heads
        self.head_size: int = config.get("head_dim") or self.hidden // self.heads

        attention = 2 * (self.heads + self.kv_heads) * self.head_size
        self.layer_weights: int = self.layers * self.hidden * (attention + 3 * self.feed_forward)
        self.output_weights: int = self.hidden * self.vocabulary
        #: What one step reads, however many tokens it holds.
        self.weight_bytes: int = BYTES_PER_VALUE * (self.layer_weights + self.output_weights)

    def ceiling(self, workload: Workload, bytes_per_s: float, operations_per_s: float) -> float:
        """Tokens a second, if a step took only its reads or its arithmetic, whichever is slower."""
        if workload.is_prefill:
            tokens, context = workload.input_tokens, workload.input_tokens / 2
        else:
            tokens, context = workload.streams, workload.input_tokens + workload.output_tokens / 2
        attention = 4 * self.layers * self.heads * self.head_size * context
        operations = tokens * (2 * self.layer_weights + attention)
        operations += workload.streams * 2 * self.output_weights
        kv_values = workload.streams * context * 2 * self.layers * self.kv_heads * self.head_size
        bytes_read = self.weight_bytes + BYTES_PER_VALUE * kv_values
        return tokens / max(bytes_read / bytes_per_s, operations / operations_per_s)
