"""Checks `troupe simulate` against another simulator's results, request by request.

Each folder under CASES holds a scenario.json, a trace.csv and an expected.csv with the columns
request_id, ttft_s and e2e_s. A case with the mixed-pool balancer is compared by its percentiles,
since a real balancer sees an instance's queue a little late.
"""

import argparse
import csv
import itertools
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOLERANCE_S = 1e-4
PERCENTILE_TOLERANCE = 0.05
ROOT = Path(__file__).resolve().parents[2]

Times = dict[tuple[int, str], float]


def read_times(path: Path) -> Times:
    with path.open(newline="") as file:
        return {
            (int(row["request_id"]), column): float(row[column] or math.inf)
            for row in csv.DictReader(file)
            for column in ("ttft_s", "e2e_s")
        }


def percentile(times: Times, column: str, percent: int) -> float:
    ranked = sorted(value for (_, name), value in times.items() if name == column)
    return ranked[(percent * len(ranked) - 1) // 100]


def percentiles_agree(got: Times, expected: Times) -> bool:
    errors = []
    for column, percent in itertools.product(("ttft_s", "e2e_s"), (50, 90, 99)):
        own, other = (percentile(times, column, percent) for times in (got, expected))
        errors.append(own / other - 1)
        print(f"  {column} p{percent}: {own:.4f} against {other:.4f}, {errors[-1]:+.2%}")
    return all(abs(error) <= PERCENTILE_TOLERANCE for error in errors)


def check(troupe: Path, case: Path) -> bool:
    started = time.monotonic()
    with tempfile.NamedTemporaryFile() as out:
        files = [case / "scenario.json", "--trace", case / "trace.csv", "--requests-out", out.name]
        subprocess.run(
            [troupe, "simulate", *map(str, files)], stdout=subprocess.DEVNULL, check=True
        )
        seconds = time.monotonic() - started
        got = read_times(Path(out.name))
    expected = read_times(case / "expected.csv")
    errors = {key: abs(got.get(key, math.inf) - value) for key, value in expected.items()}
    wrong = [key for key, error in errors.items() if error > TOLERANCE_S]
    print(
        f"{case.name}: {len(wrong)} of {len(expected)} times differ; "
        f"largest error {max(errors.values()):.1e} s; ran in {seconds:.1f} s"
    )
    balancer = json.loads((case / "scenario.json").read_text()).get("balancer", {})
    if balancer.get("policy") == "mixed-pool":
        return percentiles_agree(got, expected) and len(got) == len(expected)
    for key in wrong[:3]:
        print(f"  request {key[0]}: {key[1]} is {got.get(key)}, not {expected[key]}")
    return not wrong and len(got) == len(expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, metavar="CASES")
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    arguments = parser.parse_args()
    scenarios = sorted(arguments.cases.glob("*/scenario.json"))
    passed = [check(arguments.troupe.resolve(), scenario.parent) for scenario in scenarios]
    if not passed:
        sys.exit(f"{arguments.cases} holds no case")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
