"""llama.cpp on the mixed workload, batched as its server does it, but without HTTP."""

import dataclasses
import itertools
import math
import time
from collections import deque

from llama_peer import Peer, Piece, Runner, Settings
from workloads import Arrival, Workload, random_prompt

SLOTS = 16


@dataclasses.dataclass
class Request:
    due: float
    reply: int
    #: Those that are not computed yet.
    tokens: list[int]
    position: int = 0
    times: list[float] = dataclasses.field(default_factory=list)


def p99(values: list[float]) -> float:
    """By nearest rank, as `troupe bench` takes it."""
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]


class Replayer:
    """A step holds each running reply's token, and then prompts in order, up to `step_tokens`."""

    def __init__(self, peer: Peer, step_tokens: int) -> None:
        self._step_tokens = step_tokens
        room = Workload("mixed", SLOTS, 1024, 256, "")
        self._runner = Runner(peer, room, Settings(flash_attention=True, unified_kv=True))

    def _step(self, running: dict[int, Request], start: float) -> None:
        pieces: list[Piece] = []
        budget = self._step_tokens
        for slot, request in sorted(running.items(), key=lambda item: not item[1].times):
            if taken := request.tokens[:budget]:
                del request.tokens[:budget]
                pieces.append((slot, request.position, taken, 0 if request.tokens else 1))
                request.position += len(taken)
                budget -= len(taken)
        answered = [slot for slot, _, _, outputs in pieces if outputs]
        for slot, logits in zip(answered, self._runner.step(pieces), strict=True):
            request = running[slot]
            request.tokens = [int(logits.argmax())]
            request.times.append(time.perf_counter() - start)
            if len(request.times) == request.reply:
                self._runner.forget(slot, 0)
                del running[slot]

    def replay(self, arrivals: list[Arrival]) -> tuple[float, float]:
        """The p99 first token and token gap, in seconds."""
        requests = [Request(due, reply, random_prompt(prompt)) for due, prompt, reply in arrivals]
        waiting = deque(requests)
        running: dict[int, Request] = {}
        start = time.perf_counter()
        while waiting or running:
            if not running:
                time.sleep(max(start + waiting[0].due - time.perf_counter(), 0))
            for slot in sorted(set(range(SLOTS)) - set(running)):
                if waiting and start + waiting[0].due <= time.perf_counter():
                    running[slot] = waiting.popleft()
            if running:
                self._step(running, start)
        firsts = [request.times[0] - request.due for request in requests]
        gaps = [b - a for request in requests for a, b in itertools.pairwise(request.times)]
        return p99(firsts), p99(gaps or [0])

    def close(self) -> None:
        self._runner.close()
