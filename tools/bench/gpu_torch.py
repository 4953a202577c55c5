"""Times a PyTorch tensor's hand-over on one GPU, beside a bare copy and torch.multiprocessing.

In each way, the writer stamps its own tensor's last byte, and the reader brings that byte to the
host. The queue sends the writer's tensor itself, with no copy, which is its best case.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.multiprocessing

import daglane

SIZES = {"4 KiB": 4 << 10, "1 MiB": 1 << 20, "64 MiB": 64 << 20}
ROUNDS, SECONDS_A_ROUND = 5, 0.25

# Hands over a tensor of the given size and stamp, and gives the stamp that the reader saw.
Way = Callable[[int, int], int]


class Stage:
    def __init__(self, device: str) -> None:
        self.own = {
            size: torch.zeros(size, dtype=torch.uint8, device=device) for size in SIZES.values()
        }

    def write(self, size: int, stamp: int) -> Any:
        self.own[size][-1:].fill_(stamp)
        return self.own[size]

    @staticmethod
    def read(tensor: Any) -> int:
        return int(tensor[-1].item())


def bare_copy(device: str) -> Way:
    writer, reader = Stage(device), Stage(device)
    return lambda size, stamp: reader.read(reader.own[size].copy_(writer.write(size, stamp)))


def through_graph(writer: Any, reader: Any, hinted: bool) -> Way:
    given = daglane.dag.InputNode()
    tensor = writer.write.bind(given[0], given[1])
    graph = reader.read.bind(tensor.with_tensor_transport() if hinted else tensor).compile()
    return lambda size, stamp: int(graph.execute(size, stamp).get())


def _answer(tensors: Any, stamps: Any) -> None:
    while True:
        stamps.send(Stage.read(tensors.get()))


def through_queue(device: str) -> Way:
    context = torch.multiprocessing.get_context("spawn")
    writer, tensors = Stage(device), context.SimpleQueue()
    # Unlike a queue, a pipe raises if the reader has died.
    stamps, readers_end = context.Pipe(duplex=False)
    context.Process(target=_answer, args=(tensors, readers_end), daemon=True).start()
    readers_end.close()

    def hand_over(size: int, stamp: int) -> int:
        tensors.put(writer.write(size, stamp))
        return int(stamps.recv())

    return hand_over


def median_microseconds(way: Way, size: int, seconds: float) -> float:
    """Of at least three hand-overs, each of which is checked."""
    samples: list[float] = []
    end = time.perf_counter() + seconds
    for stamp in itertools.cycle(range(1, 256)):
        start = time.perf_counter()
        if way(size, stamp) != stamp:
            raise SystemExit("a result was wrong")
        samples.append(time.perf_counter() - start)
        if len(samples) >= 3 and start > end:
            break
    return 1e6 * statistics.median(samples)


def report(ways: dict[str, Way]) -> None:
    for label, size in SIZES.items():
        rounds = [
            {name: median_microseconds(way, size, SECONDS_A_ROUND) for name, way in ways.items()}
            for _ in range(ROUNDS)
        ]
        for name in ways:
            taken = statistics.median(each[name] for each in rounds)
            ratio = statistics.median(each[name] / each["bare copy"] for each in rounds)
            print(f"{label:>6}  {name:<29} {taken:10.1f} µs {ratio:8.2f} times the bare copy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--untimed", action="store_true", help="only check the results")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()
    on_gpu = args.device == "cuda"
    stage = daglane.remote(Stage).options(num_gpus=0.5 if on_gpu else 0)
    writer, reader = stage.remote(args.device), stage.remote(args.device)
    ways = {
        "bare copy": bare_copy(args.device),
        "Daglane, with the hint": through_graph(writer, reader, hinted=True),
        "Daglane, with no hint": through_graph(writer, reader, hinted=False),
    }
    try:
        queue = through_queue(args.device)
        queue(min(SIZES.values()), 0)
        ways["torch.multiprocessing's queue"] = queue
    except (EOFError, RuntimeError) as error:
        print(f"torch.multiprocessing's queue does not work here, and is left out: {error!r}")
    for way, size in itertools.product(ways.values(), SIZES.values()):
        median_microseconds(way, size, 0)
    if not args.untimed:
        report(ways)


if __name__ == "__main__":
    main()
