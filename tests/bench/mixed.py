"""The mixed workload: the highest rate of Poisson arrivals at which a server stays responsive."""

import csv
import itertools
import random
from pathlib import Path
from typing import Protocol

from workloads import Arrival

LENGTH_DIVISOR = 8
SLOWDOWN_ALLOWED = 5
#: Requests a second. Bisection tries three of them.
RATES = [1.0, 1.4, 2.0, 2.8, 4.0, 5.6, 8.0]


class Server(Protocol):
    def replay(self, arrivals: list[Arrival]) -> tuple[float, float]: ...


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


def at_rate(lengths: list[tuple[int, int]], rate: float) -> list[Arrival]:
    """The same pattern at every rate, scaled so that its mean rate is exactly that."""
    source = random.Random(2)
    times = list(itertools.accumulate(source.expovariate(1) for _ in lengths))
    scale = len(times) / times[-1] / rate
    return [((due - times[0]) * scale, *sizes) for due, sizes in zip(times, lengths, strict=True)]


def alone(server: Server, lengths: list[tuple[int, int]]) -> list[float]:
    """The p99 of each figure, one request at a time. The longest prompts set both."""
    server.replay([(0, *max(lengths))])  # Warms it up.
    reports = [server.replay([(0, *request)]) for request in sorted(lengths)[-3:]]
    return [max(values) for values in zip(*reports, strict=True)]


def highest_rate(
    name: str, server: Server, lengths: list[tuple[int, int]], limits: list[float]
) -> str:
    passed, failed = -1, len(RATES)
    while failed - passed > 1:
        middle = (passed + failed) // 2
        found = server.replay(at_rate(lengths, RATES[middle]))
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
