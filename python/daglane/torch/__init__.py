"""PyTorch on Daglane: process groups for training, and modules on a mesh for inference.

daglane.torch.init_process_group(actors)  # Their methods can now use torch.distributed.

model = daglane.torch.parallelize(module, (x,), mesh=2, memory_budget=100e6)
y = model(x)
"""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from daglane._actors import ActorHandle, kill
from daglane._graphs import CompiledGraph
from daglane._mesh import Mesh
from daglane.exceptions import InvalidArgumentError
from daglane.torch._assembly import assemble
from daglane.torch._export import Exported, Signature
from daglane.torch._rendezvous import init_process_group

__all__ = ["ParallelModule", "init_process_group", "parallelize"]


class ParallelModule(torch.nn.Module):  # type: ignore[misc]
    """Call it as you would the module. Its actors end with it, or at the end of a `with` block.

    Calls from several threads, or through `forward_async`, overlap. It has no parameters.

    Attributes:
        graph: What runs. Its `plan` has each layer's strategy, time and memory.
    """

    def __init__(
        self, graph: CompiledGraph, signature: Signature, host: ActorHandle | None
    ) -> None:
        super().__init__()
        self.graph, self._signature, self._host = graph, signature, host
        self.training = False

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        refs = self.graph.execute(*self._inputs_of(args, kwargs))
        return self._signature.unflatten([ref.get() for ref in refs])

    async def forward_async(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same, without blocking the event loop."""
        refs = await self.graph.execute_async(*self._inputs_of(args, kwargs))
        return self._signature.unflatten([await ref for ref in refs])

    def train(self, mode: bool = True) -> ParallelModule:
        if mode:
            raise InvalidArgumentError("a parallelised module is for inference only.")
        return self

    def _inputs_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self._signature.flatten(args, kwargs)[: len(self.graph._inputs)]

    def teardown(self) -> None:
        """Ends the graph and the actors that were started for it."""
        self.graph.teardown()
        if self._host is not None:
            kill(self._host)
            self._host = None

    def __enter__(self) -> ParallelModule:
        return self

    def __exit__(self, *exception: object) -> None:
        self.teardown()


def parallelize(
    module: torch.nn.Module,
    example_inputs: Any,
    mesh: Mesh | int | Sequence[int],
    memory_budget: float | None = None,
    *,
    dynamic_shapes: Any = None,
    max_inflight: int = 2,
) -> ParallelModule:
    """Shards the module's linear layers, and the ops around them, over a mesh.

    The rest runs as PyTorch in one more actor. The module is taken as it is now, in eval mode.

    Args:
        example_inputs: A tuple of arguments, a dict of keywords, or one tensor. Every call must
            give tensors of the same dtypes and fixed sizes, and the same other values.
        mesh: A Mesh, or the count or shape of a new one.
        memory_budget: The most bytes of weights that one of the mesh's actors may hold. By
            default, that is little more than its share.
        dynamic_shapes: Which sizes may vary from call to call, as for torch.export.export.
        max_inflight: How many calls may run at once. Each needs its own room in every channel.

    Raises:
        CompileError: The module cannot be exported, or does not fit.
    """
    if isinstance(example_inputs, Mapping):
        exported = Exported(module, (), dict(example_inputs), dynamic_shapes)
    else:
        listed = isinstance(example_inputs, tuple | list)
        args = tuple(example_inputs) if listed else (example_inputs,)
        exported = Exported(module, args, {}, dynamic_shapes)
    mesh = copy.copy(mesh) if isinstance(mesh, Mesh) else Mesh(mesh)
    if memory_budget is not None:
        mesh.memory_budget = memory_budget
    # The actors have read their shards by the time that the graph is compiled.
    with tempfile.TemporaryDirectory(prefix="daglane-") as folder:
        outputs, host = assemble(exported, mesh, folder)
        graph = outputs.compile(max_inflight=max_inflight)
    parallel = ParallelModule(graph, exported.signature, host)
    # Inference code reads these from a Transformers model.
    for name in ("config", "device", "dtype"):
        if hasattr(module, name):
            setattr(parallel, name, getattr(module, name))
    return parallel
