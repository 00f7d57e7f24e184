"""Servers of the OpenAI API, as `troupe bench` measures them."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import huggingface_hub
from workloads import NO_TELEMETRY, Arrival, Workload


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def wait_until_answered(url: str, server: subprocess.Popen[bytes]) -> None:
    while server.poll() is None:
        try:
            with urllib.request.urlopen(url, timeout=5):
                return
        except OSError:
            time.sleep(0.02)
    sys.exit(f"the server at {url} ended before it was ready")


class Server:
    """One that is running already."""

    def __init__(self, troupe: Path, url: str, description: str) -> None:
        self.url = url
        self.description = description
        self._troupe = troupe

    def bench(self, *flags: str) -> Any:
        """The report, which counts any requests that failed."""
        command = [str(self._troupe), "bench", "--json", f"--url={self.url}", *flags]
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        return json.loads(result.stdout or sys.exit(f"cannot load {self.description}"))

    def _run(self, workload: Workload, output_tokens: int) -> Any:
        return self.bench(
            f"--concurrency={workload.streams}",
            f"--input-tokens={workload.input_tokens}",
            f"--output-tokens={output_tokens}",
            *(["--seed=1"] if workload.keeps_prompts else []),
        )

    def prepare(self, workload: Workload) -> None:
        if workload.streams == 1 and not workload.is_prefill or workload.keeps_prompts:
            self._run(workload, 2)

    def measure(self, workload: Workload) -> float:
        report = self._run(workload, workload.output_tokens)
        cached = report["cached_tokens"] > 0
        if report["failed"] or report[workload.figure] is None or cached != workload.keeps_prompts:
            sys.exit(f"the {workload.name} workload did not run as it is defined: {report}")
        return float(report[workload.figure])

    def replay(self, arrivals: list[Arrival]) -> tuple[float, float]:
        """The p99 first token and token gap, in seconds. A failed request is infinitely late."""
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as trace:
            print("arrival_timestamp,prompt_size,token_size", file=trace)
            for due, prompt, reply in arrivals:
                print(f"{due:.3f},{prompt},{reply}", file=trace, flush=True)
            report = self.bench(f"--trace={trace.name}")
        if report["failed"]:
            return float("inf"), float("inf")
        return report["ttft_s"]["p99"], (report["token_gap_s"] or {"p99": 0})["p99"]

    def close(self) -> None:
        """It stays as it was found."""


class Vllm(Server):
    def bench(self, *flags: str) -> Any:
        report = super().bench(*flags)
        time.sleep(1.2)  # Its worker spins for a second, which would slow whatever is timed next.
        return report


class StartedVllm(Vllm):
    """Compiled, with the allocator and the OpenMP library that its manual recommends."""

    def __init__(self, troupe: Path, python: Path, model: Path, dtype: str, threads: int) -> None:
        port = free_port()
        super().__init__(troupe, f"http://127.0.0.1:{port}", f"vLLM, {dtype}, over HTTP")
        cores = sorted(os.sched_getaffinity(0))[:threads]
        settings = {
            "LD_PRELOAD": f"libtcmalloc_minimal.so.4:{python.parents[1] / 'lib/libiomp5.so'}",
            "VLLM_CPU_OMP_THREADS_BIND": ",".join(map(str, cores)),
            "VLLM_CPU_KVCACHE_SPACE": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        command = [str(python), "-m", "vllm.entrypoints.openai.api_server", f"--model={model}"]
        command += [f"--dtype={dtype}", "--host=127.0.0.1", f"--port={port}"]
        command += ["--max-model-len=2048"]
        command += ["--disable-log-stats", "--disable-uvicorn-access-log"]
        self._process = subprocess.Popen(
            command, stdout=sys.stderr, env=os.environ | NO_TELEMETRY | settings
        )
        wait_until_answered(f"{self.url}/health", self._process)

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()


class Troupe(Server):
    def __init__(
        self,
        troupe: Path,
        model: object,
        precision: str,
        threads: int,
        *flags: str,
        products: str = "fastest",
    ) -> None:
        """The peers round their products' inputs to bf16 where that is faster, so it does too."""
        port = free_port()
        super().__init__(troupe, f"http://127.0.0.1:{port}", "Troupe, over HTTP")
        command = [troupe, "serve", model, "--port", port, "--threads", threads, "--device", "cpu"]
        command += ["--quantize", "int8" if precision == "int8" else "none"]
        command += ["--cpu-products", products, "--log-level", "warning"]
        start = time.perf_counter()
        self._process = subprocess.Popen([*map(str, command), *flags], stdout=sys.stderr)
        wait_until_answered(f"{self.url}/ready", self._process)
        self.description += (
            f": ready in {time.perf_counter() - start:.2f} s with {self._megabytes('VmRSS'):.0f} MB"
            f" resident, {self._megabytes('VmHWM'):.0f} MB at most"
        )

    def _megabytes(self, field: str) -> float:
        lines = Path(f"/proc/{self._process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()


def model_folder(troupe: Path, model: str) -> Path:
    """The revision that Troupe serves, which is in the cache once it has started."""
    if Path(model).is_dir():
        return Path(model)
    Troupe(troupe, model, "bf16", 1).close()
    repository, _, revision = model.partition("@")
    found = huggingface_hub.try_to_load_from_cache(
        repository, "config.json", revision=revision or None
    )
    return Path(found).parent if isinstance(found, str) else sys.exit(f"cannot find {model}")
