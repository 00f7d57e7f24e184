"""The highest request rate that eight simulated instances hold, by the test of Patel et al.,
"Splitwise: Efficient Generative LLM Inference Using Phase Splitting", ISCA 2024.

DATA holds SplitwiseSim's perf_model.csv and, in traces/, the Azure LLM inference traces of 2023.
Prints a Markdown table with a row for each combination of the settings.
"""

import argparse
import bisect
import csv
import itertools
import json
import math
import random
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TRACES = ("conv", "code")
MACHINES = 8
SECONDS = 120
LINK_BYTES_PER_S = 200 << 30
PERCENTILES = (50, 90, 99)
# Of a request's time over its time alone on A100s, at those percentiles.
SLOWDOWN_LIMITS = {"ttft": (2, 3, 6), "gap": (1.25, 1.5, 5), "e2e": (1.25, 1.5, 5)}

Table = dict[str, list[float]]


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def bloom_table(data: Path, hardware: str) -> Table:
    groups = defaultdict(list)
    for row in read_rows(data / "perf_model.csv"):
        if (row["model"], row["hardware"], row["tensor_parallel"]) == ("bloom-176b", hardware, "8"):
            groups[float(row["prompt_size"]) * float(row["batch_size"])].append(row)
    tokens = sorted(groups)

    def medians(column: str) -> list[float]:
        return [statistics.median(float(row[column]) for row in groups[each]) for each in tokens]

    return {
        "tokens": tokens,
        "prefill_ms": medians("prompt_time"),
        "decode_ms": medians("token_time"),
    }


def step_seconds(table: Table, column: str, tokens: int) -> float:
    xs, ys = table["tokens"], table[column]
    i = bisect.bisect_left(xs, tokens, 1, len(xs) - 1)
    return (ys[i - 1] + (ys[i] - ys[i - 1]) * (tokens - xs[i - 1]) / (xs[i] - xs[i - 1])) / 1000


def make_scenario(
    table: Table, scheduler: str, balancer: str, budget: int | None, prefill: int | None
) -> str:
    pool = {
        "count": MACHINES,
        "memory_bytes": 8 * 80 << 30,
        "page_tokens": 16 if scheduler == "chunked" else 1,
        "scheduler": scheduler,
        "max_batch_size": 512,
        "max_batch_tokens": budget,
        "max_preemptions": 10**9,  # In SplitwiseSim, the starvation guard next to never fires.
        "step_time": {**table, "mixed_factor": 1.1},
    }
    model = {"name": "bloom-176b", "weight_bytes": 329e9, "kv_bytes_per_token": 4014080}
    scenario = {"model": model, "pools": [pool], "balancer": {"policy": balancer}}
    if prefill is None:
        return json.dumps(scenario)
    counts = {"prefill": prefill, "decode": MACHINES - prefill}
    pools = [{**pool, "role": role, "count": count} for role, count in counts.items()]
    return json.dumps({**scenario, "pools": pools, "link": {"bytes_per_s": LINK_BYTES_PER_S}})


@dataclass
class Trial:
    troupe: Path
    scenario: str
    lengths: list[dict[str, str]]
    alone: Table
    seed: int

    def make_trace(self, rate: int) -> str:
        draw = random.Random(self.seed)
        lines = ["arrival_timestamp,prompt_size,token_size"]
        arrival = 0.0
        while (arrival := arrival + draw.expovariate(rate)) < SECONDS:
            row = draw.choice(self.lengths)
            lines.append(f"{arrival:.6f},{row['ContextTokens']},{row['GeneratedTokens']}")
        return "\n".join(lines)

    def simulate(self, rate: int) -> list[dict[str, str]]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "scenario.json").write_text(self.scenario)
            Path(folder, "trace.csv").write_text(self.make_trace(rate))
            files = ["scenario.json", "--trace", "trace.csv", "--requests-out", "out.csv"]
            command = [str(self.troupe), "simulate", *files]
            subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
            return read_rows(Path(folder, "out.csv"))

    def slowdowns(self, row: dict[str, str]) -> dict[str, float]:
        if row["outcome"] != "served":
            return dict.fromkeys(SLOWDOWN_LIMITS, math.inf)
        first, whole, tokens = float(row["ttft_s"]), float(row["e2e_s"]), int(row["token_size"])
        prefill = step_seconds(self.alone, "prefill_ms", int(row["prompt_size"]))
        decode = step_seconds(self.alone, "decode_ms", int(row["prompt_size"]))
        return {
            "ttft": first / prefill,
            "gap": (whole - first) / tokens / decode,
            "e2e": whole / (prefill + (tokens - 1) * decode),
        }

    def broken_limits(self, rate: int) -> list[str]:
        requests = [self.slowdowns(row) for row in self.simulate(rate)]
        broken = []
        for name, limits in SLOWDOWN_LIMITS.items():
            ranked = sorted(request[name] for request in requests)
            for percentile, limit in zip(PERCENTILES, limits, strict=True):
                if ranked[(percentile * len(ranked) - 1) // 100] > limit:
                    broken.append(f"{name}.p{percentile}")
        return broken


def highest_rate(broken_limits: Callable[[int], list[str]]) -> tuple[int, list[str]]:
    """Also gives the limits that break at one request a second more."""
    held, missed, cause = 0, 0, list[str]()
    while missed != held + 1:
        rate = (held + missed) // 2 if missed else held + 8
        if broken := broken_limits(rate):
            missed, cause = rate, broken
        else:
            held = rate
    return held, cause


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    parser.add_argument("--scheduler", nargs="+", default=["chunked", "splitwise", "orca", "fifo"])
    balancers = ["earliest-finish", "least-tokens", "virtual-time", "round-robin", "mixed-pool"]
    parser.add_argument("--balancer", nargs="+", default=balancers)
    parser.add_argument("--max-batch-tokens", nargs="+", type=int, default=[2048])
    parser.add_argument("--seed", nargs="+", type=int, default=[0], help="gives a rate for each")
    parser.add_argument(
        "--prefill",
        nargs=len(TRACES),
        type=int,
        choices=range(1, MACHINES),
        default=[5, 7],
        help="for mixed-pool: the machines that prefill, on each trace",
    )
    given = parser.parse_args()

    table, alone = (bloom_table(given.data, name) for name in ("h100-80gb", "a100-80gb"))
    traces = [
        read_rows(given.data / f"traces/AzureLLMInferenceTrace_{name}.csv") for name in TRACES
    ]
    print(
        "| Scheduler | Balancer | Tokens a step | Conversation | Next breaks | Code | Next breaks |"
    )
    print("|---" * 7 + "|")
    for scheduler, balancer in itertools.product(given.scheduler, given.balancer):
        for budget in [None] if scheduler in ("orca", "fifo") else given.max_batch_tokens:
            cells = [f"`{scheduler}`", f"`{balancer}`", str(budget or "")]
            for lengths, prefill in zip(traces, given.prefill, strict=True):
                split = prefill if balancer == "mixed-pool" else None
                scenario = make_scenario(table, scheduler, balancer, budget, split)
                trials = [
                    Trial(given.troupe.resolve(), scenario, lengths, alone, seed)
                    for seed in given.seed
                ]
                results = [highest_rate(trial.broken_limits) for trial in trials]
                cells.append(", ".join(str(rate) for rate, _ in results))
                cells.append(" ".join(sorted({name for _, cause in results for name in cause})))
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
