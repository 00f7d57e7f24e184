"""Nodes on machines of their own, with a network that can be cut."""

import pytest
from support.clusters import SHORT, Stream
from support.machines import Switch, can_make_machines
from support.nodes import wait_for


@pytest.fixture
def switch():
    if not can_make_machines():
        pytest.skip("this system does not let users make network namespaces")
    with Switch() as made:
        yield made


def test_a_machine_joins_with_only_a_host_and_a_key(switch, cluster):
    one, two, three = (switch.add_machine() for _ in range(3))
    cluster.start("a", *cluster.simulated(), "--cluster", "0.0.0.0", *cluster.key, machine=one)
    cluster.start("b", *cluster.simulated(), "--join", one.address, *cluster.key, machine=two)
    door = cluster.start("door", "--join", two.address, *cluster.key, machine=three)
    assert (cluster["b"].endpoint, door.endpoint) == ("10.0.0.2:7470", "10.0.0.3:7470")
    door.wait_for_workers("a", "b").complete(**SHORT)
    addresses = {node["name"]: node["address"] for node in door.status()["nodes"]}
    assert addresses == {"door": None, "a": "10.0.0.1:7470", "b": "10.0.0.2:7470"}


def test_both_sides_of_a_partition_serve_and_then_find_each_other_again(switch, cluster):
    machines = {name: switch.add_machine() for name in ("a", "b", "door")}
    everyone = ",".join(machine.address for machine in machines.values())
    for name, machine in machines.items():
        model = [] if name == "door" else cluster.simulated()
        flags = ["--join", everyone, *cluster.key, "--balancer", "round-robin"]
        cluster.start(name, *model, *flags, machine=machine)
    door, cut_off = (cluster[name].wait_for_workers("a", "b") for name in ("door", "a"))
    request = {**SHORT, "max_tokens": 400}
    # In turn, these go to a, a and b: the first and last must cross the cut.
    streams = [Stream(node, request) for node in (door, cut_off, cut_off)]
    switch.cut_off(machines["a"])
    across, unbroken, back = (stream.finish() for stream in streams)
    assert across == unbroken == back
    assert "silent" in door.wait_for_log("lost a at .*")[0]
    door.wait_for_workers("b").wait_until_idle()
    cut_off.wait_for_workers("a").wait_until_idle()

    switch.plug(machines["a"])
    for name in machines:
        cluster[name].wait_for_workers("a", "b")
    before = door.by_node("served")["a"]
    for _ in range(2):
        door.complete(**SHORT)
    wait_for(lambda: door.by_node("served")["a"] == before + 1, "work to cross the healed cut")
    wait_for(lambda: not door.status()["problems"], "the problem to be cleared")
