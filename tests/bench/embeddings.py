"""Compares /v1/embeddings on all-MiniLM-L6-v2 with BentoML and ONNX Runtime, or overloads it.

A shared machine's speed drifts, so the rivals are measured in turn, round after round, and each
ratio is taken within a round. Needs the build that scripts/test makes, and requirements.txt.
"""

import argparse
import contextlib
import json
import os
import random
import re
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CLIENTS = 64
MOST_CONNECTIONS = 900


def make_sentences(tokenizer: Tokenizer, count: int) -> list[str]:
    """Common words, about 20 to a sentence, and from 3 to 150."""
    rng = random.Random(1)
    words = [word for word in map(tokenizer.id_to_token, range(2000, 12000)) if word.isalpha()]
    lengths = (min(max(round(rng.lognormvariate(2.8, 0.7)), 3), 150) for _ in range(count))
    return [" ".join(rng.choices(words, k=length)).capitalize() + "." for length in lengths]


@dataclass(frozen=True)
class Server:
    port: int
    path: str

    def body(self, sentence: str) -> bytes:
        if self.path == "/embed":
            return json.dumps({"sentences": [sentence]}).encode()
        return json.dumps({"model": MODEL, "input": sentence, "encoding_format": "base64"}).encode()

    def load(
        self, sentences: Sequence[str], arrivals: Sequence[float] = ()
    ) -> tuple[float, list[tuple[int, float]]]:
        """Sends one sentence a request, at the given times or else from CLIENTS connections.
        Returns the time taken, and each one's status and latency. It uses bare sockets, because
        it shares the servers' cores."""
        head = f"POST {self.path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        requests = [
            f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
            for body in map(self.body, sentences)
        ]
        replies: dict[int, tuple[int, float]] = {}
        with contextlib.ExitStack() as stack:
            poller = stack.enter_context(select.epoll())
            idle = [
                stack.enter_context(socket.create_connection(("127.0.0.1", self.port)))
                for _ in range(MOST_CONNECTIONS if arrivals else CLIENTS)
            ]
            for connection in idle:
                poller.register(connection, select.EPOLLIN)
            busy: dict[int, tuple[socket.socket, int, float, bytearray]] = {}
            sent = 0
            start = time.perf_counter()
            while len(replies) < len(requests):
                wait = None
                while idle and sent < len(requests):
                    now = time.perf_counter()
                    due = start + arrivals[sent] if arrivals else now
                    if due > now:
                        wait = due - now
                        break
                    connection = idle.pop()
                    connection.sendall(requests[sent])
                    busy[connection.fileno()] = (connection, sent, due, bytearray())
                    sent += 1
                for number, _ in poller.poll(wait):
                    if number not in busy or not (part := busy[number][0].recv(1 << 16)):
                        sys.exit("the server closed a connection")
                    connection, index, due, received = busy[number]
                    received += part
                    if is_whole(received):
                        replies[index] = (int(received[9:12]), time.perf_counter() - due)
                        idle.append(busy.pop(number)[0])
            return time.perf_counter() - start, [replies[index] for index in range(sent)]

    def rate(self, sentences: Sequence[str]) -> float:
        seconds, replies = self.load(sentences)
        if (statuses := Counter(status for status, _ in replies)).keys() != {200}:
            sys.exit(f"{self.path} answered {dict(statuses)}")
        return len(sentences) / seconds

    def ask(self, sentence: str) -> Any:
        body = self.body(sentence).replace(b'"base64"', b'"float"')
        url = f"http://127.0.0.1:{self.port}{self.path}"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            reply = json.load(response)
        return reply[0] if self.path == "/embed" else reply["data"][0]["embedding"]


def is_whole(reply: bytearray) -> bool:
    end = reply.find(b"\r\n\r\n")
    length = re.search(rb"(?i)content-length: (\d+)", reply[: max(end, 0)])
    return length is not None and len(reply) >= end + 4 + int(length[1])


@contextlib.contextmanager
def serve(command: Sequence[object], path: str, folder: Path | None = None) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Server(free.getsockname()[1], path)
    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(server.port)]
    quiet = {**os.environ, "BENTOML_DO_NOT_TRACK": "true"}
    with subprocess.Popen(arguments, cwd=folder, env=quiet, stdout=sys.stderr) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    server.ask("ready")
                    break
                time.sleep(0.1)
            else:
                sys.exit(f"{command[0]} ended before it was ready")
            yield server
        finally:
            process.terminate()


def serve_troupe(args: argparse.Namespace, *flags: object) -> Any:
    command = [args.program, "serve", MODEL, "--device", "cpu", "--threads", args.threads]
    return serve([*command, "--log-level", "error", *flags, *args.flags.split()], "/v1/embeddings")


def print_rows(figures: dict[str, list[float]]) -> None:
    print("\n| | median (range) |\n|---|---|")
    for row, values in figures.items():
        style = ".0f" if max(values) > 100 else ".3g"
        low, middle, high = min(values), statistics.median(values), max(values)
        print(f"| {row} | {middle:{style}} ({low:{style}}-{high:{style}}) |")


