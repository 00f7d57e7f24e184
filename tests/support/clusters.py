"""Clusters of real processes, and the faults that befall them."""

import json
import os
import random
import signal
import socket
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import count, islice, permutations
from pathlib import Path
from threading import Event
from typing import Any, Self

from support.machines import Machine
from support.nodes import (
    PATIENCE_S,
    SERVE,
    Command,
    Environment,
    Node,
    events,
    run_troupe,
    wait_for,
    with_defaults,
)

# One token a byte, and a context that outlasts any test.
BYTE_MODEL = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 192,
    "intermediate_size": 512,
    "num_hidden_layers": 4,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "max_position_embeddings": 1 << 15,
}
SHORT = {"model": "m", "prompt": "hi", "max_tokens": 4, "seed": 1}
ENDLESS = {**SHORT, "max_tokens": 30_000}
# Its prompt is too long for it to borrow a place, so it waits for one.
PATIENT = {**SHORT, "prompt": "a" * 600}
SAMPLED = {
    **SHORT,
    "temperature": 0.9,
    "top_p": 0.95,
    "repetition_penalty": 1.1,
    "frequency_penalty": 0.1,
    "logprobs": 2,
    "ignore_eos": True,
}
SMOL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "--alias", "smol"]
ONE_THREAD = ["--device", "cpu", "--threads", 1]
# Fields of an instance in /status.
LOAD = ("running", "waiting", "kv_used_tokens")
COUNTS = ("served", "computed_tokens", "preemptions", "transfers")


class Member(Node):
    """A node of a cluster, which a test may kill, freeze or stop."""

    def __init__(
        self,
        name: str,
        *arguments: object,
        env: Environment | None,
        machine: Machine | None,
        cluster: Sequence["Member"],
        program: Command = SERVE,
    ) -> None:
        super().__init__(
            "--name",
            name,
            *arguments,
            env=env,
            inside=machine.launcher if machine else (),
            program=program,
        )
        self.name = name
        self._machine = machine
        self._cluster = cluster
        self._expected_status: int | None = None
        self._frozen = False

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
            assert self.process.wait(PATIENCE_S) == self._expected_status
        finally:
            self.process.kill()
            print(f"--- {self.name}\n{self.log}")
            self._folder.cleanup()

    def kill(self, how: int = signal.SIGKILL, status: int = -signal.SIGKILL) -> None:
        self._expected_status = status
        self.process.send_signal(how)
        assert self.process.wait(PATIENCE_S) == status

    def freeze(self) -> None:
        self._frozen = True
        self.process.send_signal(signal.SIGSTOP)
        # On a busy machine, its threads run on for a while after the signal is sent.
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        self._frozen = False
        self.process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        """Begins its drain. A second signal would cut that short, so none is sent."""
        if self._expected_status is None:
            self._expected_status = 0
            self.process.terminate()
            self.thaw()

    def connect(self) -> socket.socket:
        return self._machine.connect(self.port) if self._machine else super().connect()

    @cached_property
    def endpoint(self) -> str:
        return self.wait_for_log(r'listening for other nodes on ([^\s"]+)[\n"]')[1]

    def status(self) -> Any:
        return self.ask("/status").body

    def by_node(self, field: str) -> dict[str, Any]:
        """A field of /status, where each node has one instance."""
        return {each["node"]: each[field] for each in self.instances()}

    def _responsive(self, names: Collection[str]) -> list["Member"]:
        return [
            each
            for each in self._cluster
            if each.name in names and each._expected_status is None and not each._frozen
        ]

    def wait_until_idle(self) -> None:
        """Another node's load arrives late, so its "idle" here may date from before the work. It
        counts once that node says the same, and then its counts here are final too."""

        def loads(instances: Any) -> dict[str, Any]:
            return {each["id"]: [each[field] for field in LOAD + COUNTS] for each in instances}

        def settled() -> bool:
            seen = self.instances()
            owners = {each["node"] for each in seen}
            first_hand = [
                each
                for member in self._responsive(owners)
                for each in member.instances()
                if each["node"] == member.name
            ]
            idle = not any(each[field] for each in seen for field in LOAD)
            return idle and loads(seen) == loads(seen) | loads(first_hand)

        wait_for(settled, f"{self.name} to see every instance idle")

    def wait_for_nodes(self, *names: str) -> None:
        def seen() -> bool:
            return sorted(node["name"] for node in self.status()["nodes"]) == sorted(names)

        wait_for(seen, f"{self.name} to know just {names}")

    def wait_for_workers(self, *names: str) -> Self:
        """Waits until just these nodes have instances, this one can use them all, and it knows
        that they reach each other, as a route or a transfer needs."""

        def usable() -> bool:
            instances = self.instances()
            return {(each["node"], each["state"]) for each in instances} == {
                (name, "online") for name in names
            } and all(
                self.ask("/tokenize", {"model": service, "prompt": "a"}).status == 200
                for service in {each["service"] for each in instances}
            )

        def linked() -> bool:
            workers = [each.name for each in self._responsive(names)]
            links = self.status()["links"]
            sound = {(each["from"], each["to"]) for each in links if each["reachable"]}
            return set(permutations(set(workers), 2)) <= sound

        wait_for(usable, f"{self.name} to have just {names} online")
        wait_for(linked, f"{names} to reach each other")
        return self

    def wait_for_problem(self, part: str) -> str:
        def find() -> str | None:
            return next((each for each in self.status()["problems"] if part in each), None)

        return wait_for(find, f"{self.name} to report {part!r}")

    def wait_for_writer(self) -> str:
        """The name of the one node that is running something."""

        def find() -> str | None:
            busy = [name for name, running in self.by_node("running").items() if running]
            return busy[0] if len(busy) == 1 else None

        return wait_for(find, "one node to be writing")


