"""From nodes to the fields of a graph file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from daglane import _communicator, _unused_calls
from daglane._communicator import Communicator
from daglane._core import Packed
from daglane._definition import (
    Actor,
    Constant,
    Input,
    InputPart,
    Mesh,
    Outputs,
    Repeat,
    Result,
    Task,
    Value,
)
from daglane.exceptions import CompileError


def _gather(outputs: list[Result]) -> tuple[list[Task], set[Input | InputPart]]:
    """The tasks that the outputs depend on, in the order bound, and the inputs that those read."""
    tasks = {output.task for output in outputs}
    inputs = set()
    unvisited = list(tasks)
    while unvisited:
        task = unvisited.pop()
        for operand in (*task.args, *task.kwargs.values(), task.when):
            if isinstance(operand, Input | InputPart):
                inputs.add(operand)
            elif isinstance(operand, Result) and operand.task not in tasks:
                tasks.add(operand.task)
                unvisited.append(operand.task)
        unvisited += set(task.peers) - tasks
        tasks.update(task.peers)
    return sorted(tasks, key=lambda task: task.order), inputs


class Lowered:
    """A graph with names for everything, and its actors yet to be declared.

    Attributes:
        num_keywords: How many of the inputs, at the end, are keywords.
        positions: For a MultiOutputNode, the output behind each item, since one may repeat.
    """

    def __init__(self, root: Value, default_communicator: Communicator | None) -> None:
        repeat = root if isinstance(root, Repeat) else None
        root = repeat.outputs if repeat else root
        listed = root.values if isinstance(root, Outputs) else [root]
        outputs = [node for node in listed if isinstance(node, Result)]
        if not listed or len(outputs) != len(listed):
            raise CompileError(
                "a graph's outputs must be results of bind(). For an input, use ops.identity."
            )
        steering = [*repeat.feed.values(), repeat.until] if repeat else []
        tasks, inputs = _gather([*outputs, *filter(None, steering)])
        inputs.update(repeat.feed if repeat else ())
        _unused_calls.log_unused(tasks)
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()
        self._names: dict[object, str] = {}
        self.num_keywords = 0
        self.constants: list[dict[str, Any]] = []
        self.meshes: dict[Mesh, dict[str, Any]] = {}
        # Those that the graph starts for its meshes.
        self.new_actors: list[dict[str, Any]] = []
        self.actors: dict[Actor, str] = {
            task.actor: task.actor._client.name for task in tasks if task.actor
        }
        self._default_communicator = default_communicator
        # By identity.
        self.communicators: dict[int, dict[str, Any]] = {}
        # By their first call, so that each set of calls runs together and with no other.
        self.groups: dict[Task, dict[str, Any]] = {}
        self.inputs = self._declare_inputs(inputs)
        # A condition may have been bound after its task, so all are named first.
        for task in tasks:
            self._names[task] = self._fresh(
                task.name or task.callee.get("method") or task.callee["op"]
            )
        self.tasks = list(map(self._declare_task, tasks))
        names = list(map(self._name_of, outputs))
        self.outputs = list(dict.fromkeys(names))
        self.positions = list(map(self.outputs.index, names)) if isinstance(root, Outputs) else None
        self.repeat = repeat and {
            "feed": {self._name_of(key): self._name_of(each) for key, each in repeat.feed.items()},
            "until": repeat.until and self._name_of(repeat.until),
            "max_steps": repeat.max_steps,
        }

    def for_running_actors(self) -> dict[str, Any]:
        return {
            "actors": [
                {"name": name, "existing": name, "replicas": actor._num_replicas}
                for actor, name in self.actors.items()
            ]
            + self.new_actors,
            "inputs": self.inputs,
            "constants": self.constants,
            "tasks": self.tasks,
            "outputs": self.outputs,
            "repeat": self.repeat,
            "groups": list(self.groups.values()),
            "meshes": list(self.meshes.values()),
            "communicators": list(self.communicators.values()),
        }

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem] + 1}"
        self._taken.add(name)
        return name

    def _declare_inputs(self, read: set[Input | InputPart]) -> list[dict[str, Any]]:
        """The positional ones come first, so that `execute` binds them as a function would."""
        wholes = {node if isinstance(node, Input) else node.whole for node in read}
        if len(wholes) > 1:
            raise CompileError(
                "a graph has one InputNode. For several inputs, take its parts: x[0], x.key."
            )
        if not wholes:
            return []
        [whole] = wholes
        named: dict[str, Value] = {"input": whole}
        if read != {whole}:
            if whole in read:
                raise CompileError("a graph takes its input whole or by parts, not both.")
            count = max((key + 1 for key in whole.parts if isinstance(key, int)), default=0)
            named = {f"arg{index}": whole.part(index) for index in range(count)}
            named.update({key: part for key, part in whole.parts.items() if isinstance(key, str)})
            self.num_keywords = len(named) - count
        self._names.update({node: name for name, node in named.items()})
        self._taken.update(named)
        return [
            {
                "name": name,
                **(node.type or {}),
                "layout": node.layout,
                "with_tensor_transport": self._lower_hint(node.hint or whole.hint),
            }
            for name, node in named.items()
        ]

    def _declare_task(self, task: Task) -> dict[str, Any]:
        types = [task.types.get(index) or {} for index in range(task.num_returns)]
        return {
            "name": self._names[task],
            "actor": task.actor and self.actors[task.actor],
            "mesh": task.mesh and self._mesh_name(task.mesh),
            "group": self._group_of(task),
            **self._lower_callee(task.callee),
            "args": list(map(self._name_of, task.args)),
            "kwargs": {key: self._name_of(value) for key, value in task.kwargs.items()},
            "when": task.when and self._name_of(task.when),
            "num_returns": task.num_returns if task.num_returns > 1 and task.actor else None,
            "returns": types if task.types else None,
            "layout": task.layout,
            "with_tensor_transport": self._lower_hint(task.hint),
        }

    def _mesh_name(self, mesh: Mesh) -> str:
        if mesh not in self.meshes:
            name, actors = self._fresh("mesh"), []
            for rank, actor in enumerate(mesh.actors):
                if isinstance(actor, Mapping):
                    self.new_actors.append({"name": f"{name}.{rank}", **actor})
                    actors.append(self.new_actors[-1]["name"])
                else:
                    actors.append(self.actors.setdefault(actor, actor._client.name))
            self.meshes[mesh] = {
                "name": name,
                "actors": actors,
                "shape": mesh.shape,
                "memory_budget": None
                if mesh.memory_budget is None
                else int(min(mesh.memory_budget, 2**62)),
                "costs": mesh.costs and dict(mesh.costs),
            }
        return str(self.meshes[mesh]["name"])

    def _group_of(self, task: Task) -> str | None:
        if not task.peers:
            return None
        if (first := task.peers[0]) not in self.groups:
            actors = [self.actors[peer.actor] for peer in task.peers if peer.actor]
            self.groups[first] = {"name": self._fresh("group"), "actors": actors}
        return str(self.groups[first]["name"])

    def _lower_hint(self, hint: dict[str, Any] | None) -> dict[str, Any] | None:
        if hint is None:
            return None
        communicator = hint["communicator"]
        if communicator is None and hint["transport"] not in ("shm", "cuda_ipc"):
            communicator = self._default_communicator
        if communicator is None:
            return hint
        return {**hint, "communicator": self._communicator_name(communicator)}

    def _lower_callee(self, callee: dict[str, Any]) -> dict[str, Any]:
        if "communicator" not in callee:
            return callee
        name = self._communicator_name(callee["communicator"])
        return {"op": callee["op"], "attrs": {**callee["attrs"], "communicator": name}}

    def _communicator_name(self, communicator: Communicator) -> str:
        if id(communicator) not in self.communicators:
            members = _communicator.members(communicator)
            self.actors.update({actor: actor._client.name for actor in members})
            self.communicators[id(communicator)] = {
                "name": self._fresh(type(communicator).__name__),
                "actors": [actor._client.name for actor in members],
                "pickled": _communicator.dump(communicator),
            }
        return str(self.communicators[id(communicator)]["name"])

    def _name_of(self, operand: Value | Packed) -> str:
        if isinstance(operand, Packed):
            self.constants.append({"name": (name := self._fresh("constant")), "value": operand})
            return name
        if isinstance(operand, Constant) and operand not in self._names:
            self._names[operand] = name = self._fresh(operand.source.get("key") or "constant")
            self.constants.append({"name": name, **operand.source, "layout": operand.layout})
        if isinstance(operand, Result):
            suffix = f".{operand.index}" if operand.is_numbered else ""
            return self._names[operand.task] + suffix
        return self._names[operand]
