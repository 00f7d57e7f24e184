"""Compares Troupe's CPU speed with this machine's ceilings and with llama.cpp.

A shared machine's speed drifts, so the three are measured in turn, round after round, and each
ratio is taken within a round. Needs the build that scripts/test makes, and requirements.txt.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
from llama_peer import Peer, write_gguf
from workloads import WORKLOADS, Shape, Workload

ROOT = Path(__file__).resolve().parents[2]


def find_file(model: str, name: str) -> Path | None:
    """A file of the revision that Troupe serves, which is in the cache once it has started."""
    if Path(model).is_dir():
        return path if (path := Path(model, name)).exists() else None
    repository, _, revision = model.partition("@")
    found = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision or None)
    return Path(found) if isinstance(found, str) else None


def read_model(model: str) -> tuple[dict[str, Any], list[Path]]:
    config = find_file(model, "config.json")
    if config is None:
        sys.exit(f"cannot find config.json of {model}")
    return json.loads(config.read_text()), sorted(config.parent.glob("model*.safetensors"))


def run_json(*command: object) -> Any:
    result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed: {result.stdout}")
    return json.loads(result.stdout)


@dataclass
class Server:
    program: Path
    url: str
    pid: int
    seconds_to_ready: float

    def measure(self, workload: Workload) -> float:
        report = run_json(
            self.program,
            "bench",
            "--json",
            f"--url={self.url}",
            f"--concurrency={workload.streams}",
            f"--input-tokens={workload.input_tokens}",
            f"--output-tokens={workload.output_tokens}",
        )
        if report[workload.figure] is None or report["cached_tokens"] > 0:
            sys.exit(f"the {workload.name} workload did not run as it is defined: {report}")
        return float(report[workload.figure])

    def megabytes(self, field: str) -> float:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        user, system = fields[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def idle_cpu_share(self, seconds: float) -> float:
        before = self.cpu_seconds()
        time.sleep(seconds)
        return (self.cpu_seconds() - before) / seconds


def is_ready(url: str) -> bool:
    try:
        with urllib.request.urlopen(f"{url}/ready", timeout=5):
            return True
    except OSError:
        return False


@contextlib.contextmanager
def serve(program: Path, model: str, threads: int) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    flags = ["--threads", str(threads), "--device", "cpu", "--port", str(port)]
    start = time.perf_counter()
    with subprocess.Popen([str(program), "serve", model, *flags], stdout=sys.stderr) as process:
        try:
            while not is_ready(url):
                if process.poll() is not None:
                    sys.exit("the server ended before it was ready")
                time.sleep(0.02)
            yield Server(program, url, process.pid, time.perf_counter() - start)
        finally:
            process.terminate()


def spread(values: list[float], style: str) -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}}-{max(values):{style}})"


def print_table(figures: dict[tuple[str, str], list[float]], workloads: list[Workload]) -> None:
    styles = {
        "Troupe, tokens/s": ".1f",
        "ceiling, tokens/s": ".1f",
        "llama.cpp, tokens/s": ".1f",
        "share of ceiling": ".0%",
        "ratio to llama.cpp": ".2f",
    }
    print("\n| median (range) | " + " | ".join(workload.name for workload in workloads) + " |")
    print("|---" * (len(workloads) + 1) + "|")
    for row, style in styles.items():
        if (row, workloads[0].name) in figures:
            cells = (spread(figures[row, workload.name], style) for workload in workloads)
            print(f"| {row} | " + " | ".join(cells) + " |")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--workload", action="append", choices=[w.name for w in WORKLOADS], help="by default, all"
    )
    parser.add_argument("--no-peer", action="store_true", help="leave llama.cpp out")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    for program in ("troupe", "tests/bench/ceilings"):
        if not (arguments.build / program).exists():
            parser.error(f"{arguments.build / program} is missing; scripts/test builds it")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    workloads = [w for w in WORKLOADS if w.name in (arguments.workload or [w.name])]
    troupe, ceilings = arguments.build / "troupe", arguments.build / "tests/bench/ceilings"
    with serve(troupe, arguments.model, arguments.threads):  # Downloads the model, if need be.
        config, weight_files = read_model(arguments.model)
    shape = Shape(config)

    with contextlib.ExitStack() as stack:
        runners = {}
        if not arguments.no_peer:
            converted = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.gguf")
            write_gguf(config, weight_files, converted)
            peer = Peer(converted, shape.vocabulary, arguments.threads)
            print(f"llama-cpp-python {peer.version}, without HTTP: {peer.system_info}")
            runners = {workload: peer.fastest_runner(workload) for workload in workloads}

        server = stack.enter_context(serve(troupe, arguments.model, arguments.threads))
        resident_when_ready = server.megabytes("VmRSS")
        server.measure(workloads[0])  # Warms the server.
        figures: dict[tuple[str, str], list[float]] = defaultdict(list)
        machines = []
        for round_number in range(1, arguments.rounds + 1):
            for workload in workloads:
                machine = run_json(ceilings, arguments.threads, shape.weight_bytes)
                machines.append(machine)
                limit = shape.ceiling(workload, machine["bytes_per_s"], machine["operations_per_s"])
                speed = server.measure(workload)
                found = {
                    "Troupe, tokens/s": speed,
                    "ceiling, tokens/s": limit,
                    "share of ceiling": speed / limit,
                }
                if workload in runners:
                    found["llama.cpp, tokens/s"] = peer_speed = runners[workload].measure()
                    found["ratio to llama.cpp"] = speed / peer_speed
                for row, value in found.items():
                    figures[row, workload.name].append(value)
                summary = "; ".join(f"{row} {value:.2f}" for row, value in found.items())
                print(f"round {round_number}, {workload.name}: {summary}", flush=True)

        print_table(figures, workloads)
        read = spread([machine["bytes_per_s"] / 1e9 for machine in machines], ".1f")
        arithmetic = spread([machine["operations_per_s"] / 1e9 for machine in machines], ".0f")
        print(f"\n{arguments.model}, {arguments.threads} threads, {arguments.rounds} rounds")
        print(f"Ceilings with {machines[0]['target']}: {read} GB/s, {arithmetic} GFLOP/s")
        print(f"Ready in {server.seconds_to_ready:.2f} s")
        print(
            f"Resident: {resident_when_ready:.0f} MB when ready, {server.megabytes('VmRSS'):.0f} MB"
            f" now, {server.megabytes('VmHWM'):.0f} MB at most;"
            f" the weights are {sum(file.stat().st_size for file in weight_files) / 1e6:.0f} MB"
        )
        print(f"Idle: {server.idle_cpu_share(10):.1%} of one core")


if __name__ == "__main__":
    main()