class Stream:
    """A streamed completion whose first token has come."""

    def __init__(self, node: Node, request: dict[str, Any]) -> None:
        body = {**request, "stream": True, "stream_options": {"include_usage": True}}
        self._response = node.send("/v1/completions", body).getresponse()
        assert self._response.status == 200, self._response.read()
        self._events = events(self._response)
        self._chunks: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._response.close()

    def read(self, chunks: int) -> Self:
        self._chunks += islice(self._events, chunks)
        return self

    def finish(self) -> dict[str, Any]:
        """The whole reply, free of what may differ between two runs of one request."""
        *chunks, last, done = self._chunks + list(self._events)
        assert done == "[DONE]" and last["choices"] == [], (last, done)
        choices: dict[int, Any] = {}
        for (part,) in (chunk["choices"] for chunk in chunks):
            choice = choices.setdefault(part["index"], {"text": "", "scores": [], "finish": None})
            assert choice["finish"] is None
            choice["text"] += part["text"]
            choice["finish"] = part["finish_reason"]
            if scores := part["logprobs"]:
                columns = scores["tokens"], scores["token_logprobs"], scores["top_logprobs"]
                choice["scores"] += zip(*columns, strict=True)
        usage = [last["usage"][f"{kind}_tokens"] for kind in ("prompt", "completion", "total")]
        return {"choices": choices, "usage": usage}

    def error(self) -> Any:
        """The error that it ends in, with no normal finish before."""
        *chunks, last = self._chunks + list(self._events)
        assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
        return last["error"]


class Cluster:
    """Starts members, each of which joins the first unless told otherwise, and stops them all."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._members: list[Member] = []
        self._numbers = count(1)
        # Lost members are redialled for ever, so a freed port must not pass to another cluster.
        self._subnet = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for member in self._members:
            member.stop()
        with ExitStack() as exits:
            for member in self._members:
                exits.push(member)

    def __getitem__(self, name: str) -> Member:
        return next(member for member in reversed(self._members) if member.name == name)

    def new_endpoint(self) -> str:
        return f"{self._subnet}.{next(self._numbers)}:17470"

    @cached_property
    def key(self) -> list[object]:
        """The flag for a fresh cluster key."""
        assert run_troupe("keygen", self._folder / "cluster.key").returncode == 0
        return ["--cluster-key", self._folder / "cluster.key"]

    @cached_property
    def byte_model(self) -> Path:
        folder = self._folder / "bytes"
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(BYTE_MODEL))
        return folder

    @property
    def byte_worker(self) -> list[object]:
        """Arguments that serve "m" with real arithmetic."""
        return [self.byte_model, "--random-weights", "--alias", "m", *ONE_THREAD]

    def simulated(
        self, step_ms: float = 5, model: Path | None = None, alias: str = "m", **table: object
    ) -> list[object]:
        """Arguments that serve "m" on a device whose steps take this long and cost nothing."""
        times = [step_ms, step_ms]
        step_time = {"tokens": [1, 2048], "prefill_ms": times, "decode_ms": times, **table}
        pool = self._folder / f"pool-{next(self._numbers)}.json"
        pool.write_text(json.dumps({"max_batch_size": 64, "step_time": step_time}))
        return [model or self.byte_model, "--alias", alias, "--device", f"simulated:{pool}"]

    def start(
        self,
        name: str,
        *arguments: object,
        at: str | None = None,
        join: list[str] | None = None,
        env: Environment | None = None,
        machine: Machine | None = None,
        program: Command = SERVE,
        until_ready: bool = True,
    ) -> Member:
        """On a `machine` of its own, a node is given no addresses beyond `arguments`."""
        defaults, flags = ["--drain-timeout", "0s"], []
        if machine is None:
            defaults += ["--cluster", at or self.new_endpoint()]
            for seed in [each.endpoint for each in self._members[:1]] if join is None else join:
                flags += ["--join", seed]
        member = Member(
            name,
            *flags,
            *with_defaults(arguments, *defaults),
            env=env,
            machine=machine,
            cluster=self._members,
            program=program,
        )
        self._members.append(member)
        return member.wait_until_ready() if until_ready else member

    def door_and_workers(self, names: str, worker: list[object], *door: object) -> Member:
        """Returns the front door, once it can use a worker for each letter of `names`."""
        front = self.start("door", *door)
        for name in names:
            self.start(name, *worker)
        return front.wait_for_workers(*names)


@contextmanager
def steady_load(node: Node, request: dict[str, Any], clients: int) -> Iterator[list[Any]]:
    """Repeats a request from several clients, and collects the replies. A failure is raised."""
    replies: list[Any] = []
    ending = Event()

    def repeat() -> None:
        while not ending.is_set():
            replies.append(Stream(node, request).finish())

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(repeat) for _ in range(clients)]
        try:
            yield replies
        finally:
            ending.set()
        for client in running:
            client.result()
