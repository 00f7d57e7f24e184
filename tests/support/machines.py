"""Network namespaces that stand in for machines on one switch. They need no privileges."""

import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack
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


def can_make_machines() -> bool:
    probe = "ip link add name switch type bridge && ip link add name one type veth peer name two"
    return subprocess.run(["unshare", "-rn", "sh", "-c", probe]).returncode == 0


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

    def add_machine(self) -> Machine:
        self._machines += 1
        machine = Machine([*self._own.launcher, "unshare", "-n"], f"10.0.0.{self._machines}")
        self.callback(machine.close)
        self._own.ip(
            f"link add name to{machine.pid} up type veth peer name eth0 netns {machine.pid}"
        )
        self.plug(machine)
        machine.ip(f"addr add {machine.address}/24 dev eth0", "link set eth0 up", "link set lo up")
        return machine

    def plug(self, machine: Machine) -> None:
        self._own.ip(f"link set to{machine.pid} master switch")

    def cut_off(self, machine: Machine) -> None:
        """Its link stays up, and its packets vanish."""
        self._own.ip(f"link set to{machine.pid} nomaster")
