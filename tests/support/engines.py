"""OpenAI-compatible servers for a node to use as upstream engines: a mock, and llama-server."""

import json
import os
import select
import shutil
import socket
import string
import subprocess
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

import pytest

from support.nodes import reserved_port

# Longer than any test waits, so that giving up never passes for the awaited event.
GIVE_UP_S = 120


class Call(BaseHTTPRequestHandler):
    """One request to a mock, with the ways to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "MockEngine"

    def log_message(self, *_: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        if self.path in self.server.pages:
            self.reply(self.server.pages[self.path])
            return
        assert self.path == "/v1/models"
        listing = [{"id": name, "max_model_len": 4096} for name in self.server.models]
        self.reply({"object": "list", "data": listing}, self.server.health)

    def do_POST(self) -> None:
        self.text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.body = json.loads(self.text)
        self.server.requests.append((self.path, dict(self.headers), self.text))
        self.server.busy.add(self)
        try:
            self.server.answer(self)
        finally:
            self.server.busy.remove(self)

    def reply(self, body: object, status: int = 200, retry_after: str = "") -> None:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        if retry_after:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(content)

    def refuse(self, status: int, retry_after: str = "") -> None:
        error = {"message": f"mock {status}", "type": "mock", "param": None, "code": None}
        self.reply({"error": error}, status, retry_after)

    def begin_events(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream; charset=utf-8")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def begin_stream(self) -> None:
        self.begin_events()
        self.send_delta({"role": "assistant", "content": ""})

    def send_chunk(self, text: str) -> None:
        """An empty one ends the body."""
        self.wfile.write(b"%x\r\n%b\r\n" % (len(text.encode()), text.encode()))
        self.server.bytes_streamed += len(text)

    def send_delta(self, delta: object, finish: str | None = None) -> None:
        event = self._envelope("chat.completion.chunk", delta=delta, finish_reason=finish)
        self.send_chunk(f"data: {json.dumps(event)}\n\n")

    def _envelope(self, kind: str, **choice: object) -> dict[str, object]:
        return {
            "id": "mock",
            "object": kind,
            "created": 1,
            "model": self.body["model"],
            "choices": [{"index": 0, **choice}],
        }

    def chat(self, word: str = "w ") -> None:
        """Says the word `max_tokens` times, the only limit that it knows, or else 100 times."""
        count = self.body.get("max_tokens", 100)
        if not self.body.get("stream"):
            message = {"role": "assistant", "content": word * count}
            self.reply(self._envelope("chat.completion", message=message, finish_reason="length"))
            return
        self.begin_stream()
        for _ in range(count):
            self.send_delta({"content": word})
        self.send_delta({}, "length")
        self.send_chunk("data: [DONE]\n\n")
        self.send_chunk("")

    def complete(self, *deltas: dict[str, Any], finish: str = "stop", **choice: object) -> None:
        """Sends the deltas, or a message that joins them. The prompt has 20 tokens, 8 cached."""
        usage = {"prompt_tokens": 20, "completion_tokens": len(deltas)}
        counted = {"usage": {**usage, "prompt_tokens_details": {"cached_tokens": 8}}}
        if not self.body.get("stream"):
            choice.update(message=joined(deltas), finish_reason=finish)
            self.reply({**self._envelope("chat.completion", **choice), **counted})
            return
        self.begin_stream()
        for delta in deltas:
            self.send_delta(delta)
        last = self._envelope("chat.completion.chunk", delta={}, finish_reason=finish, **choice)
        self.send_chunk(f"data: {json.dumps(last)}\n\n")
        if self.body.get("stream_options", {}).get("include_usage"):
            self.send_chunk(f"data: {json.dumps({'choices': [], **counted})}\n\n")
        self.send_chunk("data: [DONE]\n\n")
        self.send_chunk("")

    def crash(self) -> None:
        self.connection.shutdown(socket.SHUT_RDWR)

    def hang(self) -> None:
        """Says nothing until the other end closes the connection."""
        select.select([self.connection], [], [], GIVE_UP_S)
        self.close_connection = True


def joined(deltas: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The message that a stream's deltas make."""
    message: dict[str, Any] = {"role": "assistant"}
    for delta in deltas:
        for key in delta.keys() - {"tool_calls"}:
            message[key] = message.get(key, "") + delta[key]
        for piece in delta.get("tool_calls", []):
            calls = message.setdefault("tool_calls", [])
            if "id" in piece:
                calls.append({**piece, "function": dict(piece["function"])})
            else:
                calls[-1]["function"]["arguments"] += piece["function"]["arguments"]
    return message


