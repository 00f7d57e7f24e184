"""Measures fail-over, balancing, the cost of a hop and idle membership, beside nginx.

Real processes with simulated devices talk over loopback with a cluster key. Each figure is a
median of the rounds, with its range. Needs tests/requirements.txt and nginx; TROUPE_BINARY picks
the program.
"""

import itertools
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cluster_lab import BATCH_SIZE, MODEL, Figures, Lab, bench, online, run_parts

# isort: split
from support.nodes import Node, events, wait_for

PEER = "nginx least_conn"
POLICIES = ["earliest-finish", "virtual-time", "round-robin"]
#: It falls to the slow node's pace when flooded, so it gets a fifth of the requests.
SLOW_POLICY = "round-robin"
UNEVEN_STEPS_MS = [20.0, 20.0, 200.0]
#: About 20 s of work for each of those nodes.
SATURATING_REQUESTS = [50 * BATCH_SIZE, 50 * BATCH_SIZE, 5 * BATCH_SIZE]
UNEVEN_REQUEST = {"input_tokens": 16, "output_tokens": 16}


def interrupt_a_reply(fault: signal.Signals) -> tuple[float, float]:
    """The seconds that a stream stood still when its writer got `fault`, and those of a replay."""
    prompt_tokens, written, reply_tokens = 128, 20, 40
    request = {"model": MODEL, "prompt": "p" * prompt_tokens, "max_tokens": reply_tokens, "seed": 1}
    with Lab() as lab:
        door, workers = lab.cluster([20, 20])
        stream = events(door.send("/v1/completions", {**request, "stream": True}).getresponse())
        text, arrivals = "", []
        for event in itertools.takewhile(lambda each: each != "[DONE]", stream):
            if "error" in event:
                sys.exit(f"the reply did not survive {fault.name}: {event}")
            arrivals.append(time.monotonic())
            text += event["choices"][0]["text"]
            if len(arrivals) == written:
                next(filter(is_writing, workers)).process.send_signal(fault)
        if text != door.complete(**request)["choices"][0]["text"]:
            sys.exit(f"{fault.name} changed the reply")
        replay = bench(door.url, input_tokens=prompt_tokens + written, output_tokens=1)
    pause = max(after - before for before, after in itertools.pairwise(arrivals[written - 1 :]))
    return pause, replay["ttft_s"]["p50"]


def is_writing(worker: Node) -> bool:
    status = worker.ask("/status").body
    own_name = status["nodes"][0]["name"]
    return any(each["running"] for each in status["instances"] if each["node"] == own_name)


def failover(rounds: int) -> Figures:
    for _ in range(rounds):
        for name, fault in [("kill -9", signal.SIGKILL), ("SIGSTOP", signal.SIGSTOP)]:
            pause, replay = interrupt_a_reply(fault)
            yield f"{name}: pause in the stream, ms", 1000 * pause
            yield f"{name}: of which the replay, ms", 1000 * replay


def bench_together(loads: dict[str, tuple[str, dict[str, Any]]], seed: int) -> dict[str, Any]:
    """The devices only wait, so rivals can run at once, and meet the same noise of the machine."""
    with ThreadPoolExecutor(len(loads)) as threads:
        runs = {
            name: threads.submit(bench, url, **UNEVEN_REQUEST, **flags, seed=seed)
            for name, (url, flags) in loads.items()
        }
    return {name: run.result() for name, run in runs.items()}


