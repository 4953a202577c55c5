"""From a module's graph to a Daglane graph, of ops on a mesh and stages on one Python actor."""

from __future__ import annotations

import json
import os
import warnings
from typing import Any

import torch

from daglane import _core, ops
from daglane._actor_class import remote
from daglane._actors import ActorHandle
from daglane._mesh import Mesh
from daglane.dag import Constant, DAGNode, InputNode, MultiOutputNode
from daglane.torch._export import Exported, sizes_of
from daglane.torch._host import Host, list_stage
from daglane.torch._support import FLOATS, Call, as_built_in, role_of

_NOBODY, _MESH, _HOST = -1, 0, 1
# Without a budget, each actor of the mesh may hold this much more than its share of the weights.
_SPARE_BYTES = 1 << 20
# By default, glibc returns a stage's tensors to the system, and the next faults them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}


def _divide(exported: Exported) -> tuple[dict[Any, Call], list[list[Any]]]:
    """The ops that are worth sending to the mesh, and all ops in groups that can run in turn."""
    nodes = exported.nodes
    positions = {node: index for index, node in enumerate(nodes)}
    calls = {node: call for node in nodes if (call := as_built_in(node, exported.weights))}

    def partition(otherwise: int, drop_trivial: bool) -> list[list[Any]]:
        vertices = [
            (
                _MESH if node in calls else otherwise,
                [positions[each] for each in node.all_input_nodes if each in positions],
                role_of(node, calls.get(node)),
            )
            for node in nodes
        ]
        return [[nodes[i] for i in group] for group in _core.partition(vertices, drop_trivial)]

    calls = {node: calls[node] for group in partition(_NOBODY, True) for node in group}
    return calls, partition(_HOST, False)


def _save(tensor: torch.Tensor, key: str, path: str) -> None:
    """As a safetensors file."""
    fields = {"dtype": FLOATS[tensor.dtype], "shape": list(tensor.shape)}
    header = json.dumps({key: {**fields, "data_offsets": [0, tensor.nbytes]}}).encode()
    with open(path, "wb") as out:
        out.write(len(header).to_bytes(8, "little") + header)
        out.write(tensor.contiguous().view(-1).view(torch.uint8).numpy())


def _layer_name(node: Any) -> str:
    """The path of the module that it is in, or else its own name."""
    path = [path for path, _ in node.meta.get("nn_module_stack", {}).values()][-1:]
    if node.target is torch.ops.aten.linear.default and any(path):
        return str(path[0][-200:])
    return str(node.name)


def _divides(linear: Call, size: int) -> bool:
    """Whether its weight can be cut into that many parts. A size that varies cannot be cut."""
    outer, inner = sizes_of(linear.args[1])[:: -1 if linear.is_transposed else 1]
    return outer % size == 0 or (inner % size == 0 and sizes_of(linear.args[0])[-1] != -1)


class _Assembler:
    def __init__(self, exported: Exported, mesh: Mesh, folder: str) -> None:
        self._exported, self._mesh, self._folder = exported, mesh, folder
        self._calls, self._groups = _divide(exported)
        whole = InputNode()
        self._values: dict[Any, DAGNode] = {
            node: whole[index] for index, node in enumerate(exported.inputs)
        }
        # By weight, and whether it is transposed.
        self._constants: dict[tuple[Any, bool], Constant] = {}
        self._stages = [group for group in self._groups if group[0] not in self._calls]
        if not self._calls:
            warnings.warn("the module has no op that a mesh can run.", stacklevel=4)
        if mesh.memory_budget is None:
            mesh.memory_budget = self._budget_without_copies()
        self.host = self._start_host() if self._stages else None

    def outputs(self) -> MultiOutputNode:
        for group in self._groups:
            if group[0] in self._calls:
                for node in group:
                    self._add_op(node, self._calls[node])
            elif self.host is not None:
                self._add_stage(self.host, group)
        return MultiOutputNode(map(self._output, self._exported.outputs))

    def _budget_without_copies(self) -> float:
        """With more room, the planner may give every actor a whole weight to save a collective."""
        needs: dict[tuple[Any, bool, bool], float] = {}
        size = len(self._mesh.actors)
        for call in self._calls.values():
            for index, arg in enumerate(call.args):
                if isinstance(arg, torch.fx.Node) and arg in self._exported.weights:
                    _, tensor = self._exported.weights[arg]
                    is_cut = call.op is ops.linear and index == 1 and _divides(call, size)
                    needs[arg, is_cut, call.is_transposed] = tensor.nbytes / (size if is_cut else 1)
        return sum(needs.values()) + _SPARE_BYTES

    def _output(self, node: Any) -> DAGNode:
        if node in self._exported.weights:
            return ops.identity.bind(self._exported.weights[node][1])
        value = self._values[node]
        return ops.identity.bind(value) if node in self._exported.inputs else value

    def _ends(self, stage: list[Any]) -> tuple[list[Any], list[Any]]:
        """What it takes from the graph, and what it gives to it."""
        inside, weights = set(stage), self._exported.weights
        outside = set(self._exported.nodes) - inside
        read = dict.fromkeys(each for node in stage for each in node.all_input_nodes)
        return (
            [node for node in read if node not in inside and node not in weights],
            [node for node in stage if node in self._exported.outputs or outside & set(node.users)],
        )

    def _start_host(self) -> ActorHandle:
        stages = [list_stage(each, *self._ends(each)) for each in self._stages]
        host = remote(Host).options(runtime_env={"env_vars": _KEEP_MEMORY}).remote(stages)
        read = {each for stage in self._stages for node in stage for each in node.all_input_nodes}
        for node, (_, tensor) in self._exported.weights.items():
            if node in read:
                host.hold.remote(node.name, tensor).get()
        return host

    def _add_stage(self, host: ActorHandle, stage: list[Any]) -> None:
        inputs, outputs = self._ends(stage)
        method = host.stage.options(num_returns=len(outputs))
        results = method.bind(self._stages.index(stage), *(self._values[node] for node in inputs))
        self._values.update(zip(outputs, results if len(outputs) > 1 else [results], strict=True))

    def _add_op(self, node: Any, call: Call) -> None:
        args = [
            self._operand(arg, call.is_transposed and index == 1)
            for index, arg in enumerate(call.args)
        ]
        self._values[node] = call.op.bind(
            *args, mesh=self._mesh, dim=call.dim, name=_layer_name(node)
        )

    def _operand(self, arg: Any, transpose: bool) -> Any:
        if not isinstance(arg, torch.fx.Node):
            return arg
        if arg in self._calls:
            return self._values[arg]
        if arg not in self._exported.weights:
            return self._values[arg].with_type(arg.meta["val"].dtype, sizes_of(arg))
        if (arg, transpose) not in self._constants:
            name, tensor = self._exported.weights[arg]
            path = os.path.join(self._folder, f"{len(self._constants)}.safetensors")
            _save(tensor.T if transpose else tensor, name[-200:], path)
            self._constants[arg, transpose] = Constant(file=path, key=name[-200:])
        return self._constants[arg, transpose]


def assemble(
    exported: Exported, mesh: Mesh, folder: str
) -> tuple[MultiOutputNode, ActorHandle | None]:
    """The graph's outputs, and its Python actor if it needs one. Weights go in `folder`."""
    assembler = _Assembler(exported, mesh, folder)
    return assembler.outputs(), assembler.host
