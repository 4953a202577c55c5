"""The Python actors that tests share."""

import os
import time
from pathlib import Path

import daglane
from daglane.dag import InputNode


@daglane.remote
class Probe:
    def __init__(self, *args, **kwargs):
        self.arguments = args, kwargs
        self.count = 0
        self.kept = []

    def echo(self, x):
        return x

    def apply(self, function, *args, **kwargs):
        return function(*args, **kwargs)

    def tick(self, *_after):
        self.count += 1
        return self.count

    def keep(self, x):
        self.kept.append(x)
        return x

    def state(self, name):
        return getattr(self, name)

    def pid(self):
        return os.getpid()

    def gate(self, x):
        """A Path is a file to wait for."""
        if isinstance(x, Path):
            x.with_suffix(".waiting").touch()
            while not x.exists():
                time.sleep(0.001)
        return x

    @daglane.method(num_returns=2)
    def pair(self, x):
        return x


def in_channel(array):
    address = array.__array_interface__["data"][0]
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(part, 16) for part in line.split()[0].split("-"))
        if start <= address < end:
            return "daglane-channel" in line
    return False


def graph_of(*functions, **settings):
    """A chain with one actor for each function, or of one echo."""
    with InputNode() as value:
        for function in functions:
            actor = Probe.remote()
            value = (
                getattr(actor, function).bind(value)
                if isinstance(function, str)
                else actor.apply.bind(function, value)
            )
    return value.compile(**settings)
