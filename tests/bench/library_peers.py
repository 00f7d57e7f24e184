"""OpenVINO GenAI and CTranslate2 as speed peers, without HTTP.

Each needs packages of its own, so `Peer` runs this file under another Python, and sends it one
workload a line.
"""

import dataclasses
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from workloads import NO_TELEMETRY, Workload, random_prompt

#: Runs a workload. Returns the seconds until every stream had its first token, and its last.
Generate = Callable[[Workload], tuple[float, float]]


def open_ctranslate2(
    model: Path, precision: str, threads: int, cache: Path
) -> tuple[str, Generate]:
    import ctranslate2

    converted = cache / "ctranslate2"
    if not converted.exists():
        ctranslate2.converters.TransformersConverter(str(model)).convert(
            str(cache / "partial"), force=True
        )
        (cache / "partial").rename(converted)
    supported = ctranslate2.get_supported_compute_types("cpu")
    kind = "int8" if precision == "int8" else "bfloat16" if "bfloat16" in supported else "float32"
    generator = ctranslate2.Generator(str(converted), compute_type=kind, intra_threads=threads)
    vocabulary = json.loads((converted / "vocabulary.json").read_text())

    def generate(workload: Workload) -> tuple[float, float]:
        prompts = [random_prompt(workload.input_tokens) for _ in range(workload.streams)]
        times: list[float] = []
        start = time.perf_counter()
        generator.generate_batch(
            [[vocabulary[token] for token in prompt] for prompt in prompts],
            max_length=workload.output_tokens,
            end_token=[],
            include_prompt_in_result=False,
            callback=lambda _: times.append(time.perf_counter() - start),
        )
        if len(times) != workload.streams * workload.output_tokens:
            sys.exit(f"CTranslate2 gave {len(times)} tokens for {workload}")
        return times[workload.streams - 1], times[-1]

    return f"CTranslate2 {ctranslate2.__version__}, {kind}", generate


def export_openvino(model: Path, precision: str, cache: Path) -> Path:
    converted, partial = cache / f"openvino-{precision}", cache / "partial"
    if converted.exists():
        return converted
    if precision == "bf16":
        export = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "openvino"]
        options = ["--task", "text-generation-with-past", "--weight-format", "fp16"]
        subprocess.run([*export, "-m", model, *options, partial], check=True)
    else:
        import nncf
        import openvino

        source = export_openvino(model, "bf16", cache)
        shutil.copytree(source, partial, dirs_exist_ok=True)
        compressed = nncf.compress_weights(
            openvino.Core().read_model(source / "openvino_model.xml")
        )
        openvino.save_model(compressed, partial / "openvino_model.xml")
    return partial.rename(converted)


def open_openvino(model: Path, precision: str, threads: int, cache: Path) -> tuple[str, Generate]:
    import numpy as np
    import openvino
    import openvino_genai

    folder = export_openvino(model, precision, cache)
    # With every prompt in the first step, what follows is decoding alone.
    scheduler = openvino_genai.SchedulerConfig()
    scheduler.max_num_batched_tokens, scheduler.cache_size = 4096, 1
    kv_types = {"f32": "f16"}
    if "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        kv_types["bf16"] = "bf16"
    pipelines = {
        arithmetic: openvino_genai.ContinuousBatchingPipeline(
            folder,
            scheduler,
            "CPU",
            {
                "INFERENCE_NUM_THREADS": threads,
                "INFERENCE_PRECISION_HINT": arithmetic,
                "KV_CACHE_PRECISION": kv_type,
            },
        )
        for arithmetic, kv_type in kv_types.items()
    }
    chosen: dict[str, str] = {}
    ids = itertools.count()

    def generate_with(arithmetic: str, workload: Workload) -> tuple[float, float]:
        paged = pipelines[arithmetic]
        config = openvino_genai.GenerationConfig(
            max_new_tokens=workload.output_tokens, ignore_eos=True
        )
        prompts = np.array([random_prompt(workload.input_tokens) for _ in range(workload.streams)])
        times: list[float] = []
        start = time.perf_counter()
        # A request is dropped along with its handle.
        handles = [
            paged.add_request(next(ids), openvino.Tensor(p[None].copy()), config) for p in prompts
        ]
        while paged.has_non_finished_requests():
            paged.step()
            times.append(time.perf_counter() - start)
        if len(times) != workload.output_tokens:
            sys.exit(f"OpenVINO took {len(times)} steps for {len(handles)} of {workload}")
        return times[0], times[-1]

    def generate(workload: Workload) -> tuple[float, float]:
        """A workload's first run, which only warms up, finds the faster arithmetic for it."""

        def seconds(arithmetic: str) -> float:
            runs = (generate_with(arithmetic, workload) for _ in range(2))
            return min(last if workload.is_prefill else last - first for first, last in runs)

        if workload.name not in chosen:
            chosen[workload.name] = min(pipelines, key=seconds)
            print(f"OpenVINO, {workload.name}: {chosen[workload.name]} arithmetic", flush=True)
        return generate_with(chosen[workload.name], workload)

    return f"OpenVINO GenAI {openvino_genai.__version__}", generate


LIBRARIES = {"CTranslate2": open_ctranslate2, "OpenVINO": open_openvino}


class Peer:
    def __init__(
        self, python: Path, name: str, model: Path, precision: str, threads: int, cache: Path
    ) -> None:
        self._name = name
        self._process = subprocess.Popen(
            [python, __file__, name, model, precision, str(threads), cache],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | NO_TELEMETRY,
        )
        self.description = f"{self._answer()}, without HTTP"

    def _answer(self) -> str:
        assert self._process.stdout is not None
        return self._process.stdout.readline().strip() or sys.exit(f"{self._name} failed")

    def prepare(self, workload: Workload) -> None:
        short = dataclasses.replace(workload, input_tokens=8, output_tokens=6)
        self.measure(workload if workload.is_prefill else short)

    def measure(self, workload: Workload) -> float:
        print(json.dumps(dataclasses.asdict(workload)), file=self._process.stdin, flush=True)
        return float(self._answer())

    def close(self) -> None:
        self._process.communicate()


def main() -> None:
    name, model, precision, threads, cache = sys.argv[1:]
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # The libraries print too.
    description, generate = LIBRARIES[name](Path(model), precision, int(threads), Path(cache))
    print(description, file=answers)
    for line in sys.stdin:
        workload = Workload(**json.loads(line))
        first, last = generate(workload)
        if workload.is_prefill:
            print(workload.input_tokens / last, file=answers)
        else:
            print(workload.streams * (workload.output_tokens - 1) / (last - first), file=answers)


if __name__ == "__main__":
    main()
