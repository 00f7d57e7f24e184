"""Network namespaces that stand in for machines on one switch. They need no privileges."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from threading import Lock
from typing import Self

from support.nodes import PATIENCE_S

# Keeps a namespace alive, and hands out its sockets, through which a test can reach into it.
KEEPER = """
import socket
channel = socket.socket(fileno=0)
channel.send(b"!")
while channel.recv(1):
    with socket.socket() as made:
        socket.send_fds(channel, [b"!"], [made.fileno()])
"""

SHAPER = "tbf rate {megabits}mbit burst {burst_bytes} latency {buffer_s}s"


def can_make_machines() -> bool:
    probe = "ip link add name switch type bridge && ip link add name one type veth peer name two"
    return subprocess.run(["unshare", "-rn", "sh", "-c", probe]).returncode == 0


def can_shape_links() -> bool:
    probe = "ip link add name one type veth peer name two && tc qdisc add dev one root " + SHAPER
    made = subprocess.run(
        ["unshare", "-rn", "sh", "-c", probe.format(megabits=1, buffer_s=1, burst_bytes=9000)]
    )
    return made.returncode == 0 and os.access("/dev/net/tun", os.R_OK | os.W_OK)


class Machine:
    def __init__(self, unshare: Iterable[str], address: str = "") -> None:
        self.address = address
        self._lock = Lock()
        self._channel, theirs = socket.socketpair()
        with theirs:
            command = [*unshare, sys.executable, "-c", KEEPER]
            self._keeper = subprocess.Popen(command, stdin=theirs.fileno())
        assert self._channel.recv(1)
        self.pid = self._keeper.pid
        self.launcher = ["nsenter", f"--target={self.pid}", "-U", "-n", "--preserve-credentials"]

    def close(self) -> None:
        self._channel.close()
        self._keeper.wait()

    def ip(self, *commands: str) -> None:
        batch = [*self.launcher, "ip", "-batch", "-"]
        subprocess.run(batch, input="\n".join(commands), text=True, check=True)

    def shape(self, device: str, megabits: float, buffer_s: float, burst_bytes: int) -> None:
        shaper = SHAPER.format(
            megabits=megabits, buffer_s=buffer_s, burst_bytes=burst_bytes
        ).split()
        command = ["tc", "qdisc", "replace", "dev", device, "root", *shaper]
        subprocess.run([*self.launcher, *command], check=True)

    def drop_packets_to(self, other: Self) -> None:
        self.ip(f"neigh replace {other.address} lladdr 02:00:00:00:00:99 dev eth0 nud permanent")

    def find_again(self, other: Self) -> None:
        self.ip(f"neigh del {other.address} dev eth0")

    def connect(self, port: int) -> socket.socket:
        """To a port on its own loopback."""
        with self._lock:
            self._channel.send(b"?")
            connection = socket.socket(fileno=socket.recv_fds(self._channel, 1, 1)[1][0])
        connection.settimeout(PATIENCE_S)
        connection.connect(("127.0.0.1", port))
        return connection


class Switch(ExitStack):
    """A network with no way out."""

    def __enter__(self) -> Self:
        self._own = Machine(["unshare", "-rn"])
        self.callback(self._own.close)
        self._own.ip("link add name switch type bridge", "link set switch up")
        self._machines = 0
        return self

    def add_machine(self, delay_s: float = 0) -> Machine:
        """Its cable takes `delay_s` in each direction."""
        self._machines += 1
        machine = Machine([*self._own.launcher, "unshare", "-n"], f"10.0.0.{self._machines}")
        self.callback(machine.close)
        near, far = f"to{machine.pid}", f"of{machine.pid}"
        if delay_s:
            self._start_delay_line(near, far, delay_s)
        else:
            self._own.ip(f"link add name {near} type veth peer name {far}")
        self._own.ip(f"link set {near} up", f"link set {far} netns {machine.pid} name eth0")
        self.plug(machine)
        machine.ip(f"addr add {machine.address}/24 dev eth0", "link set eth0 up", "link set lo up")
        return machine

    def _start_delay_line(self, one: str, other: str, delay_s: float) -> None:
        script = Path(__file__).with_name("delay_line.py")
        command = [*self._own.launcher, sys.executable, str(script), one, other, str(delay_s)]
        line = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert line.stdout and line.stdout.readline()

    def limit(
        self, machine: Machine, megabits: float, buffer_s: float = 0.05, burst_bytes: int = 64 << 10
    ) -> None:
        """Both ways: what it sends queues in the machine, and what it gets in the switch."""
        machine.shape("eth0", megabits, buffer_s, burst_bytes)
        self._own.shape(f"to{machine.pid}", megabits, buffer_s, burst_bytes)

    def plug(self, machine: Machine) -> None:
        self._own.ip(f"link set to{machine.pid} master switch")

    def cut_off(self, machine: Machine) -> None:
        """Its link stays up, and its packets vanish."""
        self._own.ip(f"link set to{machine.pid} nomaster")