def compare(args: argparse.Namespace, tokenizer: Tokenizer, sentences: list[str]) -> None:
    from embedding_peers import BENTO_SERVICE, OnnxPeer  # Overloading needs no peer.

    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        troupe = stack.enter_context(serve_troupe(args))
        onnx = OnnxPeer(args.threads, scratch)
        vectors = [onnx.embed(args.onnx_graph, onnx.batches(tokenizer, sentences[:1], 1)[0])[0]]
        by_length = sorted(sentences, key=lambda text: len(tokenizer.encode(text).ids))
        ready_made = onnx.batches(tokenizer, by_length, args.onnx_batch)
        onnx.rate(args.onnx_graph, ready_made[::-8])
        rivals: dict[str, Callable[[], float]] = {
            "Troupe": lambda: troupe.rate(sentences),
            "ONNX Runtime": lambda: onnx.rate(args.onnx_graph, ready_made),
        }
        if args.bento_workers > 0:
            service = BENTO_SERVICE.format(
                model=MODEL,
                workers=args.bento_workers,
                threads=args.threads // args.bento_workers,
                inner_batch=args.bento_batch,
            )
            (scratch / "service.py").write_text(service)
            command = [sys.executable, "-m", "bentoml", "serve", "service:Embedder"]
            bento = stack.enter_context(serve(command, "/embed", scratch))
            bento.rate(sentences[:400])  # Its dispatcher learns how long batches take.
            vectors.append(bento.ask(sentences[0]))
            rivals["BentoML"] = lambda: bento.rate(sentences)
        ours = troupe.ask(sentences[0])
        if any(sum(a * b for a, b in zip(ours, each, strict=True)) < 0.9999 for each in vectors):
            sys.exit("the rivals do not compute the same vectors")

        figures = defaultdict(list)
        for _ in range(args.rounds):
            rates = {name: measure() for name, measure in rivals.items()}
            for name, rate in rates.items():
                figures[f"{name}, sentences/s"].append(rate)
                if name != "Troupe":
                    figures[f"Ratio to {name}"].append(rates["Troupe"] / rate)
    print_rows(figures)


def overload(args: argparse.Namespace, sentences: list[str], lengths: list[int]) -> None:
    mean = statistics.mean(lengths)
    shares = dict(zip(sentences, (each / mean for each in lengths), strict=True))
    rng = random.Random(2)
    figures = defaultdict(list)
    with (
        serve_troupe(args) as unlimited,
        serve_troupe(args, "--max-latency", f"{args.limit_ms}ms") as limited,
    ):
        for _ in range(args.rounds):
            capacity = unlimited.rate(sentences)
            offered = rng.choices(sentences, k=round(args.overload * capacity * args.seconds))
            arrivals = accumulate(rng.expovariate(args.overload * capacity) for _ in offered)
            seconds, replies = limited.load(offered, list(arrivals))
            if not {status for status, _ in replies} <= {200, 429, 503}:
                sys.exit(f"the server answered {Counter(status for status, _ in replies)}")
            answered = sorted(1000 * latency for status, latency in replies if status == 200)
            in_time = sum(latency <= args.limit_ms for latency in answered)
            # By tokens, since short sentences are the likelier to be admitted.
            useful = sum(
                shares[text]
                for text, (status, latency) in zip(offered, replies, strict=True)
                if status == 200 and 1000 * latency <= args.limit_ms
            )
            figures["Capacity, sentences/s"].append(capacity)
            figures["Tokens in time, % of capacity"].append(100 * useful / seconds / capacity)
            figures["In time, % of the answered"].append(100 * in_time / len(answered))
            figures["Median latency, ms"].append(statistics.median(answered))
            figures["p99 latency, ms"].append(answered[len(answered) * 99 // 100])
    print_rows(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/troupe")
    parser.add_argument("--flags", default="", help="further flags for troupe serve")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sentences", type=int, default=600, help="in each round")
    parser.add_argument("--onnx-graph", choices=["exported", "fused"], default="fused")
    parser.add_argument("--onnx-batch", type=int, default=4)
    parser.add_argument("--bento-workers", type=int, default=2, help="0 leaves BentoML out")
    parser.add_argument("--bento-batch", type=int, default=8, help="for sentence-transformers")
    parser.add_argument("--overload", type=float, help="offer this many times the capacity instead")
    parser.add_argument("--limit-ms", type=int, default=250, help="--max-latency, under overload")
    parser.add_argument("--seconds", type=float, default=5, help="of overload in each round")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    sentences = make_sentences(tokenizer, args.sentences)
    lengths = [len(tokenizer.encode(text).ids) for text in sentences]
    print(f"{min(lengths)} to {max(lengths)} tokens, {statistics.mean(lengths):.1f} on average")
    if args.overload:
        overload(args, sentences, lengths)
    else:
        compare(args, tokenizer, sentences)


if __name__ == "__main__":
    main()
