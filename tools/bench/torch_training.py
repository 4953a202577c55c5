"""One round of torch.distributed on two actors: `torch_training.py BACKEND WORKLOAD`.

Start it through isolated.py, since Gloo listens on a port.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

import daglane

Figures = dict[str, float]


def timed(call: Callable[[], object], count: int) -> Figures:
    samples = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        samples.append((time.perf_counter() - start) * 1e6)
    samples = sorted(samples[count // 5 :])
    return {"p50": statistics.median(samples), "p99": samples[len(samples) * 99 // 100]}


def all_reduce(size: int, group: Any = None) -> Figures:
    x, largest = torch.full((size // 4,), float(dist.get_rank())), dist.ReduceOp.MAX
    figures = timed(lambda: dist.all_reduce(x, largest, group), 5000 if size < 4096 else 1000)
    assert group is not None or bool((x == 1).all())
    return figures


class DoesNothing(dist.ProcessGroup):  # type: ignore[misc]
    def allreduce(self, tensors: object, options: object) -> None:
        pass


def beside_nothing() -> Figures:
    nothing = DoesNothing(dist.get_rank(), 2)
    turns = [all_reduce(8)["p50"] - all_reduce(8, nothing)["p50"] for _ in range(5)]
    return {"more": statistics.median(turns)}


def training_step(communicates: bool) -> Figures:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 256)]
    model = torch.nn.Sequential(*layers)
    wrapped = torch.nn.parallel.DistributedDataParallel(model) if communicates else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    x = torch.randn(2, 32, 256)[dist.get_rank()]

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(wrapped(x), x).backward()
        optimizer.step()

    figures = timed(step, 400)
    dist.all_gather(both := [torch.empty(256), torch.empty(256)], layers[2].bias)
    assert torch.equal(*both) == communicates
    return figures


class Rank:
    def run(self, workload: str) -> Figures:
        return {
            "step": lambda: training_step(communicates=True),
            "step_alone": lambda: training_step(communicates=False),
            "all_reduce_8": lambda: all_reduce(8),
            "all_reduce_1mib": lambda: all_reduce(1 << 20),
            "beside_nothing": beside_nothing,
        }[workload]()


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    ranks = [daglane.remote(Rank).options(num_cpus=1).remote() for _ in range(2)]
    daglane.torch.init_process_group(ranks, sys.argv[1])
    figures = daglane.get([each.run.remote(sys.argv[2]) for each in ranks])[0]
    print("figures:", json.dumps(figures))


if __name__ == "__main__":
    main()
