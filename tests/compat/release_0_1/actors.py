"""The actors, reducers and values that the tests of the Python package use."""

import dataclasses
import os
import sys
import threading
import time
from pathlib import Path

import daglane
from daglane.collective import Reducer, group


class RefusedError(KeyError):
    """An exception class of the user's own."""


@dataclasses.dataclass
class Sample:
    """A value that must be pickled."""

    label: str
    data: object


@daglane.remote
class Worker:
    def __init__(self, gain=1, *, gate="", fails=False):
        self.block(gate)
        if fails:
            raise RuntimeError("the constructor refused")
        self.gain = gain
        self.items = []

    def echo(self, x):
        return x

    def scale(self, x, offset=0):
        return x * self.gain + offset

    def arguments(self, *args, **kwargs):
        return args, list(kwargs.items())

    @daglane.method(num_returns=2)
    def divide(self, a, b):
        return divmod(a, b)

    def append(self, item):
        self.items.append(item)
        return list(self.items)

    def require_positive(self, x):
        if x <= 0:
            raise RefusedError(x)
        return x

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

    def pid(self):
        return os.getpid()

    def thread(self):
        return threading.get_ident()

    def say(self, text):
        print(f"out {text}", flush=True)
        print(f"err {text}", file=sys.stderr, flush=True)

    def process(self):
        return {
            "folder": os.getcwd(),
            "cpus": sorted(os.sched_getaffinity(0)),
            "python": sys.executable,
            "variables": dict(os.environ),
        }

    def context(self):
        context = daglane.get_runtime_context()
        assert isinstance(context, daglane.RuntimeContext)
        return {
            "node": [context.node, context.get_node_id()],
            "name": [context.actor_name, context.get_actor_name()],
            "host": context.host,
            "gpus": context.gpus,
            "execution": context.execution,
        }

    def append_to(self, other, item):
        """Calls another actor, given its handle or its name."""
        handle = daglane.get_actor(other) if isinstance(other, str) else other
        return handle.append.remote(item).get()

    def increment_in_place(self, x):
        x += 1
        return x

    def increment_if_writable(self, x):
        return self.increment_in_place(x if x.flags.writeable else x.copy())

    def borrow(self, shape, dtype, value):
        out = daglane.borrow_output(shape, dtype, device="cpu")
        out[...] = value
        return out

    @daglane.method(num_returns=2)
    def borrow_second(self, value):
        out = daglane.borrow_output(1000, "int32", result=1)
        out[...] = value
        return "first", out


@daglane.remote
class Rank:
    def call_all(self, x):
        """Calls every collective in a group of two, on the 2 by 2 matrix x * (rank + 1)."""
        import numpy as np

        peers = group()
        assert isinstance(peers, daglane.collective.Group)
        mine = x * (peers.rank + 1)
        copy = mine.copy()
        return {
            "place": (peers.rank, peers.size),
            "sum": peers.all_reduce_out(np.empty((2, 2)), mine),
            "in_place": peers.all_reduce_out(copy, copy, reduce="max", scale=0.5) is copy and copy,
            "gather": peers.all_gather_out(np.empty((2, 4)), mine, dim=1),
            "scatter": peers.reduce_scatter_out(
                np.empty((2, 1)), mine, dim=1, reduce="min", scale=2
            ),
            "exchange": peers.all_to_all_out(np.empty((1, 4)), mine, split_dim=0, concat_dim=1),
            "broadcast": peers.broadcast_out(np.empty((2, 2)), mine, root=1),
            "permute": peers.collective_permute_out(np.empty((2, 2)), mine, pairs=[(0, 1)]),
        }

    def total(self, x):
        if x is None:
            raise ValueError("there is nothing to add")
        return group().all_reduce_out(daglane.borrow_output(x.shape, x.dtype), x)


class Union(Reducer):
    """It overrides only the method that it must."""

    def reduce(self, left, right):
        return left | right


class Weighted(Reducer):
    """It gives `start` plus the sum of (rank + 1) * value, as text."""

    def __init__(self, start):
        self.start = start

    def lift(self, rank, value):
        return (rank + 1) * int(value)

    def reduce(self, left, right):
        return left + right

    def initial(self):
        return self.start

    def accumulate(self, state, update):
        return state + update

    def finish(self, state):
        return str(state)
