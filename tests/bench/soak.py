"""Runs three nodes under mixed traffic, disconnects and restarts, and checks that nothing is lost.

Node a stays up, while b and c are killed or drained in turn. Clients use all three. Every prompt
is new, and its reply must equal that of a fourth node that stands alone. A client tries again only
if it was its own node that was stopped. TROUPE_BINARY picks the program.
"""

import argparse
import http.client
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, redirect_stdout, suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from threading import Event, Lock
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.clusters import Cluster, Member  # noqa: E402
from support.nodes import Node, events, wait_for  # noqa: E402
from support.resources import descriptors, memory_mib, threads, write_roomy_config  # noqa: E402

CLIENTS = 8
CONTEXT = 1 << 16
STEP_MS = 20
#: From the second quarter of the run to the last. The first fills the caches.
MOST_GROWTH_MIB = 3
#: A second connection to each of two peers, one that is being closed, and the last client's.
SPARE_DESCRIPTORS = 16
WORDS = ["a", "troupe", "of", "machines", "serves", "one", "model", "and", "loses", "no", "reply"]

Request = tuple[str, dict[str, Any]]


def text(chance: random.Random, words: int) -> str:
    return " ".join([str(chance.getrandbits(32)), *chance.choices(WORDS, k=words)])


def sampled(chance: random.Random, model: str, **fields: object) -> dict[str, Any]:
    limits = {"max_tokens": chance.randint(1, 60), "seed": chance.getrandbits(32)}
    return {"model": model, **limits, "stream": chance.random() < 0.5, **fields}


def completion(chance: random.Random) -> Request:
    prompt = text(chance, chance.randint(1, 200))
    return "/v1/completions", sampled(chance, "m", prompt=prompt, n=chance.choice([1, 1, 1, 3]))


def large_body(chance: random.Random) -> Request:
    padding = "x" * chance.choice([100_000, 100_000, 2_000_000])
    return "/v1/completions", sampled(chance, "m", prompt=text(chance, 1500), padding=padding)


def chat(chance: random.Random, **fields: object) -> Request:
    messages = [{"role": "user", "content": text(chance, chance.randint(1, 20))}]
    return "/v1/chat/completions", sampled(chance, "tiny", messages=messages, **fields)


def schema(chance: random.Random) -> Request:
    # New schemas would take an hour to fill their cache, whose growth would hide a leak.
    words = [f"word {chance.randrange(20)}", "none"]
    properties = {"word": {"enum": words}, "sure": {"type": "boolean"}}
    shape = {"properties": properties, "required": [*properties], "additionalProperties": False}
    wanted = {"name": "answer", "strict": True, "schema": {"type": "object", **shape}}
    return chat(chance, response_format={"type": "json_schema", "json_schema": wanted})


def embeddings(chance: random.Random) -> Request:
    inputs = [text(chance, 5) for _ in range(chance.randint(1, 8))]
    return "/v1/embeddings", {"model": "e", "input": inputs, "encoding_format": "base64"}


def mistake(chance: random.Random) -> Request:
    return "/v1/completions", sampled(chance, "m", prompt=[-chance.randint(1, 1 << 30)])


KINDS: dict[Callable[[random.Random], Request], int] = {
    completion: 10,
    large_body: 1,
    chat: 3,
    schema: 2,
    embeddings: 3,
    mistake: 1,
}


def substance(response: http.client.HTTPResponse) -> tuple[int, Any]:
    """The status, and what must be the same in every answer to one request."""
    if response.headers["Content-Type"] == "text/event-stream":
        *chunks, last = list(events(response)) or [None]
        if last != "[DONE]":
            raise http.client.HTTPException(f"a stream ended with {last}")
    else:
        chunks = [json.load(response)]
        if "choices" not in chunks[0]:
            return response.status, chunks[0]
    replies: dict[int, str] = {}
    for choice in (choice for chunk in chunks for choice in chunk["choices"]):
        part = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
        piece = (part.get("content") or "") + (choice["finish_reason"] or "")
        replies[choice["index"]] = replies.get(choice["index"], "") + piece
    return response.status, replies


