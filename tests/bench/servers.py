"""Servers of the OpenAI API on loopback, Troupe and vLLM, as `troupe bench` measures them."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

import huggingface_hub
from workloads import NO_TELEMETRY, Workload


class Server:
    def __init__(
        self, troupe: Path, description: str, command: list[object], environment: dict[str, str]
    ) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.description = f"{description}, over HTTP"
        self.url = f"http://127.0.0.1:{port}"
        self._troupe = troupe
        self._start = time.perf_counter()
        self._process = subprocess.Popen(
            [*map(str, command), "--host", "127.0.0.1", "--port", str(port)],
            stdout=sys.stderr,
            env=os.environ | NO_TELEMETRY | environment,
        )

    def wait_for(self, route: str) -> float:
        """Returns the seconds since the launch."""
        while self._process.poll() is None:
            try:
                with urllib.request.urlopen(self.url + route, timeout=5):
                    return time.perf_counter() - self._start
            except OSError:
                time.sleep(0.02)
        sys.exit(f"{self.description} ended before it was ready")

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

    def megabytes(self, field: str) -> float:
        lines = Path(f"/proc/{self._process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()


def start_troupe(troupe: Path, model: object, precision: str, threads: int, *flags: str) -> Server:
    command = [troupe, "serve", model, "--threads", threads, "--device", "cpu", *flags]
    command += ["--log-level", "warning", *(["--quantize", "int8"] if precision == "int8" else [])]
    server = Server(troupe, "Troupe", command, {})
    seconds = server.wait_for("/ready")
    server.description += (
        f": ready in {seconds:.2f} s with {server.megabytes('VmRSS'):.0f} MB resident,"
        f" {server.megabytes('VmHWM'):.0f} MB at most"
    )
    return server


def start_vllm(troupe: Path, python: Path, model: Path, threads: int) -> Server:
    # Without AVX-512, oneDNN has no bf16 products, and vLLM's fallback is far slower than f32.
    kind = "bfloat16" if "avx512bw" in Path("/proc/cpuinfo").read_text() else "float32"
    command: list[object] = [python, "-m", "vllm.entrypoints.openai.api_server", "--model", model]
    command += ["--dtype", kind, "--max-model-len", 2048, "--max-num-batched-tokens", 2048]
    environment = {
        "GLOO_SOCKET_IFNAME": "lo",
        "LD_PRELOAD": str(python.parents[1] / "lib/libiomp5.so"),
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": ",".join(map(str, sorted(os.sched_getaffinity(0))[:threads])),
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_LOGGING_LEVEL": "WARNING",
    }
    server = Server(
        troupe, f"vllm-cpu, {kind}", [*command, "--uvicorn-log-level", "warning"], environment
    )
    server.wait_for("/health")
    return server


def model_folder(troupe: Path, model: str) -> Path:
    """The revision that Troupe serves, which is in the cache once it has started."""
    if Path(model).is_dir():
        return Path(model)
    start_troupe(troupe, model, "bf16", 1).close()
    repository, _, revision = model.partition("@")
    found = huggingface_hub.try_to_load_from_cache(
        repository, "config.json", revision=revision or None
    )
    return Path(found).parent if isinstance(found, str) else sys.exit(f"cannot find {model}")
