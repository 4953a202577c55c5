"""One round of one workload in Python: `python_graphs.py daglane|ray WORKLOAD`.

Both systems run the same code. Start Ray through isolated.py.
"""

import dataclasses
import importlib
import json
import os
import pickle
import re
import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Figures = dict[str, float]

FRAME_BYTES = 1080 * 1920 * 3


class Stage:
    def echo(self, x: object) -> object:
        return x

    def stamp(self, number: int, words: int) -> Any:
        """The same array each time, whose last element is `number`. For one word, that number."""
        if words == 1:
            return number
        if not hasattr(self, "kept"):
            self.kept = importlib.import_module("numpy").ones(words, "int64")
        self.kept[-1] = number
        return self.kept

    def last(self, x: Any) -> int:
        return x if isinstance(x, int) else int(x[-1])

    def items(self, count: int) -> Iterator[int]:
        # Ray calls `send`, which a range's iterator lacks.
        yield from (item for item in range(count))

    def brighten(self, frame: Any) -> Any:
        return frame + 1

    def last_pixel(self, frame: Any) -> int:
        return int(frame[-1, -1, -1])

    def count(self, items: list[str]) -> int:
        return len(items)

    def count_pickled(self, pickled: bytes) -> int:
        return len(pickle.loads(pickled))


@dataclasses.dataclass
class Request:
    """It is in `__main__`, so the actors cannot import it."""

    number: int
    tokens: list[int]


class System:
    def __init__(self, name: str, scratch: str, two_nodes: bool) -> None:
        self.started = time.perf_counter()
        self.is_ray = name == "ray"
        self.api, self.dag = importlib.import_module(name), importlib.import_module(f"{name}.dag")
        ray_settings = {
            "include_dashboard": False,
            "_node_ip_address": "127.0.0.1",
            "_temp_dir": scratch,
        }
        if self.is_ray and two_nodes:
            os.environ["RAY_TMPDIR"] = scratch
            nodes = importlib.import_module("ray.cluster_utils").Cluster()
            for node in ("n0", "n1"):
                nodes.add_node(num_cpus=2, resources={node: 1}, include_dashboard=False)
            ray_settings = {"address": nodes.address}
        self.api.init(**(ray_settings if self.is_ray else {}))

    def stage_on(self, node: str) -> Any:
        place = {"resources": {node: 1}} if self.is_ray else {"node": node}
        return self.api.remote(Stage).options(**place).remote()

    def compile(self, output: Any, payload: int) -> Any:
        # Ray is told the size in advance. Daglane keeps its defaults.
        settings = {"_buffer_size_bytes": payload + (1 << 20)} if self.is_ray else {}
        return output.experimental_compile(**settings)

    def graph(self, count: int, fan_out: bool = False, payload: int = 0) -> Any:
        stages = [self.api.remote(Stage).remote() for _ in range(count)]
        with self.dag.InputNode() as value:
            if fan_out:
                value = self.dag.MultiOutputNode([stage.echo.bind(value) for stage in stages])
            else:
                for stage in stages:
                    value = stage.echo.bind(value)
        return self.compile(value, payload)

    def published_echo(self) -> Any:
        stage = self.api.remote(Stage).options(name="stage", lifetime="detached").remote()
        stage.echo.bind(self.dag.InputNode()).compile(name="echo", lifetime="detached")
        return self.api.get_graph("echo")