def chat_only(answer: Callable[[Call], None]) -> Callable[[Call], None]:
    """Answers chat completions so, and any other route as a web framework that lacks it."""

    def route(call: Call) -> None:
        if call.path == "/v1/chat/completions":
            answer(call)
        else:
            call.reply({"detail": "Not Found"}, 404)

    return route


class MockEngine(ThreadingHTTPServer):
    """Answers every POST with `answer`. A test may change that, `models` and `health`."""

    request_queue_size = 128

    def __init__(self, answer: Callable[[Call], None] = Call.chat) -> None:
        super().__init__(("127.0.0.1", 0), Call)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = answer
        self.models = ["mock"]
        self.health = 200
        # What a GET of each path gives. One for /v1/models replaces the two above.
        self.pages: dict[str, object] = {}
        # Each one's path, headers and body.
        self.requests: list[tuple[str, dict[str, str], str]] = []
        self.busy: set[Call] = set()
        self.bytes_streamed = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


def write_tiny_gguf(path: Path) -> None:
    """A Llama with random weights, whose likeliest token is always a letter."""
    import gguf
    import numpy as np

    hidden, letters = 64, ["▁", *string.ascii_lowercase]
    kind = gguf.TokenType
    kinds = [kind.UNKNOWN, kind.CONTROL, kind.CONTROL] + [kind.BYTE] * 256
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *letters]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(1 << 16)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types(kinds + [kind.NORMAL] * len(letters))

    random = np.random.default_rng(1)

    def matrix(rows: int) -> Any:
        return random.normal(0, 0.2, (rows, hidden)).astype(np.float32)

    output = matrix(len(tokens))
    output[: -len(letters)] = 0
    writer.add_tensor("token_embd.weight", matrix(len(tokens)))
    writer.add_tensor("output.weight", output)
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(hidden, np.float32))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        writer.add_tensor(f"blk.0.{name}.weight", matrix(hidden))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaServer:
    """A running llama-server with one slot, which serves "tiny-gguf" to those who have KEY."""

    KEY = "engine-key"

    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.process = process
        self.url = f"http://127.0.0.1:{port}"

    def ask(self, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self.KEY}", "Content-Type": "application/json"}
        content = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, content, headers)
        with urllib.request.urlopen(request, timeout=GIVE_UP_S) as response:
            return json.load(response)

    def answer(self, call: Call, cut_after: int | None = None) -> None:
        """Answers a mock's request, which makes the mock a proxy.

        With `cut_after`, a stream breaks off in the middle of the event that follows so many.
        """
        headers = {"Authorization": f"Bearer {self.KEY}", "Content-Type": "application/json"}
        with closing(HTTPConnection(self.url.removeprefix("http://"), timeout=GIVE_UP_S)) as link:
            link.request("POST", call.path, call.text.encode(), headers)
            response = link.getresponse()
            if not response.headers["Content-Type"].startswith("text/event-stream"):
                call.reply(response.read(), response.status)
                return
            call.begin_events()
            events = 0
            for line in response:
                if events == cut_after and line.startswith(b"data: "):
                    call.send_chunk(line[:20].decode())
                    call.crash()
                    return
                call.send_chunk(line.decode())
                events += line == b"\n"
            call.send_chunk("")

    def is_ready(self) -> bool:
        assert self.process.poll() is None, "llama-server ended"
        with suppress(urllib.error.URLError):
            return bool(self.ask("/health"))
        return False


def find_llama_server() -> str:
    """Returns the program, or skips the test."""
    program = os.environ.get("TROUPE_LLAMA_SERVER") or shutil.which("llama-server")
    if not program:
        pytest.skip("llama-server is not on PATH, and TROUPE_LLAMA_SERVER does not name it")
    return program


@contextmanager
def llama_server(program: str, model: Path, *flags: str) -> Iterator[LlamaServer]:
    command = [program, "--model", str(model), "--host", "127.0.0.1"]
    command += ["--alias", "tiny-gguf", "--api-key", LlamaServer.KEY, "--chat-template", "chatml"]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", "65536", *flags]
    with reserved_port() as port, subprocess.Popen([*command, "--port", str(port)]) as process:
        try:
            yield LlamaServer(process, port)
        finally:
            process.kill()
