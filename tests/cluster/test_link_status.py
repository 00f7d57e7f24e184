"""What /status, the metrics, `troupe status` and the dashboard say of the links between nodes."""

import itertools
import re

import pytest
from support.browser import headless_chromium
from support.clusters import Cluster
from support.machines import Switch, can_make_machines
from support.nodes import run_troupe, wait_for


def links(node):
    return {(each["from"], each["to"]): each for each in node.status()["links"]}


def test_measured_links_are_shown_everywhere(cluster):
    door = cluster.start("door")
    assert door.status()["links"] == []
    for name, layers in {"a": "0:2", "b": "2:4"}.items():
        cluster.start(name, *cluster.simulated(), "--layers", layers)
    door.wait_for_workers("a", "b")
    wait_for(lambda: all(each["round_trip_s"] for each in links(door).values()), "round trips")
    wait_for(lambda: links(door)["a", "b"]["bytes_per_s"], "a bandwidth")
    assert set(links(door)) == set(itertools.permutations(["door", "a", "b"], 2))
    assert all(each["reachable"] is True for each in links(door).values())

    text = run_troupe("status", "--url", door.url).stdout
    assert re.search(r"^a +\S+ +2 of 2 +[\d.]+ ms to \w+ +[\d.]+ Mbit/s to \w+$", text, re.M), text

    metrics = cluster["a"].send("/metrics").getresponse().read().decode()
    for name in "round_trip_seconds", "bytes_per_second":
        found = re.search(rf'^troupe_link_{name}{{peer="b",address="[^"]+"}} (.+)$', metrics, re.M)
        assert found and float(found[1]) > 0

    with headless_chromium() as page:
        page.open(door.url)
        page.wait_for_texts("#link-rows .node", "door", "a", "b")
        _, _, itself, to_b = page.texts("#link-rows tr:nth-child(2) td")
        assert itself == "" and re.fullmatch(r"[\d.,]+ [MG]bit/s · [\d.]+ m?s", to_b)
        assert page.faults() == []


def test_two_machines_that_cannot_reach_each_other_are_named(tmp_path):
    if not can_make_machines():
        pytest.skip("this system does not let users make network namespaces")
    with Switch() as switch, Cluster(tmp_path) as cluster:
        machines = {name: switch.add_machine() for name in ("door", "a", "b")}
        for name, machine in machines.items():
            cluster.start(name, "--join", machines["door"].address, *cluster.key, machine=machine)
        door, pairs = cluster["door"], list(itertools.permutations("ab"))

        def unreachable():
            return {pair for pair, link in links(door).items() if not link["reachable"]}

        wait_for(lambda: len(links(door)) == 6 and not unreachable(), "every link")
        for one, other in pairs:
            machines[one].drop_packets_to(machines[other])
        assert door.wait_for_problem("reach") == "The nodes a and b cannot reach each other."
        assert unreachable() == set(pairs) and links(door)["a", "b"]["round_trip_s"] is None
        for one, other in pairs:
            machines[one].find_again(machines[other])
        wait_for(lambda: not unreachable() and not door.status()["problems"], "the cut to heal")