def balance(rounds: int) -> Figures:
    with Lab() as lab:
        urls = {name: lab.cluster(UNEVEN_STEPS_MS, "--balancer", name)[0].url for name in POLICIES}
        urls[PEER] = lab.nginx(lab.alone(UNEVEN_STEPS_MS))
        singles = lab.alone(UNEVEN_STEPS_MS)
        flooded = lab.cluster(UNEVEN_STEPS_MS)[0]
        total = sum(SATURATING_REQUESTS)

        # Twice the streams that the batches hold, so that no place need ever be empty.
        alone = {
            node.url: (node.url, {"concurrency": 2 * BATCH_SIZE, "requests": requests})
            for node, requests in zip(singles, SATURATING_REQUESTS, strict=True)
        }
        joint = {
            f"96 streams: {name}": (
                url,
                {"concurrency": 96, "requests": total // (5 if name == SLOW_POLICY else 1)},
            )
            for name, url in urls.items()
        }
        # Only behind queues this long does a request finish earliest on the slow node.
        joint["512 streams: earliest-finish"] = flooded.url, {"concurrency": 512, "requests": total}

        for seed in range(rounds):
            full = bench_together(alone | joint, 2 * seed)
            capacity = sum(full[name]["requests_per_s"] for name in alone)
            yield "sum of the three nodes alone, requests/s", capacity
            for name in joint:
                yield f"% of that sum, {name}", 100 * full[name]["requests_per_s"] / capacity
            arrivals = {
                name: (url, {"rate": 0.7 * capacity, "requests": 700}) for name, url in urls.items()
            }
            arrivals[SLOW_POLICY][1]["requests"] //= 5  # Its queue only grows.
            partial = bench_together(arrivals, 2 * seed + 1)
            for percentile, name in itertools.product(["p50", "p99"], urls):
                whole = partial[name]["e2e_s"][percentile]
                yield f"{percentile} whole request at 70% load, ms: {name}", 1000 * whole


def hop(rounds: int) -> Figures:
    with Lab() as lab:
        door, workers = lab.cluster([2])
        urls = {"direct": workers[0].url, "front door": door.url, PEER: lab.nginx(workers)}
        for _ in range(2 * rounds + 1):
            medians = {
                name: bench(url, requests=200, input_tokens=32, output_tokens=2)["ttft_s"]["p50"]
                for name, url in urls.items()
            }
            direct = medians.pop("direct")
            yield "median first token, direct, ms", 1000 * direct
            for name, median in medians.items():
                yield f"added by a hop, ms: {name}", 1000 * (median - direct)


def cpu_seconds(node: Node) -> float:
    fields = Path(f"/proc/{node.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def await_agreement(nodes: list[Node]) -> None:
    for node in nodes:

        def lists_all(asked: Node = node) -> bool:
            return online(asked) == len(nodes)

        wait_for(lists_all, f"every node to list {len(nodes)} instances")


def membership(rounds: int) -> Figures:
    window_s = 8
    with Lab() as lab:
        nodes = [lab.start(*lab.model(20), *lab.member(None))]
        nodes += [lab.start(*lab.model(20), *lab.member(nodes[0])) for _ in range(31)]
        for seed in range(rounds):
            await_agreement(nodes)
            before = [cpu_seconds(node) for node in nodes]
            time.sleep(window_s)
            used = [cpu_seconds(node) - at for node, at in zip(nodes, before, strict=True)]
            yield "CPU of 32 idle nodes, % of a core: mean", 100 * statistics.mean(used) / window_s
            yield "CPU of 32 idle nodes, % of a core: busiest", 100 * max(used) / window_s

            start = time.monotonic()
            newcomer = lab.start(*lab.model(20), *lab.member(nodes[seed % len(nodes)]))
            await_agreement([*nodes, newcomer])
            yield "from a 33rd's launch until all list all, ms", 1000 * (time.monotonic() - start)
            newcomer.process.terminate()
            newcomer.process.wait()


PARTS: dict[str, tuple[Callable[[int], Figures], str]] = {
    "failover": (failover, "500 ms plus the replay after a kill; 5 s plus it after a freeze"),
    "balance": (balance, "at speeds 10:10:1, 95% of the sum, and a p99 no worse than nginx's"),
    "hop": (hop, "a front door adds under 1 ms"),
    "membership": (membership, "agreement within 2 s; each node under 2% CPU"),
}


if __name__ == "__main__":
    run_parts(__doc__, PARTS)
