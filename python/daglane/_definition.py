"""What a graph's nodes record. The nodes write it, and lowering reads it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from daglane import _core
from daglane._actor_options import ActorOptions


@dataclass(frozen=True)
class Recipe:
    """How an actor was made, from which a graph file can declare it again."""

    source: type | str
    options: ActorOptions
    # The constructor's arguments, or None if they were more than plain values.
    arguments: dict[str, Any] | None


class Actor(Protocol):
    """What a graph needs of an ActorHandle."""

    _client: _core.Actor
    _num_replicas: int
    _recipe: Recipe | None

    @property
    def _clients(self) -> list[_core.Actor]: ...


class Mesh(Protocol):
    """What a graph needs of a daglane.Mesh."""

    shape: list[int]
    memory_budget: float | None
    costs: Mapping[str, float] | None

    @property
    def actors(self) -> Sequence[Actor | Mapping[str, Any]]: ...


@dataclass(eq=False, kw_only=True)
class Value:
    """A value in a graph, with what the node's `with_` methods have said of it."""

    hint: dict[str, Any] | None = None
    type: dict[str, Any] | None = None
    layout: list[str] | None = None


@dataclass(eq=False)
class Constant(Value):
    # As in a graph file: `value`, or `file` and `key`.
    source: dict[str, Any]


@dataclass(eq=False)
class Input(Value):
    parts: dict[int | str, InputPart] = field(default_factory=dict)
    # By their order, words for the method calls that belong to it and that no graph has taken.
    uncompiled_calls: dict[int, str] = field(default_factory=dict)

    def part(self, key: int | str) -> InputPart:
        return self.parts.setdefault(key, InputPart(self))


@dataclass(eq=False)
class InputPart(Value):
    whole: Input


@dataclass(eq=False)
class Result(Value):
    task: Task
    index: int
    # Whether a graph file adds the index to the task's name.
    is_numbered: bool


@dataclass(eq=False)
class Outputs(Value):
    values: list[Value]


@dataclass(eq=False)
class Repeat(Value):
    # A Result or Outputs.
    outputs: Value
    feed: dict[Input | InputPart, Result]
    until: Result | None
    max_steps: int | None


@dataclass(eq=False)
class Task:
    """One call. A constant argument is a snapshot from when it was bound."""

    # Without one, the compiler decides.
    actor: Actor | None
    # As in a graph file: `method`, or `op` and its settings.
    callee: dict[str, Any]
    args: list[Value | _core.Packed]
    kwargs: dict[str, Value | _core.Packed]
    num_returns: int
    order: int
    # A task's results share one hint.
    hint: dict[str, Any] | None = None
    # It runs only if this is true.
    when: Value | None = None
    # For a call in a group, every rank's.
    peers: tuple[Task, ...] = ()
    mesh: Mesh | None = None
    name: str | None = None
    # Then there is a result for each argument.
    is_collective: bool = False
    layout: list[str] | None = None
    # By result.
    types: dict[int, dict[str, Any] | None] = field(default_factory=dict)
    # The input that it depends on, or else the one in whose `with` block it was bound.
    input: Input | None = None
