"""Measures the peak memory of a node that holds each third of SmolLM2, after it has served.

Needs tests/requirements.txt; TROUPE_BINARY picks the program.
"""

import re
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.clusters import Cluster

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
THIRDS = ["0:10", "10:20", "20:30"]
# From the model's config.json, at two bytes a weight.
LAYER_BYTES = 2 * 576 * (2 * 576 + 2 * 192 + 3 * 1536 + 2)
EMBEDDING_BYTES = 2 * 576 * 49152
KV_BYTES = 32 << 20


def main() -> None:
    flags = [MODEL, "--alias", "m", "--device", "cpu", "--threads", 1, "--kv-memory", "32MiB"]
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        nodes = [cluster.start(layers, *flags, "--layers", layers) for layers in THIRDS]
        for turn, node in enumerate(nodes):
            node.wait_for_workers(*THIRDS)
            # Together these fill the KV pools.
            prompts = [[1000 + 10 * turn + each] * 180 for each in range(8)]
            node.complete(model="m", prompt=prompts, max_tokens=8)
        for node in nodes:
            status = Path(f"/proc/{node.process.pid}/status").read_text()
            peak = 1024 * int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0])
            weights = 10 * LAYER_BYTES + (0 if node.name == "10:20" else EMBEDDING_BYTES)
            rest = peak - weights - KV_BYTES
            print(
                f"layers {node.name}: a peak of {peak / 1e6:.0f} MB, of which {weights / 1e6:.0f} "
                f"are weights, {KV_BYTES / 1e6:.0f} KV and {rest / 1e6:.0f} the rest",
                file=sys.stderr,
            )


if __name__ == "__main__":
    main()
