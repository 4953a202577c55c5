"""One round of one workload of a serving graph: `serving.py WORKLOAD`."""

import asyncio
import json
import random
import statistics
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import daglane
from daglane.dag import InputNode, MultiOutputNode

Figures = dict[str, float]


class Sleeping:
    def __init__(self) -> None:
        self.busy = 0.0

    def echo(self, x: object) -> object:
        return x

    def sleep(self, seconds: float) -> float:
        time.sleep(seconds)
        return seconds

    @daglane.method(batch=16)
    def serve(self, numbers: list[int]) -> list[int]:
        time.sleep(0.004)
        return numbers

    @daglane.method(latest=True)
    def detect(self, taken_at: float) -> tuple[float, float]:
        """Also gives how long it has been busy in all."""
        start = time.monotonic()
        time.sleep(0.1)
        self.busy += time.monotonic() - start
        return taken_at, self.busy


class Awaiting:
    async def fetch(self, number: int) -> int:
        await asyncio.sleep(0.1)
        return number


Sleeper, Awaiter = daglane.remote(Sleeping), daglane.remote(Awaiting).options(max_concurrency=32)


def time_each(graph: daglane.CompiledGraph, inputs: list[float]) -> Figures:
    """For a graph that gives back its input, with as many in flight as it allows."""
    graph.execute(inputs[0]).get()
    start = time.perf_counter()
    assert daglane.get([graph.execute(each) for each in inputs]) == inputs
    return {"each": (time.perf_counter() - start) * 1e6 / len(inputs)}


def batched_callers() -> Figures:
    stage = Sleeper.options(name="stage", lifetime="detached").remote()
    stage.serve.bind(InputNode()).compile(name="served", lifetime="detached")
    callers, rounds = 32, 200
    ready = threading.Barrier(callers + 1)

    # Each has its own channels to the daemon.
    def call(graph: daglane.CompiledGraph) -> None:
        graph.execute(0).get()
        ready.wait()
        for number in range(rounds):
            assert graph.execute(number).get() == number

    with ThreadPoolExecutor(callers) as pool:
        done = pool.map(call, [daglane.get_graph("served") for _ in range(callers)])
        ready.wait()
        start = time.perf_counter()
        list(done)
    return {"each": (time.perf_counter() - start) * 1e6 / (callers * rounds)}


def skipping(behind: int) -> Figures:
    """A request takes either a branch of 100 ms, or one of 50 ms."""
    slow, quick = Sleeper.remote(), Sleeper.remote()
    with InputNode() as x:
        chosen = slow.sleep.bind(0.1).when(x[0]).otherwise(quick.sleep.bind(0.05).when(x[1]))
    graph, samples = chosen.compile(order="none"), []
    for _ in range(3):
        earlier = [graph.execute(True, False) for _ in range(behind)]
        start = time.perf_counter()
        assert graph.execute(False, True).get() == 0.05
        samples.append((time.perf_counter() - start) * 1e3)
        assert daglane.get(earlier) == [0.1] * behind
    return {"ms": statistics.median(samples)}


def replicated(count: int) -> Figures:
    rng, stage = random.Random(0), Sleeper.options(replicas=count).remote()
    return time_each(
        stage.sleep.bind(InputNode()).compile(), [rng.uniform(0.002, 0.02) for _ in range(400)]
    )


def camera() -> Figures:
    with InputNode() as frame:
        outputs = [Sleeper.remote().detect.bind(frame), Sleeper.remote().echo.bind(frame)]
    graph, frames = MultiOutputNode(outputs).compile(), 150
    detections: deque[daglane.Ref] = deque()
    arrivals, late = [], 0
    start = time.monotonic()
    for number in range(1, frames + 1):
        detected, echoed = graph.execute(taken_at := time.monotonic())
        detections.append(detected)
        next_frame = start + number / 30
        assert echoed.get() == taken_at
        late += time.monotonic() > next_frame
        # A skip is passed on after the detection before it, so the oldest is the one to wait for.
        while (left := next_frame - time.monotonic()) > 0:
            if not detections:
                time.sleep(left)
            elif daglane.wait([detections[0]], timeout=left)[0]:
                result = detections.popleft().get()
                if result is not daglane.SKIPPED:
                    arrivals.append((time.monotonic(), *result))
    ages = sorted(arrived - taken_at for arrived, taken_at, _ in arrivals)
    last, _, busy = arrivals[-1]
    return {
        "ms": 1e3 * ages[len(ages) * 95 // 100],
        "idle": 100 * (1 - busy / (last - start)),
        "late": late,
    }


WORKLOADS: dict[str, Callable[[], Figures]] = {
    "batched_callers": batched_callers,
    "skip_alone": lambda: skipping(0),
    "skip_behind": lambda: skipping(4),
    "one_replica": lambda: replicated(1),
    "four_replicas": lambda: replicated(4),
    "awaiting": lambda: time_each(
        Awaiter.remote().fetch.bind(InputNode()).compile(), [*range(640)]
    ),
    "camera": camera,
}

if __name__ == "__main__":
    print("figures:", json.dumps(WORKLOADS[sys.argv[1]]()))
