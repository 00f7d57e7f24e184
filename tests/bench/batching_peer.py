"""The function of batching.py as a BentoML service."""

import time

import bentoml


@bentoml.service(workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}})
class Work:
    @bentoml.api(batchable=True, max_batch_size=32, max_latency_ms=100)  # type: ignore[untyped-decorator]
    def work(self, inputs: list[int]) -> list[int]:
        time.sleep(0.005 + 0.0001 * len(inputs))
        return inputs