def timed(once: Callable[[int], None], silence: float = 0, batch: int = 1) -> Figures:
    """As Time in measure.h."""
    # Enough to touch every buffer, however slow the workload.
    for number in range(24):
        once(number)
    for seconds in (0.2, 1):
        samples = []
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            if silence:
                time.sleep(silence)
            number += 1
            start = time.perf_counter()
            once(number)
            samples.append((time.perf_counter() - start) * 1e6 / batch)
    samples.sort()
    return {
        "p50": statistics.median(samples),
        "p99": samples[len(samples) * 99 // 100],
        "mean": statistics.fmean(samples),
    }


def round_trips(system: System, graph: Any, outputs: int = 0, silence: float = 0) -> Figures:
    """`outputs` is the length of the list that the graph gives, if it gives one."""
    get = system.api.get

    def once(number: int) -> None:
        payload = number.to_bytes(8, "little")
        assert get(graph.execute(payload)) == ([payload] * outputs if outputs else payload)

    return timed(once, silence)


def echo_array(system: System, size: int, published: bool = False) -> Figures:
    import numpy as np

    graph = system.published_echo() if published else system.graph(1, payload=size)
    array = np.ones(size // 8, np.int64)

    def once(number: int) -> None:
        array[-1] = number
        assert graph.execute(array).get()[-1] == number

    return timed(once)


def stream_items(system: System) -> Figures:
    """An ordinary call of a generator, whose refs are fetched as they come."""
    stage, count = system.api.remote(Stage).remote(), 200

    def once(_number: int) -> None:
        assert list(map(system.api.get, stage.items.remote(count))) == list(range(count))

    return timed(once, batch=count)


def echo_dataclass(system: System) -> Figures:
    graph, tokens = system.graph(1), list(range(1000, 1128))

    def once(number: int) -> None:
        request = Request(number, tokens)
        assert graph.execute(request).get() == request

    return timed(once)


def video_frames(system: System) -> Figures:
    import numpy as np

    frame = np.zeros((1080, 1920, 3), np.uint8)
    a, b, c = (system.api.remote(Stage).remote() for _ in range(3))
    with system.dag.InputNode() as value:
        output = c.last_pixel.bind(b.brighten.bind(a.brighten.bind(value)))
    graph = system.compile(output, frame.nbytes)

    def once(number: int) -> None:
        frame[-1, -1, -1] = number % 200
        assert graph.execute(frame).get() == number % 200 + 2

    return timed(once)


def million_strings(system: System, as_pickle: bool) -> Figures:
    """Also the sum of the peak memory of the client and of its descendants."""
    words, stage = list(map(str, range(1_000_000))), system.api.remote(Stage).remote()
    with system.dag.InputNode() as value:
        graph = system.compile((stage.count_pickled if as_pickle else stage.count).bind(value), 0)

    def once(_: int) -> None:
        assert graph.execute(pickle.dumps(words) if as_pickle else words).get() == len(words)

    figures = timed(once)
    return {
        **figures,
        "mib": total_mib([os.getpid(), *descendants(os.getpid())], "status", "VmHWM"),
    }


def far_echo(system: System, size: int) -> Figures:
    """As EchoBetweenActors in nodes.cc."""
    near, far = system.stage_on("n0"), system.stage_on("n1")
    with system.dag.InputNode() as value:
        output = near.last.bind(far.echo.bind(near.stamp.bind(value, size // 8)))
    graph = system.compile(output, size)

    def once(number: int) -> None:
        assert graph.execute(number).get() == number

    return timed(once)


def pipelined(system: System) -> Figures:
    graph, inflight = system.graph(4), deque[Any]()

    def batch(_: int) -> None:
        for _ in range(64):
            while len(inflight) < 8:
                inflight.append(graph.execute(1))
            assert inflight.popleft().get() == 1

    return timed(batch, batch=64)


def calls(system: System, size: int) -> Figures:
    import numpy as np

    stage, get = system.api.remote(Stage).remote(), system.api.get
    array = np.ones(size // 8, np.int64)

    def small(number: int) -> None:
        assert get(stage.echo.remote(number)) == number

    def large(number: int) -> None:
        array[-1] = number
        assert get(stage.echo.remote(array))[-1] == number

    return timed(large if size else small)


def many_calls(system: System) -> Figures:
    stage, numbers = system.api.remote(Stage).remote(), list(range(1000))

    def batch(_: int) -> None:
        assert system.api.get([stage.echo.remote(number) for number in numbers]) == numbers

    return timed(batch, batch=len(numbers))


def chained_calls(system: System) -> Figures:
    first, second = (system.api.remote(Stage).remote() for _ in range(2))

    def once(number: int) -> None:
        assert system.api.get(second.echo.remote(first.echo.remote(number))) == number

    return timed(once)


def descendants(pid: int) -> list[int]:
    listings = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for listing in listings for child in listing.read_text().split()]
    return children + [each for child in children for each in descendants(child)]


def total_mib(pids: list[int], report: str, field: str) -> float:
    text = "".join(Path(f"/proc/{pid}/{report}").read_text() for pid in pids)
    return sum(map(int, re.findall(rf"^{field}:\s+(\d+)", text, re.MULTILINE))) / 1024


def start_up(system: System) -> Figures:
    """From before the import to the first result, and then the memory of all but the client."""
    graph = system.graph(1)
    assert graph.execute(1).get() == 1
    elapsed = time.perf_counter() - system.started
    return {"ms": elapsed * 1e3, "mib": total_mib(descendants(os.getpid()), "smaps_rollup", "Pss")}


WORKLOADS: dict[str, Callable[[System], Figures]] = {
    "echo": lambda system: round_trips(system, system.graph(1)),
    "echo_after_silence": lambda system: round_trips(system, system.graph(1), silence=0.05),
    "echo_1mib": lambda system: echo_array(system, 1 << 20),
    "echo_64mib": lambda system: echo_array(system, 64 << 20),
    "echo_frame": lambda system: echo_array(system, FRAME_BYTES),
    "published": lambda system: round_trips(system, system.published_echo()),
    "published_frame": lambda system: echo_array(system, FRAME_BYTES, published=True),
    "chain3": lambda system: round_trips(system, system.graph(3)),
    "chain4": lambda system: round_trips(system, system.graph(4)),
    "chain8": lambda system: round_trips(system, system.graph(8)),
    "fan_out4": lambda system: round_trips(system, system.graph(4, fan_out=True), outputs=4),
    "chain4_pipelined": pipelined,
    "call": lambda system: calls(system, 0),
    "call_1mib": lambda system: calls(system, 1 << 20),
    "many_calls": many_calls,
    "chained_calls": chained_calls,
    "stream": stream_items,
    "dataclass": echo_dataclass,
    "frames": video_frames,
    "strings": lambda system: million_strings(system, as_pickle=False),
    "pickled_strings": lambda system: million_strings(system, as_pickle=True),
    "start_up": start_up,
    "far_echo": lambda system: far_echo(system, 8),
    "far_echo_16mib": lambda system: far_echo(system, 16 << 20),
}


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        system = System(sys.argv[1], scratch, two_nodes=sys.argv[2].startswith("far_"))
        try:
            print("figures:", json.dumps(WORKLOADS[sys.argv[2]](system)), flush=True)
        finally:
            system.api.shutdown()


if __name__ == "__main__":
    main()
