"""Sends a long prompt into a model that is split across a slow link, beside a running stream.

The model has the shape of an 8B one, on simulated devices, and its activations their real size. The
two machines are network namespaces. Needs tests/requirements.txt; TROUPE_BINARY picks the program.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.clusters import BYTE_MODEL, ENDLESS, SHORT, Cluster, Member, Stream  # noqa: E402
from support.machines import Switch  # noqa: E402
from support.nodes import Reply  # noqa: E402

SHAPE = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32}
#: The whole model's step, of which each node takes half.
STEP_MS = [20, 32, 420]
DEVICE = {
    "max_batch_size": 64,
    "max_batch_tokens": 2048,
    "step_time": {"tokens": [1, 64, 2048], "prefill_ms": STEP_MS, "decode_ms": STEP_MS},
}


def peak_megabytes(node: Member) -> float:
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def timed_completion(door: Member, tokens: int) -> tuple[int, float]:
    began = time.monotonic()
    prompt = random.choices(range(256), k=tokens)
    connection = door.send("/v1/completions", {**SHORT, "prompt": prompt})
    connection.sock.settimeout(None)
    return Reply.read(connection).status, time.monotonic() - began


def next_gap(stream: Stream) -> float:
    began = time.monotonic()
    stream.read(1)
    return time.monotonic() - began


def measure(sender: Member, door: Member, tokens: int) -> list[str]:
    with Stream(door, ENDLESS) as stream, ThreadPoolExecutor(64) as pool:
        alone = [next_gap(stream) for _ in range(50)]
        memory = peak_megabytes(sender)
        long = pool.submit(timed_completion, door, tokens)
        gaps: list[float] = []
        asked = []
        while not long.done():
            asked.append(pool.submit(timed_completion, door, 5))
            until = time.monotonic() + 0.5
            while time.monotonic() < until:
                gaps.append(next_gap(stream))
        statuses, times = zip(*(each.result() for each in asked), strict=True)
    link = next(each for each in door.status()["links"] if each["from"] == sender.name)
    return [
        "the long prompt: status {} after {:.1f} s".format(*long.result()),
        f"gaps in the stream: median {statistics.median(alone):.3f} s before it; "
        f"median {statistics.median(gaps):.3f} s and longest {max(gaps):.3f} s beside it",
        f"short requests: {len(times) - statuses.count(200)} of {len(times)} refused, "
        f"the slowest took {max(times):.2f} s",
        f"the sender's peak memory grew by {peak_megabytes(sender) - memory:.0f} MB",
        f"the link in /status: {link}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabits", type=float, default=30, help="0 for no limit")
    parser.add_argument("--round-trip-ms", type=float, default=10)
    parser.add_argument("--buffer-s", type=float, default=2, help="what the link's queue holds")
    parser.add_argument("--tokens", type=int, default=8000)
    options = parser.parse_args()
    with (
        redirect_stdout(sys.stderr),  # The nodes print their logs.
        tempfile.TemporaryDirectory() as scratch,
        Switch() as switch,
        Cluster(Path(scratch)) as cluster,
    ):
        Path(scratch, "config.json").write_text(json.dumps(BYTE_MODEL | SHAPE))
        Path(scratch, "device.json").write_text(json.dumps(DEVICE))
        model = [scratch, "--alias", "m", "--device", f"simulated:{scratch}/device.json"]
        for name, layers, delay_s in ("a", "0:16", 0), ("b", "16:32", options.round_trip_ms / 2e3):
            machine = switch.add_machine(delay_s)
            if options.megabits:
                switch.limit(machine, options.megabits, options.buffer_s)
            flags = ["--layers", layers, "--join", "10.0.0.1", *cluster.key]
            cluster.start(name, *model, *flags, machine=machine)
        lines = measure(cluster["a"], cluster["b"].wait_for_workers("a", "b"), options.tokens)
    print("\n".join(lines))


if __name__ == "__main__":
    main()
