"""Machines as network namespaces, joined by a switch that can delay, lose and cut.

Each has one TUN device, whose other end is here, so no packet can leave this machine. Run as a
program, this file is what holds one namespace open.
"""

import contextlib
import fcntl
import functools
import os
import random
import select
import socket
import struct
import subprocess
import sys
import threading
import time
from collections import deque

UNSHARE = ["unshare", "--net", "--mount"]


@functools.cache
def available():
    trial = [*UNSHARE, "ip", "tuntap", "add", "mode", "tun"]
    with contextlib.suppress(OSError):
        return subprocess.run(trial, capture_output=True, check=False).returncode == 0
    return False


class Network:
    def __init__(self, size):
        self.hosts = [f"192.0.2.{index + 1}" for index in range(size)]
        self.delay, self.loss = 0.0, 0.0
        self.lost = 0
        # It is given each packet, and returns what to deliver, or None to lose it.
        self.tap = lambda packet: packet
        self._cuts = set()
        self._holders, self._devices = [], []
        for host in self.hosts:
            near, far = socket.socketpair()
            with far:
                holder = subprocess.Popen([*UNSHARE, sys.executable, __file__, host], stdin=far)
            self._holders.append((holder, near))
            self._devices.append(socket.recv_fds(near, 1, 1)[1][0])
        self._running = True
        self._switch = threading.Thread(target=self._forward)
        self._switch.start()

    def within(self, index):
        """What to put before a command to run it on that machine."""
        pid = self._holders[index][0].pid
        return [
            "nsenter",
            f"--target={pid}",
            "--net",
            "--mount",
            f"--wd=/proc/{pid}/root{os.getcwd()}",
        ]

    def cut(self, a, b):
        self._cuts = self._cuts | {(a, b), (b, a)}

    def heal(self):
        self._cuts = set()

    def close(self):
        self._running = False
        self._switch.join()
        for device, (holder, lifeline) in zip(self._devices, self._holders, strict=True):
            os.close(device)
            lifeline.close()
            holder.wait()

    def _forward(self):
        chance, last_loss, queue = random.Random(0), {}, deque()
        while self._running:
            wait = max(queue[0][0] - time.monotonic(), 0) if queue else 0.05
            for device in select.select(self._devices, [], [], wait)[0]:
                packet, now = os.read(device, 1 << 16), time.monotonic()
                source, target = self._devices.index(device), packet[19] - 1
                if (
                    packet[0] >> 4 != 4
                    or target >= len(self.hosts)
                    or (source, target) in self._cuts
                ):
                    continue
                # A run of losses on one connection would be a cut, and end the graph by right.
                connection = frozenset([packet[20:22], packet[22:24]])
                if chance.random() < self.loss and now - last_loss.get(connection, 0) > 1.5:
                    last_loss[connection] = now
                    self.lost += 1
                elif delivered := self.tap(packet):
                    queue.append((now + self.delay, target, delivered))
            while queue and queue[0][0] <= time.monotonic():
                _, target, packet = queue.popleft()
                os.write(self._devices[target], packet)


def hold_namespace(host):
    tun_set_interface, tun_without_headers = 0x400454CA, 0x1001
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, tun_set_interface, struct.pack("16sH22x", b"wire", tun_without_headers))
    script = f"link set lo up\nlink set wire mtu 60000 up\naddress add {host}/24 dev wire\n"
    subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
    lifeline = socket.socket(fileno=0)
    socket.send_fds(lifeline, [b"."], [device])
    lifeline.recv(1)


if __name__ == "__main__":
    hold_namespace(sys.argv[1])
