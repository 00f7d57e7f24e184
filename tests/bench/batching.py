"""Measures a user's batch function behind Troupe, and behind BentoML, in turn.

The function takes 5 ms and 0.1 ms an item, with limits of 32 items and 100 ms. Each request has one
item. Over HTTP, both are offered a little more than capacity. That would swamp BentoML, so it gets
only as many requests at a time as each of --peer-connections, and its best counts.

    python tests/bench/batching.py --bentoml $(which bentoml)
"""

import argparse
import json
import os
import re
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
CAPACITY = 32 / (0.005 + 32 * 0.0001)
RATE = round(1.1 * CAPACITY)
BODY = '{"inputs": [1]}'


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def server(command: list[str], ready_url: str, env: dict[str, str]) -> Iterator[str]:
    """Gives the server's log so far, once it is ready."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command, cwd=HERE, env={**os.environ, **env}, stderr=log, stdout=log
        )
        try:
            deadline = time.monotonic() + 60
            while True:
                try:
                    opener.open(ready_url, timeout=5).close()
                    break
                except OSError:
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise SystemExit(Path(log.name).read_text()) from None
                    time.sleep(0.1)
            yield Path(log.name).read_text()
        finally:
            process.terminate()
            process.wait(60)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build")
    parser.add_argument("--bentoml", help="its program; without it, Troupe runs alone")
    parser.add_argument("--peer-connections", type=int, nargs="+", default=[16, 32, 64])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    program = str(options.build.resolve() / "tests/bench/batch_load")

    def measure(*arguments: object) -> dict[str, float]:
        figures: dict[str, float] = json.loads(
            subprocess.check_output([program, *map(str, arguments)], timeout=60)
        )
        print(*arguments, {key: round(value, 3) for key, value in figures.items()}, flush=True)
        return figures

    rows: dict[str, list[float]] = defaultdict(list)
    port, peer_port = free_port(), free_port()
    with ExitStack() as running:
        command = [program, "serve", "--port", str(port), "--cluster", "127.0.0.1:0"]
        log = running.enter_context(server(command, f"http://127.0.0.1:{port}/ready", {}))
        (seed,) = re.findall(r"listening for other nodes on (\S+)", log)
        if options.bentoml:
            home = running.enter_context(tempfile.TemporaryDirectory())
            command = [options.bentoml, "serve", "batching_peer:Work", "--host", "127.0.0.1"]
            running.enter_context(
                server(
                    [*command, "--port", str(peer_port)],
                    f"http://127.0.0.1:{peer_port}/readyz",
                    {"BENTOML_DO_NOT_TRACK": "true", "BENTOML_HOME": home},
                )
            )
            measure("http", RATE, 2, peer_port, "/work", BODY, 16)  # It learns the function.

        for _ in range(options.rounds):
            http = measure("http", RATE, options.seconds, port, "/v1/services/work", BODY, 900)
            rows["HTTP: items/s in time"].append(http["in_time"])
            rows["HTTP: % of capacity"].append(100 * http["in_time"] / CAPACITY)
            if options.bentoml:
                best = max(
                    measure("http", RATE, options.seconds, peer_port, "/work", BODY, most)[
                        "in_time"
                    ]
                    for most in options.peer_connections
                )
                rows["BentoML: items/s in time"].append(best)
                rows["HTTP: ratio to BentoML"].append(http["in_time"] / best)
            overload = measure("library", 3 * CAPACITY, options.seconds)
            rows["3x: % of capacity in time"].append(100 * overload["in_time"] / CAPACITY)
            rows["3x: % of answers in time"].append(
                100 * overload["in_time"] / overload["answered"]
            )
            rows["3x: p99 of answers, ms"].append(overload["p99_ms"])
            for name, arguments in (("lone", [8, 100]), ("lone 150 KB", [150_000, 100, seed])):
                for key, value in measure("lone", *arguments).items():
                    rows[f"{name}: added {key}"].append(value)

    for name, values in rows.items():
        print(f"{name:32}{statistics.median(values):9.2f} ({min(values):.2f}-{max(values):.2f})")


if __name__ == "__main__":
    main()
