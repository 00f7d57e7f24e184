"""Usage: delay_line.py ONE OTHER SECONDS

Makes two network devices, and passes each one's frames to the other that much later, until its
standard input closes. Many kernels lack netem, which would do the same.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

TUNSETIFF = 0x400454CA
TAP_WITHOUT_HEADER = 0x1002


def open_tap(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
    return device


def main() -> None:
    one, other, delay = open_tap(sys.argv[1]), open_tap(sys.argv[2]), float(sys.argv[3])
    print("ready", flush=True)
    frames: deque[tuple[float, int, bytes]] = deque()
    while True:
        wait = max(frames[0][0] - time.monotonic(), 0) if frames else None
        for source in select.select([0, one, other], [], [], wait)[0]:
            if source == 0:
                return
            target = other if source == one else one
            frames.append((time.monotonic() + delay, target, os.read(source, 1 << 16)))
        while frames and frames[0][0] <= time.monotonic():
            with suppress(OSError):  # A device that is down loses its frames.
                os.write(*frames.popleft()[1:])


if __name__ == "__main__":
    main()
