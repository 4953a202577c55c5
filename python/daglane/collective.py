"""Collectives and folds in a graph, and collectives that an actor's method calls itself.

summed = allreduce.bind([worker.gradient.bind(x) for worker in workers])
best = reduce.bind([shard.search.bind(x) for shard in shards], "top_k", k=5)
outputs = together([shard.forward.bind(x) for shard in shards])  # Each calls group().
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from daglane import _communicator, _core
from daglane._communicator import Communicator, ReduceOp
from daglane._pickling import pickle_whole
from daglane.dag import DAGNode, TaskNode
from daglane.exceptions import CompileError

if TYPE_CHECKING:
    from daglane._actors import ActorHandle

__all__ = [
    "Collective",
    "Fold",
    "Group",
    "ReduceOp",
    "Reducer",
    "accumulate",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "allgather",
    "allreduce",
    "broadcast",
    "collective_permute",
    "group",
    "reduce",
    "reduce_scatter",
    "reducescatter",
    "together",
]

T = TypeVar("T")


def _results(what: str, nodes: Iterable[object]) -> list[TaskNode]:
    listed = list(nodes) if isinstance(nodes, Sequence | Iterator) else []
    results = [node for node in listed if isinstance(node, TaskNode)]
    if not results or len(results) != len(listed):
        raise CompileError(f"{what} takes a list of results of bind(), one from each actor.")
    return results


def _plain(setting: Any) -> Any:
    """As a graph file would spell it."""
    if isinstance(setting, enum.Enum):
        return setting.value
    if isinstance(setting, list | tuple | range):
        return list(map(_plain, setting))
    return setting.tolist() if hasattr(setting, "tolist") else setting


class Collective:
    """One collective, as a task."""

    def __init__(self, name: str, doc: str) -> None:
        self._name, self.__doc__ = name, doc

    def bind(
        self,
        input_nodes: Iterable[DAGNode],
        op: Any = None,
        transport: str | Communicator | None = None,
        **attrs: Any,
    ) -> list[DAGNode]:
        """Takes a node from each rank's actor, and returns each rank's result, on that actor.

        Args:
            op: Ray's spelling of `reduce`.
            transport: A Communicator of exactly those actors, to run the collective. Otherwise
                placement decides, though for Ray's sake it may be "auto", "nccl" or "accelerator".
            attrs: Its settings. `groups` lists ranks that act apart from the others.
        """
        if hasattr(transport, "initialize"):
            _communicator.check(transport, "transport")
        elif transport not in (None, "auto", "nccl", "accelerator"):
            raise CompileError(
                f"placement decides how {self._name} runs, so it takes no transport but a "
                "Communicator."
            )
        if op is not None and attrs.setdefault("reduce", op) is not op:
            raise TypeError("reduce is given twice, once as Ray spells it.")
        inputs = _results(self._name, input_nodes)
        settings = {key: _plain(each) for key, each in attrs.items() if each is not None}
        callee: dict[str, Any] = {"op": self._name, "attrs": settings}
        if not isinstance(transport, str | None):
            callee["communicator"] = transport
        return [*TaskNode.create(None, callee, inputs, {}, len(inputs), is_collective=True)]


all_reduce = Collective("all_reduce", "`scale` times the `reduce` of the inputs.")
all_gather = Collective("all_gather", "The inputs, joined on `dim`.")
reduce_scatter = Collective("reduce_scatter", "Each rank's block, along `dim`, of all_reduce.")
all_to_all = Collective("all_to_all", "Each rank's blocks along `split_dim`, on `concat_dim`.")
broadcast = Collective("broadcast", "The input of `root`.")
collective_permute = Collective("collective_permute", "For `pairs`, the source's input, or zeros.")
allreduce, allgather, reducescatter = all_reduce, all_gather, reduce_scatter


class Reducer:
    """Subclass it to fold in your own way. It is pickled, and runs on Python actors.

    `reduce` must be associative, and commutative across ranks. It must also be invisible:
    accumulating two updates in turn gives the state that accumulating their reduction does. An
    exception fails that execution alone and leaves the state as it was, so keep none in `self`.
    """

    def lift(self, rank: int, value: Any) -> Any:
        """The update for one argument."""
        return value

    def reduce(self, left: Any, right: Any) -> Any:
        """Two updates as one. It may run on any node."""
        raise NotImplementedError(f"{type(self).__name__} must define reduce(left, right)")

    def initial(self) -> Any:
        """The first state."""
        return None

    def accumulate(self, state: Any, update: Any) -> Any:
        """The next state. It runs once for each execution, at the root."""
        return update if state is None else self.reduce(state, update)

    def finish(self, state: Any) -> Any:
        """The output for a state."""
        return state


class Fold:
    """`reduce` or `accumulate`."""

    def __init__(self, name: str, doc: str) -> None:
        self._name, self.__doc__ = name, doc

    def bind(
        self,
        nodes: Iterable[DAGNode],
        reducer: str | Reducer = "sum",
        *,
        actor: ActorHandle | None = None,
        **params: Any,
    ) -> DAGNode:
        """Adds the fold to a graph, on `actor` or else where its first value is made.

        Args:
            reducer: A Reducer, or a name: sum, min, max, mean, top_k (with `k`), histogram (with
                `edges`), low_watermark, or one that a C++ actor's library has.
        """
        values = list(nodes) if isinstance(nodes, Sequence | Iterator) else []
        if not values:
            raise CompileError(f"{self._name} takes a list of one or more values.")
        if isinstance(reducer, str):
            spec: dict[str, Any] = {
                "name": reducer,
                "params": {key: _plain(each) for key, each in params.items()} or None,
            }
        elif isinstance(reducer, Reducer) and not params:
            spec = {"name": "python", "params": pickle_whole(reducer)}
        else:
            raise TypeError("reducer must be a name and its params, or an instance of Reducer.")
        callee = {"op": self._name, "reducer": spec}
        return TaskNode.create(actor, callee, values, {})[0]


reduce = Fold("reduce", "Folds one execution's values, first on each node.")
accumulate = Fold("accumulate", "The same, into a state that lasts from one execution to the next.")


def together(calls: Iterable[DAGNode]) -> list[DAGNode]:
    """Makes bound calls, one on each rank's actor, run as a `group()`. Returns the same nodes.

    A graph that uses any of them runs all. None starts until all can.
    """
    nodes = _results("together", calls)
    tasks = tuple(node._task for node in nodes)
    if any("method" not in task.callee or task.peers for task in tasks):
        raise CompileError("together takes method calls, none of which is in another group.")
    for task in tasks:
        task.peers = tasks
    return [*nodes]


class Group:
    """The ranks with which a method is running. It is valid until the method returns.

    Every rank must make the same calls in the same order. Each writes its result over the elements
    of `out`, a contiguous array or tensor that may be `x` itself, and returns `out`. If a rank
    disagrees, or has left its method, the call raises TaskError on all.
    """

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size

    def all_reduce_out(self, out: T, x: Any, *, reduce: str = "sum", scale: float = 1) -> T:
        return _run("all_reduce", out, x, {"reduce": reduce, "scale": scale})

    def all_gather_out(self, out: T, x: Any, *, dim: int = 0) -> T:
        return _run("all_gather", out, x, {"dim": dim})

    def reduce_scatter_out(
        self, out: T, x: Any, *, dim: int = 0, reduce: str = "sum", scale: float = 1
    ) -> T:
        return _run("reduce_scatter", out, x, {"dim": dim, "reduce": reduce, "scale": scale})

    def all_to_all_out(self, out: T, x: Any, *, split_dim: int = 0, concat_dim: int = 0) -> T:
        return _run("all_to_all", out, x, {"split_dim": split_dim, "concat_dim": concat_dim})

    def broadcast_out(self, out: T, x: Any, *, root: int = 0) -> T:
        return _run("broadcast", out, x, {"root": root})

    def collective_permute_out(self, out: T, x: Any, *, pairs: Sequence[Sequence[int]]) -> T:
        return _run("collective_permute", out, x, {"pairs": pairs})


def _run(op: str, out: T, x: Any, attrs: dict[str, Any]) -> T:
    _core.run_collective(op, attrs, out, x)
    return out


def group() -> Group:
    """In a method whose call was passed to `together`, or has a `group` in its graph file."""
    return Group(*_core.place_in_group())
