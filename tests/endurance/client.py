"""A client for the chaos test. It compiles, executes and tears down for ever, and checks it all.

It exits only if a result is wrong or does not come. Its file says what it is doing.
"""

import contextlib
import faulthandler
import itertools
import os
import random
import sys
import time
from pathlib import Path

import daglane
from daglane import exceptions
from tests.support.programs import PATIENCE, PROBE, SERVER, eventually, write_graph


def describe(rng):
    """A chain that echoes, and beside it a count of the last actor's executions."""
    size = rng.randint(2, 3)
    actors = [
        {
            "name": f"a{i}",
            "cpp": PROBE,
            "node": f"n{rng.randrange(2)}",
            "max_restarts": rng.choice([0, 2, -1, -1]),
        }
        for i in range(size)
    ]
    tasks = [
        {"name": f"v{i + 1}", "actor": f"a{i}", "method": "Echo", "args": [f"v{i}"]}
        for i in range(size)
    ]
    last = f"a{size - 1}"
    tasks += [
        {"name": "count", "actor": last, "method": "Count", "args": [f"v{size}"]},
        {"name": "pid", "actor": last, "method": "Pid"},
        {"name": "p", "actor": "a0", "op": "identity", "args": ["number"]},
        {"name": "q", "actor": last, "op": "identity", "args": ["number"]},
        {"name": "sum", "op": rng.choice(["all_reduce", "reduce"]), "args": ["p", "q"]},
    ]
    if tasks[-1]["op"] == "reduce":
        tasks[-1]["reducer"] = {"name": "sum"}
    total = "sum" if "reducer" in tasks[-1] else "sum.1"
    inputs = [{"name": "v0"}, {"name": "number"}]
    return {
        "actors": actors,
        "inputs": inputs,
        "tasks": tasks,
        "outputs": [f"v{size}", "count", "pid", total],
    }


class Client:
    def __init__(self, name, folder, seed, addresses):
        self.name, self.folder, self.addresses = name, Path(folder), addresses
        self.rng = random.Random(seed)
        self.status = os.open(self.folder / f"{name}.status", os.O_WRONLY | os.O_CREAT)
        self.checked = 0

    def doing(self, phase):
        os.pwrite(self.status, f"{phase} {self.checked}".ljust(40).encode(), 0)
        faulthandler.dump_traceback_later(PATIENCE, exit=True)

    def run(self):
        while True:
            self.doing("connecting")
            try:
                daglane.init(self.rng.choice(self.addresses))
                for _ in range(5):
                    self.run_one_graph()
                self.call_one_actor()
                self.stream_from_replicas()
            except exceptions.DaglaneError as error:
                # These would be the graph's own fault, or the product's.
                if (
                    isinstance(error, exceptions.TaskError)
                    or type(error) is exceptions.DaglaneError
                ):
                    raise
                time.sleep(0.01)
            daglane.shutdown()

    def run_one_graph(self):
        self.doing("compiling")
        lifetime = self.rng.choice([None, None, "detached"])
        if lifetime:
            with contextlib.suppress(ValueError):
                daglane.get_graph(self.name).teardown()
        graph = daglane.load_graph(
            write_graph(self.folder, self.name, **describe(self.rng)), lifetime=lifetime
        )
        # A deadline that never passes is still relayed to the other nodes.
        graph = graph.options(deadline=self.rng.choice([None, 10 * PATIENCE]))
        # By worker, the latest execution's number and its count.
        latest, size = {}, 8
        for first in range(0, self.rng.randint(4, 200), 4):
            grows = size < 1 << 20 and self.rng.random() < 0.3
            size *= 4 if grows else 1
            self.doing("growing" if grows else "executing")
            sent = {number: os.urandom(8) * (size // 8) for number in range(first, first + 4)}
            batch = {number: graph.execute(payload, number) for number, payload in sent.items()}
            for number, refs in batch.items():
                with contextlib.suppress(exceptions.ActorDiedError):
                    self.check(number, sent[number], daglane.get(refs), latest)
        self.doing("tearing_down")
        graph.teardown()

    def call_one_actor(self):
        """Mixes calls with the executions of a graph on the same actor. Both count."""
        self.doing("compiling")
        node, order = f"n{self.rng.randrange(2)}", self.rng.choice(["graph", "client"])
        actor = daglane.cpp(PROBE).options(node=node, max_restarts=-1).remote()
        with actor.Count.bind(daglane.dag.InputNode()).compile(order=order) as graph:
            for _ in range(self.rng.randint(1, 50)):
                self.doing("executing")
                payload = os.urandom(8) * self.rng.choice([1, 1, 40_000])
                refs = [actor.Pid.remote(), actor.Echo.remote(payload), actor.Count.remote(payload)]
                refs.append(graph.execute(0))
                with contextlib.suppress(exceptions.ActorDiedError):
                    pid, echo, called, executed = daglane.get(refs)
                    assert echo == payload
                    assert executed > called or actor.Pid.remote().get() != pid
                    self.checked += 1
            self.doing("tearing_down")

    def stream_from_replicas(self):
        """Streams through a branch, batches and replicas, and abandons some of the streams."""
        self.doing("compiling")
        first, last = (
            daglane.cpp(code)
            .options(node=f"n{self.rng.randrange(2)}", max_restarts=-1, replicas=count)
            .remote()
            for code, count in ((PROBE, 1), (SERVER, self.rng.randint(1, 3)))
        )
        with daglane.dag.InputNode() as x:
            step = first.Echo.options(batch=4).bind(x[0]).when(x[2]).otherwise(1)
            total, done = last.Total.options(num_returns=2).bind(step, x[1])
        order = self.rng.choice(["graph", "none"])
        with total.repeat(until=done).compile(order=order) as graph:
            for _ in range(self.rng.randint(1, 10)):
                self.doing("streaming")
                plans = [(self.rng.randint(1, 100), self.rng.random() < 0.5) for _ in range(4)]
                streams = [graph.stream(3, 240, is_wanted) for _, is_wanted in plans]
                for stream, (count, is_wanted) in zip(streams, plans, strict=True):
                    with contextlib.suppress(exceptions.ActorDiedError), stream:
                        stride = 3 if is_wanted else 1
                        assert (
                            list(itertools.islice(stream, count))
                            == [*range(stride, 241, stride)][:count]
                        )
                        self.checked += 1
            self.doing("releasing")
            for replica in daglane.replicas(last):
                with contextlib.suppress(exceptions.ActorDiedError):
                    eventually(lambda replica=replica: replica.OpenRequests.remote().get() == 0)
            self.doing("tearing_down")

    def check(self, number, payload, results, latest):
        echo, count, pid, total = results
        assert echo == payload
        assert total == 2 * number
        # Those between may or may not have run, but none has run twice.
        before, counted = latest.get(pid, (-1, 0))
        assert 1 <= count - counted <= number - before
        latest[pid] = number, count
        self.checked += 1


if __name__ == "__main__":
    Client(*sys.argv[1:4], sys.argv[4:]).run()
