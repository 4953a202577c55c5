"""The Python actors that the graph files name."""

import os
import sys
import time
from pathlib import Path

import daglane


class Stage:
    def __init__(self, *args, gain=1, **others):
        self.arguments = [list(args), {"gain": gain, **others}]
        self.gain = gain
        self.items = []

    def constructed_with(self):
        return self.arguments

    def echo(self, x):
        return x

    def scale(self, x, offset=0):
        return x * self.gain + offset

    def divide(self, a, b):
        return divmod(a, b)

    def append(self, item):
        self.items.append(item)
        return self.items

    def require_positive(self, x):
        if x <= 0:
            raise ValueError("it is not positive")
        return x

    def say(self, text):
        print(text, flush=True)
        return text

    def block(self, gate):
        """Creates GATE.entered, and then waits for GATE.open. An empty name returns at once."""
        if gate:
            Path(f"{gate}.entered").touch()
            while not Path(f"{gate}.open").exists():
                time.sleep(0.002)
        return gate

    def exit_if(self, wanted):
        if wanted:
            os._exit(3)
        return os.getpid()

    def process(self):
        return {
            "folder": os.getcwd(),
            "colour": os.environ.get("COLOUR"),
            "cpus": sorted(os.sched_getaffinity(0)),
            "python": sys.executable,
            "node": daglane.get_runtime_context().node,
        }

    def read(self, path):
        return Path(path).read_text()

    def sum_over_group(self, x):
        return daglane.collective.group().all_reduce_out(x.copy(), x * self.gain)
