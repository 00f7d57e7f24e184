"""Runs the real program for the tests, and talks to it."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import openai

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TROUPE_BINARY", ROOT / "build/troupe")).resolve()
MODELS = ROOT / "tests/data/models"
ENCODERS = ROOT / "tests/data/encoders"
TINY_MODELS = ["llama", "llama2", "llama3", "mistral", "qwen2", "qwen3"]
# Only a failing test waits this long, so it can be generous to a busy machine.
PATIENCE_S = 60.0

Result = TypeVar("Result")
Environment = Mapping[str, str]
Command = tuple[str | Path, ...]
SERVE = (BINARY, "serve")
# For a node that is compared with a reference, or with nodes that have a role.
F32 = ("--cpu-products", "f32")


def embedding(program: str | Path) -> Command:
    """A program of the build folder, or elsewhere, that runs a node through the library. A SIGTERM
    that comes between its "ready" and its `run_until_signal` is kept for it."""
    return ("env", "--block-signal=TERM", BINARY.parent / program)


def wait_for(
    condition: Callable[[], Result | None], what: str, patience_s: float = PATIENCE_S
) -> Result:
    """Returns the first true value that `condition` gives."""
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {patience_s} s for {what}")
        time.sleep(0.01)
    return result


@contextmanager
def reserved_port() -> Iterator[int]:
    """A port of 127.0.0.1 for a server to listen on. No other test gets it while that is down."""
    with socket.socket() as holder:
        # A server that also sets this may share the port with a socket that does not listen.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def reference(model: str) -> Any:
    """What `transformers` computes for a tiny model."""
    return json.loads((MODELS / model / "reference.json").read_text())


def encoder_reference(model: str) -> Any:
    """What `sentence-transformers` computes for a tiny encoder."""
    return json.loads((ENCODERS / model / "reference.json").read_text())


def write_tiny_config(folder: Path) -> Path:
    """A configuration that serves each tiny model under its folder's name."""
    services = [{"source": str(MODELS / name), "alias": name} for name in TINY_MODELS]
    (folder / "tiny.json").write_text(json.dumps({"services": services}))
    return folder / "tiny.json"


def with_defaults(arguments: Iterable[object], *defaults: object) -> list[str]:
    """Adds those of the flags in `defaults`, each followed by its value, that are not given."""
    words = [str(argument) for argument in arguments]
    given = {word.partition("=")[0] for word in words}
    pairs = zip(defaults[::2], defaults[1::2], strict=True)
    return [str(word) for pair in pairs if pair[0] not in given for word in pair] + words


def run_troupe(
    *arguments: object, env: Environment | None = None
) -> subprocess.CompletedProcess[str]:
    """For a command that ends by itself."""
    return subprocess.run(
        [BINARY, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )


def refusal(*arguments: object, env: Environment | None = None) -> str:
    """The one message with which `troupe serve` fails to start."""
    defaults = ["--port", 0, "--log-level", "error"]
    ended = run_troupe("serve", *with_defaults(arguments, *defaults), env=env)
    assert ended.returncode in (1, 2), ended
    lines = ended.stderr.splitlines()
    assert len(lines) == 1 and lines[0].startswith("troupe: "), ended.stderr
    return lines[0]


def events(response: http.client.HTTPResponse) -> Iterator[Any]:
    """The rest of a stream, as it arrives: JSON values, and "[DONE]"."""
    while line := response.readline():
        assert line.startswith(b"data: ") and response.readline() == b"\n", line
        yield "[DONE]" if line == b"data: [DONE]\n" else json.loads(line[6:].decode())


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: Any

    @classmethod
    def read(cls, connection: http.client.HTTPConnection) -> Self:
        response = connection.getresponse()
        reply = cls(response.status, response.headers, json.loads(response.read().decode()))
        connection.close()
        return reply

    def error(self, status: int) -> Any:
        """The error, once its status and shape have been checked."""
        assert self.status == status, self.body
        assert self.headers["Content-Type"] == "application/json"
        error = self.body["error"]
        assert set(error) == {"message", "type", "param", "code"}
        assert error["message"] and error["type"]
        return error


class Node:
    """A `troupe serve` process on a free port. Leaving its `with` block stops it."""

    def __init__(
        self,
        *arguments: object,
        env: Environment | None = None,
        inside: Iterable[str] = (),
        program: Command = SERVE,
    ) -> None:
        """`inside` is a command, such as nsenter, that replaces itself with the program."""
        self._folder = tempfile.TemporaryDirectory(prefix="troupe-node-")
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*inside, *program, *with_defaults(arguments, "--port", 0)],
                env={**os.environ, **(env or {})},
                stdout=log,
                stderr=log,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """A node that crashed, or that hangs when asked to stop, fails its test."""
        try:
            self.process.terminate()
            assert self.process.wait(PATIENCE_S) == 0
        finally:
            self.process.kill()
            print(self.log)
            self._folder.cleanup()

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_for_log(self, pattern: str, patience_s: float = PATIENCE_S) -> re.Match[str]:
        def search() -> re.Match[str] | None:
            alive = self.process.poll() is None
            found = re.search(pattern, self.log, re.MULTILINE)
            assert found or alive, f"the node ended:\n{self.log}"
            return found

        return wait_for(search, f"a log line like {pattern!r}", patience_s)

    def wait_until_ready(self, patience_s: float = PATIENCE_S) -> Self:
        self.wait_for_log(r' ready$|"message":"ready"', patience_s)
        return self

    @cached_property
    def port(self) -> int:
        return int(self.wait_for_log(r"listening on http://127\.0\.0\.1:(\d+)\D")[1])

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @cached_property
    def client(self) -> openai.OpenAI:
        """Checks every reply against the SDK's types."""
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="unused",
            max_retries=0,
            timeout=PATIENCE_S,
            _strict_response_validation=True,
        )

    def connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), PATIENCE_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def send(
        self, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> http.client.HTTPConnection:
        """Sends a GET, or a POST of bytes or JSON, and leaves the reply unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        connection.sock = self.connect()
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, content, headers or {})
        return connection

    def ask(
        self, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Reply:
        return Reply.read(self.send(path, body, headers))

    def complete(self, **body: object) -> Any:
        reply = self.ask("/v1/completions", body)
        assert reply.status == 200, reply.body
        return reply.body

    def complete_together(self, requests: Iterable[object]) -> list[Any]:
        """Holds the process still while they are sent, so that even quick ones overlap."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            connections = [self.send("/v1/completions", request) for request in requests]
        finally:
            self.process.send_signal(signal.SIGCONT)
        return [Reply.read(connection).body for connection in connections]

    def instances(self) -> Any:
        return self.ask("/status").body["instances"]

    def wait_for_load(self, **wanted: int) -> None:
        """Waits until fields of /status, summed over the instances, have these values."""

        def reached() -> bool:
            instances = self.instances()
            return {key: sum(each[key] for each in instances) for key in wanted} == wanted

        wait_for(reached, f"a load of {wanted}")

    def wait_until_idle(self) -> None:
        self.wait_for_load(running=0, waiting=0, kv_used_tokens=0)
