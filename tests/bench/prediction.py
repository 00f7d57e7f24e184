"""Compares what `troupe simulate` predicts from `troupe profile` with `troupe bench`'s measurement.

Both get the same trace, at a light and a heavy load. A machine's speed drifts, so each prediction
uses the mean of the profiles taken just before and just after its load. Needs a quiet machine and
tests/requirements.txt; TROUPE_BINARY picks the program. Exits with 1 if a figure misses the target.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.nodes import BINARY, Node  # noqa: E402

#: The arrival rate, as a share of what full steps could serve.
LOADS = {"light": 0.15, "heavy": 0.7}
PROMPT_TOKENS = (16, 112)
REPLY_TOKENS = (8, 40)
TARGET = 0.15


def troupe(*arguments: object) -> Any:
    ended = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, text=True)
    if ended.returncode != 0:
        sys.exit(ended.stderr or ended.stdout)
    return json.loads(ended.stdout)


def step_time(profile: Any) -> Any:
    return profile["pools"][0]["step_time"]


def mean_profile(before: Any, after: Any) -> Any:
    def mean(first: Any, second: Any) -> Any:
        return list(map(mean, first, second)) if isinstance(first, list) else (first + second) / 2

    times = {key: mean(value, step_time(after)[key]) for key, value in step_time(before).items()}
    return {**before, "pools": [{**before["pools"][0], "step_time": times}]}


def peak_rate(profile: Any) -> float:
    """Requests a second, if every step were full."""
    times = step_time(profile)
    request_ms = (
        statistics.mean(PROMPT_TOKENS) * times["prefill_ms"][-1]
        + statistics.mean(REPLY_TOKENS) * times["decode_ms"][-1]
    ) / times["tokens"][-1]
    return float(1000 / request_ms)


def make_trace(rate: float, seconds: float, draws: random.Random) -> str:
    rows = ["arrival_timestamp,prompt_size,token_size"]
    arrival = 0.0
    while arrival < seconds:
        rows.append(f"{arrival:.6f},{draws.randint(*PROMPT_TOKENS)},{draws.randint(*REPLY_TOKENS)}")
        arrival += draws.expovariate(rate)
    return "\n".join(rows) + "\n"


def report(predicted: Any, measured: Any) -> bool:
    """Returns whether every figure is on target."""
    errors = []
    print(f"  {'milliseconds':<20}{'predicted':>10}{'measured':>10}{'error':>8}")
    for name, key in [("first token", "ttft_s"), ("whole request", "e2e_s")]:
        for percentile in ["p50", "p90"]:
            guess, truth = predicted[key][percentile], measured[key][percentile]
            errors.append(guess / truth - 1)
            print(
                f"  {name + ' ' + percentile:<20}{guess * 1000:>10.1f}{truth * 1000:>10.1f}"
                f"{errors[-1]:>+8.1%}{'  missed' if abs(errors[-1]) > TARGET else ''}"
            )
    return all(abs(error) <= TARGET for error in errors)


def describe_drift(before: Any, after: Any) -> str:
    first, second = step_time(before), step_time(after)
    return (
        f"  before and after: one decode {first['decode_ms'][0]} and {second['decode_ms'][0]} ms, "
        f"a full step {first['prefill_ms'][-1]} and {second['prefill_ms'][-1]} ms"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, help="for the CPU; by default, all")
    parser.add_argument("--seconds", type=float, default=25, help="of arrivals at each load")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the traces, profiles and reports")
    options = parser.parse_args()
    model = [options.model, "--device", options.device]
    if options.threads:
        model += ["--threads", options.threads]
    draws = random.Random(options.seed)
    on_target = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        before = troupe("profile", *model)
        for name, share in LOADS.items():
            trace, scenario = folder / f"{name}.csv", folder / f"{name}.json"
            rate = share * peak_rate(before)
            trace.write_text(make_trace(rate, options.seconds, draws))
            with redirect_stdout(sys.stderr), Node(*model) as node:  # It prints its log.
                node.wait_until_ready()
                measured = troupe("bench", "--url", node.url, "--trace", trace, "--json")
            after = troupe("profile", *model)
            scenario.write_text(json.dumps(mean_profile(before, after)))
            (folder / f"{name}-measured.json").write_text(json.dumps(measured))
            predicted = troupe("simulate", scenario, "--trace", trace, "--json")
            print(
                f"{name}: {measured['requests']} requests at {rate:.2f} a second, "
                f"predicted to keep the device {predicted['utilisation']:.0%} busy"
            )
            on_target &= report(predicted, measured)
            print(describe_drift(before, after), flush=True)
            before = after
    return 0 if on_target else 1


if __name__ == "__main__":
    sys.exit(main())
