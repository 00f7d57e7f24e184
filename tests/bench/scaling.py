"""Measures what a request costs the server as each of its parts grows tenfold, up to its limit.

The figures are the server's CPU time and the rise of its peak resident memory, so a busy machine
changes little. Each size has a fresh server, capped in memory and CPU time. The device is
simulated wherever the model's arithmetic would hide the server's own work. TROUPE_BINARY picks the
program.
"""

import argparse
import http.client
import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from cluster_lab import Lab

# isort: split
from support.nodes import MODELS, Node
from support.resources import CAPPED, cpu_seconds, memory_mib, reset_peak_memory, write_roomy_config

SENTENCE = "the server reads a long request and then it answers in time "
LETTER_A = json.loads((MODELS / "qwen3/tokenizer.json").read_text())["model"]["vocab"]["a"]
HELLO = [{"role": "user", "content": "hi"}]
#: Keeps one request from finding another's prompt in the prefix cache.
serial = count()


def text(size: int) -> str:
    return f"{next(serial)} {SENTENCE * (size // len(SENTENCE) + 1)}"[:size]


def post(path: str, body: object, headers: bytes = b"", chunk: int = 0) -> bytes:
    content = json.dumps(body).encode()
    head = b"POST %s HTTP/1.1\r\n%s" % (path.encode(), headers)
    if not chunk:
        return head + b"Content-Length: %d\r\n\r\n%s" % (len(content), content)
    parts = [content[at : at + chunk] for at in range(0, len(content), chunk)] + [b""]
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in parts)
    return head + b"Transfer-Encoding: chunked\r\n\r\n" + chunks


def completion(headers: bytes = b"", chunk: int = 0, **fields: object) -> bytes:
    body = {"model": "m", "prompt": "hi", "max_tokens": 1, "ignore_eos": True, **fields}
    return post("/v1/completions", body, headers, chunk)


def chat(**fields: object) -> bytes:
    return post(
        "/v1/chat/completions", {"model": "m", "messages": HELLO, "max_tokens": 1, **fields}
    )


def keys(size: int) -> dict[str, int]:
    return {f"k{index}": 0 for index in range(size)}


def object_schema(size: int) -> dict[str, object]:
    names = [f"{next(serial)}_field" for _ in range(size)]
    properties = {name: {"type": "string"} for name in names}
    return {"type": "object", "properties": properties, "required": names}


def with_schema(schema: object) -> bytes:
    return chat(response_format={"type": "json_schema", "json_schema": {"schema": schema}})


def with_tools(size: int) -> bytes:
    functions = [{"name": f"f{index}", "parameters": object_schema(5)} for index in range(size)]
    return chat(tools=[{"function": each} for each in functions], tool_choice="required")


