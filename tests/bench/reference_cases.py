"""Checks `troupe simulate` against another simulator's results, request by request.

Each folder under CASES holds a scenario.json, a trace.csv and an expected.csv with the columns
request_id, ttft_s and e2e_s.
"""

import argparse
import csv
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOLERANCE_S = 1e-4
ROOT = Path(__file__).resolve().parents[2]


def read_times(path: Path) -> dict[tuple[int, str], float]:
    with path.open(newline="") as file:
        return {
            (int(row["request_id"]), column): float(row[column] or math.inf)
            for row in csv.DictReader(file)
            for column in ("ttft_s", "e2e_s")
        }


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
    for key in wrong[:3]:
        print(f"  request {key[0]}: {key[1]} is {got.get(key)}, not {expected[key]}")
    return not wrong and len(got) == len(expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, metavar="CASES")
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    arguments = parser.parse_args()
    passed = []
    for scenario in sorted(arguments.cases.glob("*/scenario.json")):
        if json.loads(scenario.read_text()).get("balancer", {}).get("policy") == "mixed-pool":
            print(f"{scenario.parent.name}: skipped, since Troupe has no mixed-pool policy")
        else:
            passed.append(check(arguments.troupe.resolve(), scenario.parent))
    if not passed:
        sys.exit(f"{arguments.cases} holds no case")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
