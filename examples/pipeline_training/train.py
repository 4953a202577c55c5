"""Trains a network as a pipeline of three actors, one forward and one backward pass at a time.

Every step's gradients are checked against the same network in one process.
"""

import copy
from collections import deque
from typing import Any

import torch
from torch import nn

import daglane
from daglane.dag import InputNode, MultiOutputNode

MICROBATCHES, STEPS, RATE = 4, 20, 0.1


class Stage:
    def __init__(self, layers: nn.Module) -> None:
        self.layers = layers
        self.optimiser = torch.optim.SGD(layers.parameters(), RATE)
        # The input and output of each microbatch that awaits its backward pass.
        self.pending: deque[tuple[torch.Tensor, torch.Tensor]] = deque()

    def forward(self, x: torch.Tensor, target: torch.Tensor | None = None) -> torch.Tensor:
        y = self.layers(x.requires_grad_())
        if target is not None:
            y = nn.functional.mse_loss(y, target) / MICROBATCHES
        self.pending.append((x, y))
        return y.detach()

    def backward(self, gradient: torch.Tensor | None = None) -> torch.Tensor | None:
        x, y = self.pending.popleft()
        y.backward(gradient)
        return x.grad

    def step(self, *_after: object) -> list[torch.Tensor | None]:
        gradients = [parameter.grad for parameter in self.layers.parameters()]
        self.optimiser.step()
        self.optimiser.zero_grad()
        return gradients


def compile_step(stages: list[daglane.ActorHandle]) -> daglane.CompiledGraph:
    """Takes each microbatch's input and target. Gives each stage's gradients, then the losses."""
    last = len(stages) - 1
    forward: dict[tuple[int, int], Any] = {}
    backward: dict[tuple[int, int], Any] = {}
    with InputNode() as batch:
        # An actor's methods run in the order bound. So stage s starts microbatch m, and then
        # finishes the one that is as far behind as there are stages after it.
        for m in range(MICROBATCHES + last):
            for s, stage in enumerate(stages if m < MICROBATCHES else []):
                x = forward[s - 1, m] if s > 0 else batch[2 * m]
                forward[s, m] = stage.forward.bind(x, batch[2 * m + 1] if s == last else None)
            for s in reversed(range(len(stages))):
                if 0 <= (done := m - (last - s)) < MICROBATCHES:
                    backward[s, done] = stages[s].backward.bind(backward.get((s + 1, done)))
        steps = [
            stage.step.bind(*(backward[s, m] for m in range(MICROBATCHES)))
            for s, stage in enumerate(stages)
        ]
        return MultiOutputNode([*steps, *(forward[last, m] for m in range(MICROBATCHES))]).compile()


def main() -> None:
    torch.manual_seed(0)
    parts = [
        nn.Sequential(nn.Linear(16, 64), nn.Tanh()),
        nn.Sequential(nn.Linear(64, 64), nn.Tanh()),
        nn.Linear(64, 4),
    ]
    graph = compile_step([daglane.remote(Stage).remote(part) for part in parts])
    whole = copy.deepcopy(nn.Sequential(*parts))
    optimiser = torch.optim.SGD(whole.parameters(), RATE)

    for step in range(STEPS):
        x = torch.randn(32, 16)
        target = torch.sin(x[:, :4])
        pairs = zip(x.chunk(MICROBATCHES), target.chunk(MICROBATCHES), strict=True)
        results = daglane.get(graph.execute(*(tensor for pair in pairs for tensor in pair)))

        optimiser.zero_grad()
        nn.functional.mse_loss(whole(x), target).backward()
        gradients = [gradient for of_stage in results[: len(parts)] for gradient in of_stage]
        torch.testing.assert_close(
            gradients, [parameter.grad for parameter in whole.parameters()], atol=1e-6, rtol=1e-5
        )
        optimiser.step()
        print(f"step {step}: loss {sum(results[len(parts) :]):.4f}")
    print("The gradients equal those of one process.")


if __name__ == "__main__":
    main()