@dataclass
class Soak:
    cluster: Cluster
    reference: Node
    arguments: list[object]
    doors: list[Member] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    #: Guards the doors and the counts, so that no client dials a port that has been given up.
    lock: Lock = field(default_factory=Lock)
    ending: Event = field(default_factory=Event)

    def count(self, what: str, times: int = 1) -> None:
        with self.lock:
            self.counts[what] += times

    def open_door(self, node: Member) -> None:
        node.wait_for_workers("a", "b", "c")
        with self.lock:
            self.doors.append(node)

    def dial(self, chance: random.Random) -> tuple[Member, http.client.HTTPConnection]:
        with self.lock:
            door = chance.choice(self.doors)
            connection = http.client.HTTPConnection("127.0.0.1", door.port)
            connection.sock = door.connect()
        return door, connection

    def ask(self, chance: random.Random, path: str, body: object) -> tuple[int, Any]:
        while True:
            door, connection = self.dial(chance)
            response = None
            with closing(connection):
                try:
                    connection.request("POST", path, json.dumps(body))
                    response = connection.getresponse()
                    answer = substance(response)
                except (OSError, http.client.HTTPException, AssertionError) as error:
                    answer = 0, repr(error)
            if answer[0] not in (0, 503) or door in self.doors:
                return answer
            # A node that drains must finish the replies that it has begun.
            if response and response.status == 200 and door.process.wait() == 0:
                return answer
            self.count("tried again, their own node having been stopped")

    def leave_early(self, chance: random.Random, path: str, body: object) -> None:
        content = json.dumps(body)
        request = (
            f"POST {path} HTTP/1.1\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode()
        )
        sent = len(request) if chance.random() < 0.8 else chance.randrange(len(request))
        _, connection = self.dial(chance)
        with closing(connection), suppress(ConnectionError):
            connection.send(request[:sent])
            time.sleep(chance.uniform(0, 0.3))
        self.count("abandoned by their client")

    def run_client(self, seed: int) -> None:
        chance = random.Random(seed)
        while not self.ending.wait(chance.uniform(0, 0.2)):
            (kind,) = chance.choices([*KINDS], [*KINDS.values()])
            path, body = kind(chance)
            if chance.random() < 0.15:
                self.leave_early(chance, path, body)
                continue
            got = self.ask(chance, path, body)
            with closing(self.reference.send(path, {**body, "stream": False})) as connection:
                wanted = substance(connection.getresponse())
            if got == wanted and got[0] == (400 if kind is mistake else 200):
                self.count(f"right: {kind.__name__}")
            else:
                self.problems.append(f"{body!s:.500} got {got!s:.500}, and alone {wanted!s:.500}")

    def restart(self, name: str, how: str) -> None:
        node = self.cluster[name]
        with self.lock:
            self.doors.remove(node)
        if how == "killed":
            node.kill()
        else:
            node.stop()
            node.process.wait()
        self.count(f"nodes {how}")
        self.open_door(self.cluster.start(name, *self.arguments, at=node.endpoint))

    def disturb(self, period_s: float) -> None:
        for name, how in cycle(
            zip("bcbc", ["killed", "drained", "drained", "killed"], strict=True)
        ):
            if self.ending.wait(period_s):
                return
            self.restart(name, how)


def is_idle(node: Node) -> bool:
    status = node.ask("/status").body
    loads = ("running", "waiting", "kv_used_tokens")
    return not any(each[load] for each in status["instances"] for load in loads) and not any(
        each["open_requests"] for each in status["services"]
    )


def soak(run: Soak, minutes: float, restart_s: float, seed: int) -> list[str]:
    """Gives the lines of the report, and leaves what is wrong in `run.problems`."""
    nodes = [run.cluster.start(name, *run.arguments) for name in "abc"]
    for node in nodes:
        run.open_door(node)
    steady = nodes[0]
    held = descriptors(steady), threads(steady)
    memory: list[float] = []
    end = time.monotonic() + 60 * minutes
    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        tasks = [pool.submit(run.run_client, seed * CLIENTS + each) for each in range(CLIENTS)]
        tasks.append(pool.submit(run.disturb, restart_s))
        try:
            while time.monotonic() < end and not any(task.done() for task in tasks):
                memory.append(memory_mib(steady))
                time.sleep(1)
        finally:
            run.ending.set()
    for task in tasks:
        task.result()

    wait_for(lambda: all(map(is_idle, run.doors)), "every page to be free, and no request open")
    if descriptors(steady) > held[0] + SPARE_DESCRIPTORS or threads(steady) > held[1]:
        run.problems.append("a has kept descriptors or threads")
    size = len(memory) // 4
    quarters = [statistics.median(memory[at * size :][:size]) for at in range(4)]
    if quarters[3] - quarters[1] > MOST_GROWTH_MIB:
        run.problems.append("the memory of a has grown")
    services = steady.status()["services"]
    run.count("fail-overs of a's requests", sum(each["failovers"] for each in services))
    return [
        *(f"{count:>8}  {what}" for what, count in sorted(run.counts.items())),
        "memory of a in each quarter, MiB: " + ", ".join(f"{each:.1f}" for each in quarters),
        f"descriptors and threads of a: {held}, then {descriptors(steady), threads(steady)}",
        "every page is free, and no request is open",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--restart-s", type=float, default=10, help="the time between restarts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", type=Path, default=os.devnull, help="a file for the nodes' logs")
    options = parser.parse_args()
    if options.minutes < 0.1:
        parser.error("--minutes must be at least 0.1")
    with (
        tempfile.TemporaryDirectory(prefix="troupe-soak-") as members,
        tempfile.TemporaryDirectory(prefix="troupe-soak-") as alone,
        options.logs.open("w") as logs,
        redirect_stdout(logs),
        Node("--config", write_roomy_config(Path(alone), CONTEXT)) as reference,
        Cluster(Path(members)) as cluster,
    ):
        config = write_roomy_config(Path(members), CONTEXT, STEP_MS)
        arguments = ["--config", config, *cluster.key, "--drain-timeout", "30s"]
        run = Soak(cluster, reference.wait_until_ready(), arguments)
        report = soak(run, options.minutes, options.restart_s, options.seed)
    print("\n".join(report))
    if run.problems:
        sys.exit("\n".join([*run.problems[:20], f"{len(run.problems)} problems"]))
    print("no request was lost or changed, and memory is flat")


if __name__ == "__main__":
    main()