def tool_rounds(size: int) -> bytes:
    messages: list[object] = [*HELLO]
    for index in range(size):
        call = {"id": f"c{index}", "function": {"name": "f", "arguments": json.dumps(keys(5))}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{index}", "content": text(100)})
    return chat(messages=messages, tools=[{"function": {"name": "f"}}])


def near_misses(stops: int, length: int) -> bytes:
    """The model writes only "a", so that every stop string all but matches at every place."""
    half = "a" * (length // 2)
    stop = ["a" * (length - 1) + "b"] + [f"{half}{index:02}{half[2:]}" for index in range(1, stops)]
    return completion(model="tiny", max_tokens=2000, logit_bias={LETTER_A: 100}, stop=stop)


@dataclass
class Part:
    name: str
    sizes: tuple[int, ...]
    request: Callable[[int], bytes]
    #: The size is the number of requests, which are sent without waiting.
    pipelined: bool = False


PARTS = [
    Part("body bytes", (160_000, 1_600_000, 16_000_000), lambda n: completion(pad=text(n))),
    Part(
        "body bytes, in chunks of 4",
        (16_000, 160_000, 1_600_000),
        lambda n: completion(chunk=4, pad=text(n)),
    ),
    Part(
        "headers",
        (50, 500, 5000),
        lambda n: completion(b"".join(b"x-%d: 1\r\n" % index for index in range(n))),
    ),
    Part("pipelined requests", (50, 500, 5000), lambda n: completion() * n, pipelined=True),
    Part("JSON values", (40_000, 400_000, 4_000_000), lambda n: completion(pad=[0] * n)),
    Part("JSON keys", (10_000, 100_000, 1_000_000), lambda n: completion(pad=keys(n))),
    Part("prompt bytes", (20_000, 200_000, 2_000_000), lambda n: completion(prompt=text(n))),
    Part(
        "prompt bytes, one word",
        (20_000, 200_000, 2_000_000),
        lambda n: completion(prompt=text(n).replace(" ", "e")),
    ),
    Part("prompts", (20, 200, 2000), lambda n: completion(prompt=[text(1000) for _ in range(n)])),
    Part("n", (1, 12, 120), lambda n: completion(prompt=text(10_000), n=n, max_tokens=100)),
    Part(
        "prompts, with n = 10",
        (2, 20, 200),
        lambda n: completion(prompt=[text(1000) for _ in range(n)], n=10, max_tokens=16),
    ),
    Part("reply tokens", (500, 5000, 50_000), lambda n: completion(max_tokens=n)),
    Part(
        "scored tokens",
        (400, 4000, 40_000),
        lambda n: completion(prompt=text(n), echo=True, logprobs=20),
    ),
    Part(
        "messages",
        (100, 1000, 10_000),
        lambda n: chat(messages=[{"role": "user", "content": text(100)} for _ in range(n)]),
    ),
    Part(
        "parts of a message",
        (100, 1000, 10_000),
        lambda n: chat(
            messages=[{"role": "user", "content": [{"type": "text", "text": text(100)}] * n}]
        ),
    ),
    Part(
        "keys for the template",
        (1000, 10_000, 100_000),
        lambda n: chat(chat_template_kwargs={"extra": keys(n), **keys(n)}),
    ),
    Part("tools, one of them required", (5, 50, 500), with_tools),
    Part("tool calls and their results", (40, 400, 4000), tool_rounds),
    Part("properties of a schema", (50, 500, 5000), lambda n: with_schema(object_schema(n))),
    Part(
        "values of an enum",
        (100, 1000, 10_000),
        lambda n: with_schema({"enum": [text(12) for _ in range(n)]}),
    ),
    Part("stop strings", (6, 60), lambda n: near_misses(n, 1000)),
    Part("bytes of a stop string", (10, 100, 1000), lambda n: near_misses(64, n)),
    Part(
        "embedding inputs",
        (20, 200, 2000),
        lambda n: post("/v1/embeddings", {"model": "e", "input": [text(60) for _ in range(n)]}),
    ),
]


def exchange(node: Node, requests: bytes, responses: int) -> None:
    with node.connect() as connection, connection.makefile("rb") as incoming:
        connection.sendall(requests)
        for _ in range(responses):
            status = incoming.readline()
            body = incoming.read(int(http.client.parse_headers(incoming)["Content-Length"]))
            if b" 200 " not in status:
                sys.exit(f"the request was refused: {body.decode()}")


def costs(services: Path, part: Part, size: int, rounds: int) -> Iterator[tuple[float, float]]:
    """Milliseconds of CPU, and the rise of the peak in MiB."""
    with Lab(keyed=False) as lab:
        node = Node("--config", services, inside=CAPPED)
        lab.end_later(node.process)
        exchange(node.wait_until_ready(), completion(), 1)
        reset_peak_memory(node)
        before = memory_mib(node)
        for _ in range(rounds):
            requests = part.request(size)
            start = cpu_seconds(node)
            exchange(node, requests, size if part.pipelined else 1)
            yield 1000 * (cpu_seconds(node) - start), memory_mib(node, "VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=[part.name for part in PARTS], metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    arguments = parser.parse_args()
    print(f"{'':<28}{'size':>12}{'CPU ms':>10}{'range':>20}{'growth':>8}{'MiB':>8}")
    with tempfile.TemporaryDirectory(prefix="troupe-scaling-") as folder:
        services = write_roomy_config(Path(folder))
        for part in PARTS:
            if arguments.parts and part.name not in arguments.parts:
                continue
            last_ms = 0.0
            for size in part.sizes:
                times, peaks = zip(*costs(services, part, size, arguments.rounds), strict=True)
                ms = statistics.median(times)
                spread = f"{min(times):.1f} to {max(times):.1f}"
                growth = f"{ms / last_ms:.1f}x" if last_ms else ""
                print(
                    f"{part.name:<28}{size:>12,}{ms:>10.1f}{spread:>20}{growth:>8}{peaks[0]:>8.1f}",
                    flush=True,
                )
                last_ms = ms


if __name__ == "__main__":
    main()
