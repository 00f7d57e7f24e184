"""Compares what `troupe simulate` predicts from `troupe profile` with `troupe bench`'s measurement.

Both get the same trace, at a light and a heavy load. A machine's speed drifts, so each prediction
uses the mean of the profiles taken just before and just after its load. Each run has traces of its
own, and a figure's error is its median over the runs. Needs a quiet machine and
tests/requirements.txt; TROUPE_BINARY picks the program. Exits with 1 if the errors miss the target.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.clusters import Cluster  # noqa: E402
from support.machines import Switch  # noqa: E402
from support.nodes import BINARY, Node  # noqa: E402

#: The arrival rate, as a share of what full steps could serve.
LOADS = {"light": 0.15, "heavy": 0.7}
PROMPT_TOKENS = (16, 112)
REPLY_TOKENS = (8, 40)
LATENCIES = {"ttft_s": "first token", "e2e_s": "whole request"}
PERCENTILES = ["p50", "p90"]
#: The figures' median absolute error and their worst must be below these.
MEDIAN_TARGET = 0.10
WORST_TARGET = 0.20
#: What TCP carries in a full Ethernet frame, and what a cable lets through at once.
PAYLOAD_SHARE = 1448 / 1514
BURST_BYTES = 2 * 1514


def troupe(*arguments: object, inside: Sequence[str] = ()) -> Any:
    ended = subprocess.run([*inside, BINARY, *map(str, arguments)], capture_output=True, text=True)
    if ended.returncode != 0:
        sys.exit(ended.stderr or ended.stdout)
    return json.loads(ended.stdout)


@dataclass
class OneNode:
    """The whole model on one node."""

    model: list[str]

    def scenario(self, profile: Any) -> Any:
        return profile

    def measure(self, trace: Path) -> Any:
        with Node(*self.model) as node:
            node.wait_until_ready()
            return troupe("bench", "--url", node.url, "--trace", trace, "--json")


@dataclass
class SplitModel:
    """Half of the layers on each of two nodes, behind a front door. Each of the three has a network
    namespace and a limited cable to one switch."""

    model: list[str]
    layers: int
    megabits: float
    delay_ms: float

    def spans(self) -> dict[str, str]:
        return {"first": f"0:{self.layers // 2}", "last": f"{self.layers // 2}:{self.layers}"}

    def scenario(self, profile: Any) -> Any:
        (pool,) = profile["pools"]
        pools = [{**pool, "name": name, "layers": span} for name, span in self.spans().items()]
        link = {
            "delay": f"{self.delay_ms}ms",
            "bytes_per_s": self.megabits * 1e6 / 8 * PAYLOAD_SHARE,
        }
        return {**profile, "pools": pools, "link": link}

    def measure(self, trace: Path) -> Any:
        with (
            tempfile.TemporaryDirectory() as folder,
            Switch() as switch,
            Cluster(Path(folder)) as cluster,
        ):
            # A packet passes two cables.
            front, *machines = everyone = [switch.add_machine(self.delay_ms / 2000) for _ in "abc"]
            for machine in everyone:
                switch.limit(machine, self.megabits, burst_bytes=BURST_BYTES)
            door = cluster.start("door", "--cluster", "0.0.0.0", *cluster.key, machine=front)
            for (name, span), machine in zip(self.spans().items(), machines, strict=True):
                flags = ["--layers", span, "--join", front.address, *cluster.key]
                cluster.start(name, *self.model, *flags, machine=machine)
            door.wait_for_workers(*self.spans())
            flags = ["--url", door.url, "--trace", trace, "--json"]
            return troupe("bench", *flags, inside=front.launcher)


def mean(first: Any, second: Any) -> Any:
    """Of two numbers, or of each number in two lists or objects of one shape."""
    if isinstance(first, dict):
        return {key: mean(value, second[key]) for key, value in first.items()}
    return list(map(mean, first, second)) if isinstance(first, list) else (first + second) / 2


def mean_profile(before: Any, after: Any) -> Any:
    (first,), (second,) = before["pools"], after["pools"]
    times = {key: mean(first[key], second[key]) for key in ["step_time", "overhead"]}
    return {**before, "pools": [{**first, **times}]}


def peak_rate(scenario: Any) -> float:
    """Requests a second, if every step of every node were full."""
    times = scenario["pools"][0]["step_time"]
    request_ms = (
        statistics.mean(PROMPT_TOKENS) * times["prefill_ms"][-1]
        + statistics.mean(REPLY_TOKENS) * times["decode_ms"][-1]
    ) / times["tokens"][-1]
    return float(len(scenario["pools"]) * 1000 / request_ms)


def make_trace(rate: float, seconds: float, draws: random.Random) -> str:
    rows = ["arrival_timestamp,prompt_size,token_size"]
    arrival = 0.0
    while arrival < seconds:
        rows.append(f"{arrival:.6f},{draws.randint(*PROMPT_TOKENS)},{draws.randint(*REPLY_TOKENS)}")
        arrival += draws.expovariate(rate)
    return "\n".join(rows) + "\n"


def others_cpu_seconds() -> float:
    """The time for which other programs, or a hypervisor's other guests, have had the cores."""
    user, nice, system, _, _, _, _, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + stolen) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


@contextmanager
def noting_others(result: dict[str, Any]) -> Iterator[None]:
    start, before = time.monotonic(), others_cpu_seconds()
    yield
    result["others_cores"] = max(others_cpu_seconds() - before, 0) / (time.monotonic() - start)


