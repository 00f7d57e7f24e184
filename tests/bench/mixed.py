"""The mixed workload: the highest rate of Poisson arrivals at which a server stays responsive."""

import csv
import random
import tempfile
from pathlib import Path
from typing import Any

from servers import Server

LENGTH_DIVISOR = 8
SLOWDOWN_ALLOWED = 5
#: Requests a second. Bisection tries three of them.
RATES = [0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0]
FIGURES = ("ttft_s", "token_gap_s")


def read_lengths(trace: Path, count: int) -> list[tuple[int, int]]:
    """From Azure's CSV."""
    with trace.open() as file:
        rows = random.Random(1).sample(list(csv.DictReader(file)), count)
    return [
        (
            max(int(row["ContextTokens"]) // LENGTH_DIVISOR, 1),
            max(int(row["GeneratedTokens"]) // LENGTH_DIVISOR, 1),
        )
        for row in rows
    ]


def replay(server: Server, lengths: list[tuple[int, int]], rate: float) -> Any:
    arrivals, now = random.Random(2), 0.0
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as trace:
        print("arrival_timestamp,prompt_size,token_size", file=trace)
        for prompt, reply in lengths:
            print(f"{now:.3f},{prompt},{reply}", file=trace, flush=True)
            now += arrivals.expovariate(rate)
        return server.bench(f"--trace={trace.name}")


def alone(server: Server, lengths: list[tuple[int, int]]) -> list[float]:
    """The p99 of each figure, one request at a time. The longest prompts set both."""
    reports = [replay(server, [request], 1) for request in sorted(lengths)[-3:]]
    return [max(report[name]["p99"] for report in reports if report[name]) for name in FIGURES]


def highest_rate(
    name: str, server: Server, lengths: list[tuple[int, int]], limits: list[float]
) -> str:
    passed, failed = -1, len(RATES)
    while failed - passed > 1:
        middle = (passed + failed) // 2
        report = replay(server, lengths, RATES[middle])
        found = [float("inf") if report["failed"] else report[name]["p99"] for name in FIGURES]
        print(
            f"{name} at {RATES[middle]}/s: first token {found[0]:.2f} s, gap {found[1]:.3f} s",
            flush=True,
        )
        if all(value <= limit for value, limit in zip(found, limits, strict=True)):
            passed = middle
        else:
            failed = middle
    if passed < 0:
        return f"under {RATES[0]}"
    return f"{RATES[passed]}{' or more' if failed == len(RATES) else ''}"


def compare(servers: dict[str, Server], trace: Path, requests: int) -> str:
    lengths = read_lengths(trace, requests)
    unloaded = {name: alone(server, lengths) for name, server in servers.items()}
    limits = [SLOWDOWN_ALLOWED * min(values) for values in zip(*unloaded.values(), strict=True)]
    lines = [
        f"| {requests} requests; p99 limits {limits[0]:.2f} s and {limits[1] * 1000:.0f} ms"
        " | requests/s | first token alone | gap alone |",
        "|---|---|---|---|",
    ]
    for name, server in servers.items():
        first, gap = unloaded[name]
        # More requests cannot bring a server within limits that it misses with one.
        within = first <= limits[0] and gap <= limits[1]
        rate = highest_rate(name, server, lengths, limits) if within else "none"
        lines.append(f"| {name} | {rate} | {first:.2f} s | {gap * 1000:.0f} ms |")
    return "\n".join(lines)