def describe(name: str, result: Any) -> str:
    before, after = (profile["pools"][0]["step_time"] for profile in result["profiles"])
    return (
        f"{name}: {result['measured']['requests']} requests at {result['rate']:.2f} a second, "
        f"predicted to keep the devices {result['predicted']['utilisation']:.0%} busy\n"
        f"  before and after: one decode {before['decode_ms'][0]} and {after['decode_ms'][0]} ms, "
        f"a full step {before['prefill_ms'][-1]} and {after['prefill_ms'][-1]} ms; "
        f"other programs took {result['others_cores']:.2f} cores"
    )


class Runner:
    """Runs loads one after another, with a profile between each two."""

    def __init__(self, system: OneNode | SplitModel, profile: Any, seconds: float) -> None:
        self._system = system
        self._profile = profile
        self._seconds = seconds

    def run(self, share: float, draws: random.Random, trace: Path) -> dict[str, Any]:
        before = self._profile
        result: dict[str, Any] = {"rate": share * peak_rate(self._system.scenario(before))}
        trace.write_text(make_trace(result["rate"], self._seconds, draws))
        with noting_others(result):
            with trace.with_suffix(".log").open("w") as log, redirect_stdout(log):
                result["measured"] = self._system.measure(trace)
            self._profile = troupe("profile", *self._system.model)
        result["profiles"] = [before, self._profile]
        scenario = trace.with_suffix(".json")
        scenario.write_text(json.dumps(self._system.scenario(mean_profile(before, self._profile))))
        result["predicted"] = troupe("simulate", scenario, "--trace", trace, "--json")
        return result


def shortfalls(errors: Sequence[float]) -> list[str]:
    """The parts of the target that the figures' errors miss."""
    sizes = [abs(error) for error in errors]
    conditions = {
        f"a median below {MEDIAN_TARGET:.0%}": statistics.median(sizes) < MEDIAN_TARGET,
        f"a worst below {WORST_TARGET:.0%}": max(sizes) < WORST_TARGET,
        "errors on both sides": min(errors) < 0 < max(errors),
    }
    return [condition for condition, met in conditions.items() if not met]


def report(runs: Sequence[Any]) -> bool:
    """Prints the medians of the runs, and returns whether they are on target."""
    errors = []
    print(f"\n{'milliseconds':<26}{'predicted':>10}{'measured':>10}{'error':>8}  in each run")
    for load in LOADS:
        for key, latency in LATENCIES.items():
            for percentile in PERCENTILES:
                guesses, truths = (
                    [1000 * run[load][side][key][percentile] for run in runs]
                    for side in ["predicted", "measured"]
                )
                each = [guess / truth - 1 for guess, truth in zip(guesses, truths, strict=True)]
                errors.append(statistics.median(each))
                print(
                    f"{f'{load}, {latency} {percentile}':<26}{statistics.median(guesses):>10.1f}"
                    f"{statistics.median(truths):>10.1f}{errors[-1]:>+8.1%} ",
                    *(f"{error:+.0%}" for error in each),
                )
    sizes, missed = [abs(error) for error in errors], shortfalls(errors)
    print(
        f"\nOver {len(runs)} runs, the median absolute error is {statistics.median(sizes):.1%} and "
        f"the worst {max(sizes):.1%}.",
        f"Missed: {', '.join(missed)}." if missed else "On target.",
    )
    return not missed


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, help="for the CPU; all, or half with --split")
    parser.add_argument("--seconds", type=float, default=25, help="of arrivals at each load")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1, help="of the first run")
    parser.add_argument("--keep", type=Path, help="a folder for the runs; those in it are reused")
    parser.add_argument("--split", action="store_true", help="use two nodes and a limited link")
    parser.add_argument("--megabits", type=float, default=30, help="a second, on that link")
    parser.add_argument("--delay-ms", type=float, default=2, help="one way, on that link")
    return parser.parse_args()


def main() -> int:
    options = read_options()
    model = [options.model, "--device", options.device]
    half = max(len(os.sched_getaffinity(0)) // 2, 1)
    if threads := options.threads or (half if options.split else None):
        model += ["--threads", str(threads)]
    profile = troupe("profile", *model)
    system: OneNode | SplitModel = OneNode(model)
    if options.split:
        system = SplitModel(model, profile["model"]["layers"], options.megabits, options.delay_ms)
    runner = Runner(system, profile, options.seconds)
    settings = {**asdict(system), "seconds": options.seconds}
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(options.seed, options.seed + options.runs):
            folder = (options.keep or Path(scratch)) / f"seed-{seed}"
            folder.mkdir(parents=True, exist_ok=True)
            kept = folder / "run.json"
            if not kept.exists():
                draws = random.Random(seed)
                run = {"settings": settings}
                for load, share in LOADS.items():
                    run[load] = runner.run(share, draws, folder / f"{load}.csv")
                kept.write_text(json.dumps(run))
            runs.append(json.loads(kept.read_text()))
            if runs[-1]["settings"] != settings:
                sys.exit(f"{kept} is of other settings: {runs[-1]['settings']}")
            for load in LOADS:
                print(describe(f"seed {seed}, {load}", runs[-1][load]), flush=True)
    return 0 if report(runs) else 1


if __name__ == "__main__":
    sys.exit(main())
