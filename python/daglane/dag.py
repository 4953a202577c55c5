"""The nodes from which a graph is defined. Methods' and ops' `bind` make most of them."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar, cast

from daglane import _communicator, _core, _definition, _graphs, _saving, _session, _unused_calls
from daglane._communicator import Communicator
from daglane._graphs import CompiledGraph
from daglane._lowering import Lowered
from daglane.exceptions import CompileError

__all__ = ["Constant", "DAGNode", "InputNode", "MultiOutputNode"]

N = TypeVar("N", bound="DAGNode")

_bind_order = itertools.count()


def _either(name: str, ours: Any, rays: Any) -> Any:
    """A setting that has two spellings."""
    if ours is not None and rays is not None:
        raise TypeError(f"{name} is given twice, once as Ray spells it.")
    return rays if ours is None else ours


def spell_layout(layout: str | Sequence[str]) -> list[str]:
    """ "S0,R" or ["S0", "R"], as a graph file has it."""
    return layout.replace(",", " ").split() if isinstance(layout, str) else list(layout)


def _later_actors(task: _definition.Task) -> set[_definition.Actor | None]:
    """The actors of the tasks that its condition needs, and that were bound after it."""
    found: set[_definition.Task] = set()
    unvisited: list[object] = [task.when]
    while unvisited:
        if not isinstance(value := unvisited.pop(), _definition.Result):
            continue
        if (maker := value.task).order > task.order and maker not in found:
            found.add(maker)
            unvisited += [*maker.args, *maker.kwargs.values(), maker.when]
    return {each.actor for each in found}


class DAGNode:
    """A value in a graph. Compiling one makes the graph of everything that it depends on."""

    _value: _definition.Value
    _compiled: CompiledGraph | None = None

    def with_type(self: N, dtype: Any, shape: Sequence[int]) -> N:
        """Promises that this input, or result of a method, is such a tensor. Returns this node.

        A mesh needs to know. `dtype` is a name, or NumPy's or PyTorch's. A size of -1 varies.
        """
        name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
        self._value.type = {"dtype": name, "shape": list(map(int, shape))}
        return self

    def with_layout(self: N, layout: str | Sequence[str]) -> N:
        """Pins how this value is spread over a mesh, such as "S0,R", and returns this node."""
        self._value.layout = spell_layout(layout)
        return self

    def with_tensor_transport(
        self: N,
        transport: str | Communicator | None = "auto",
        device: str = "default",
        *,
        static_shape: bool = False,
        direct_return: bool = False,
        _static_shape: bool = False,
        _direct_return: bool = False,
    ) -> N:
        """Says how this value's tensors should reach its readers, and returns this node.

        Args:
            transport: "auto", "shm", "nccl" (or "accelerator"), "cuda_ipc" or a Communicator.
            device: Where readers get tensors: "default", "cpu" or "gpu" (or "cuda").
            static_shape: Promises the same shapes and dtypes in every execution.
            direct_return: Promises one bare tensor. A broken promise fails that execution alone.
        """
        named = transport is None or isinstance(transport, str)
        if not named:
            _communicator.check(transport, "transport")
        self._value.hint = {
            "transport": transport if named else "nccl",
            "communicator": None if named else transport,
            "device": device,
            "static_shape": bool(static_shape or _static_shape),
            "direct_return": bool(direct_return or _direct_return),
        }
        return self

    def compile(
        self,
        *,
        max_inflight: int | None = None,
        max_unfetched_bytes: int | None = None,
        slot_bytes: int | None = None,
        long_wait_seconds: float | None = None,
        fusion: str | None = None,
        order: str | None = None,
        max_requests: int | None = None,
        submit_timeout: float | None = None,
        name: str | None = None,
        lifetime: str | None = None,
        replace: bool = False,
        enable_asyncio: bool = False,
        _max_inflight_executions: int | None = None,
        _buffer_size_bytes: int | None = None,
        _submit_timeout: float | None = None,
        _overlap_gpu_communication: bool | None = None,
        _default_communicator: Communicator | str = "create",
    ) -> CompiledGraph:
        """Compiles the graph, once its actors' constructors have finished.

        Args:
            max_inflight: How many executions may be unfinished before `execute` waits. By
                default 8, or as many as fill the batches, the concurrency and the replicas.
            max_unfetched_bytes: `execute` raises CapacityError while refs that have not been
                fetched hold more than this (1 GiB).
            slot_bytes: The size at which a channel's slots start (16 KiB). They grow as needed.
            long_wait_seconds: When a wait first logs what it is waiting for (10).
            fusion: Which built-in ops run as one step: "aggressive", "vertical" or "off".
            order: "client" has each actor run this process's calls, and its executions of all such
                graphs, in the order of submission. With "graph", a later call may run while an
                execution waits for its arguments. With "none", executions may overtake each other.
            max_requests: How many requests of a graph that streams may be open (max_inflight).
            submit_timeout: How long `execute` waits for room before it raises CapacityError.
            name: What messages call the graph, and by which get_graph finds a detached one.
            lifetime: "detached" publishes the graph, for any process to use until it is torn down.
            replace: If a detached graph has this name, this one takes its place with no request
                lost, and the handles of that one follow.
            enable_asyncio: Needless, since every graph has `execute_async`.
            _overlap_gpu_communication: Needless, since transfers always overlap computation.
            _default_communicator: A Communicator to use wherever NCCL would be.
        """
        del enable_asyncio, _overlap_gpu_communication
        default = None
        if _default_communicator != "create":
            _communicator.check(_default_communicator, "_default_communicator")
            default = cast(Communicator, _default_communicator)
        slot_bytes = _either("slot_bytes", slot_bytes, _buffer_size_bytes)
        given = {
            "max_inflight": _either("max_inflight", max_inflight, _max_inflight_executions),
            "max_unfetched_bytes": max_unfetched_bytes,
            "slot_bytes": None if slot_bytes is None else int(slot_bytes),
            "long_wait_seconds": long_wait_seconds,
            "fusion": fusion,
            "order": order,
            "max_requests": max_requests,
            "submit_timeout": _either("submit_timeout", submit_timeout, _submit_timeout),
        }
        options = {
            **_graphs.defaults,
            **{key: each for key, each in given.items() if each is not None},
        }
        submit_timeout = options.pop("submit_timeout", None)
        publish = _session.is_detached(lifetime, name, replace)
        lowered = Lowered(self._value, default)
        fragment = {**lowered.for_running_actors(), "name": name or "", "options": options}
        session = _session.session()
        client = session.compile(None, fragment, publish, replace)
        for warning in client.warnings:
            # Python's inputs are positional, so it is no mistake to skip one.
            if not warning.startswith("Nothing reads"):
                warnings.warn(warning, stacklevel=2)
        for actor in lowered.actors if publish else ():
            if actor._recipe is not None and actor._recipe.options.get("lifetime") != "detached":
                message = f"{actor} is not detached, so the graph {name!r} will fail when it ends."
                warnings.warn(message, stacklevel=2)
        client.keep(list(lowered.actors))
        actors = [each for actor in lowered.actors for each in actor._clients]
        return CompiledGraph(
            client, submit_timeout, lowered.positions, lowered.num_keywords, actors=actors
        )

    experimental_compile = compile

    def execute(self, /, *args: Any, **kwargs: Any) -> Any:
        """Compiles the graph with the default settings, the first time, and executes it."""
        if self._compiled is None:
            self._compiled = self.compile()
        return self._compiled.execute(*args, **kwargs)

    def save(self, path: str | os.PathLike[str], *, max_inflight: int | None = None) -> None:
        """Writes a graph file that declares the actors anew. Arrays go in files beside it.

        The actors' classes must be importable, and their arguments plain values.
        """
        _saving.save(Lowered(self._value, None), os.fspath(path), max_inflight)

    def __reduce__(self) -> NoReturn:
        raise CompileError(
            "a node cannot be inside another argument. Pass it as an argument of its own."
        )


class Constant(DAGNode):
    """A constant that several tasks can share, that can take a layout, or that is in a file.

    Of a .npy or safetensors `file`, each actor reads only what it needs.
    """

    def __init__(
        self, value: Any = None, *, file: str | os.PathLike[str] | None = None, key: str = ""
    ) -> None:
        if file is not None and value is not None:
            raise TypeError("a constant takes a value or a file, not both.")
        self._value = _definition.Constant(
            {"value": _core.Packed(value)}
            if file is None
            else {"file": os.path.abspath(file), "key": key}
        )


class InputPart(DAGNode):
    """One positional or keyword argument of `execute`."""

    _value: _definition.InputPart

    def __init__(self, part: _definition.InputPart) -> None:
        self._value = part


class InputNode(DAGNode):
    """A graph's input.

    Use it whole for `execute(value)`, or by parts: `x[0]` for a positional argument of `execute`,
    and `x.key` or `x["key"]` for a keyword, or for that item or attribute of its only argument.
    """

    _value: _definition.Input

    def __init__(self) -> None:
        self._value = _definition.Input()
        self._parts: dict[int | str, InputPart] = {}

    def __enter__(self) -> InputNode:
        _unused_calls.open_inputs.set((*_unused_calls.open_inputs.get(), self._value))
        return self

    def __exit__(self, *exception: object) -> None:
        _unused_calls.open_inputs.set(_unused_calls.open_inputs.get()[:-1])

    def __getitem__(self, key: int | str) -> InputPart:
        if not isinstance(key, str) and not (isinstance(key, int) and key >= 0):
            raise TypeError(f"a part of the input is a position from 0 or a keyword, not {key!r}")
        return self._parts.setdefault(key, InputPart(self._value.part(key)))

    def __getattr__(self, key: str) -> InputPart:
        if key.startswith("_"):
            raise AttributeError(key)
        return self[key]

    def __iter__(self) -> NoReturn:
        raise TypeError("the input has no length: take its parts as x[0], x[1] and so on.")


class RepeatNode(DAGNode):
    """What `repeat` gives. It ends a graph."""

    def __init__(self, repeat: _definition.Repeat) -> None:
        self._value = repeat


class _Repeatable(DAGNode):
    def repeat(
        self,
        *,
        feed: Mapping[DAGNode, DAGNode] | None = None,
        until: DAGNode | None = None,
        max_steps: int | None = None,
    ) -> RepeatNode:
        """Makes each request a stream of executions, its steps, which have these outputs.

        Args:
            feed: For each input that changes, the result that takes its place in the next step.
            until: A result that is true in the last step.
            max_steps: The most steps that a request takes. One of these last two is needed.
        """

        def result(node: object, what: str) -> _definition.Result:
            if not isinstance(node, TaskNode):
                raise CompileError(f"{what} must be a result of bind(), not {node!r}.")
            return node._value

        fed = {}
        for key, node in (feed or {}).items():
            if not isinstance(key, InputNode | InputPart):
                raise CompileError(
                    f"a key of `feed` must be the input or a part of it, not {key!r}."
                )
            fed[key._value] = result(node, "a value of `feed`")
        last = None if until is None else result(until, "`until`")
        return RepeatNode(_definition.Repeat(self._value, fed, last, max_steps))


class MultiOutputNode(_Repeatable):
    """Gives a graph several outputs. `execute` then returns a list, with a ref for each."""

    def __init__(self, outputs: Iterable[DAGNode]) -> None:
        # Compiling refuses whatever is not the result of a call.
        values = [
            each._value if isinstance(each, DAGNode) else _definition.Value() for each in outputs
        ]
        self._value = _definition.Outputs(values)

    def with_tensor_transport(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CompileError("a hint goes on each output, not on the MultiOutputNode.")


class TaskNode(_Repeatable):
    """One result of a call, or one actor's part of that."""

    _value: _definition.Result

    def __init__(self, task: _definition.Task, index: int, is_shard: bool = False) -> None:
        is_numbered = is_shard or task.is_collective or task.num_returns > 1
        self._task, self._index = task, index
        self._value = _definition.Result(task, index, is_numbered)

    @staticmethod
    def create(
        actor: _definition.Actor | None,
        callee: dict[str, Any],
        args: Iterable[Any],
        kwargs: Mapping[str, Any],
        num_returns: int = 1,
        **fields: Any,
    ) -> list[TaskNode]:
        def operand(value: object) -> _definition.Value | _core.Packed:
            if isinstance(value, MultiOutputNode):
                raise CompileError("a MultiOutputNode ends a graph, and cannot be an argument.")
            if isinstance(value, RepeatNode):
                raise CompileError("`repeat` ends a graph, so its node cannot be an argument.")
            if isinstance(value, DAGNode):
                return value._value
            return _core.Packed(value.get() if isinstance(value, _core.Ref) else value)

        keywords = {key: operand(value) for key, value in kwargs.items()}
        operands = list(map(operand, args))
        task = _definition.Task(
            actor, callee, operands, keywords, num_returns, next(_bind_order), **fields
        )
        _unused_calls.note_bound(task)
        return [TaskNode(task, index) for index in range(num_returns)]

    def with_type(self, dtype: Any, shape: Sequence[int]) -> TaskNode:
        self._task.types[self._index] = super().with_type(dtype, shape)._value.type
        return self

    def with_layout(self, layout: str | Sequence[str]) -> TaskNode:
        self._task.layout = spell_layout(layout)
        return self

    def when(self, condition: DAGNode) -> TaskNode:
        """Has the task run only if `condition` is true, and returns this node.

        Otherwise all its results are SKIPPED, and so are those of the tasks that take them.
        """
        if not isinstance(condition, TaskNode | InputNode | InputPart | Constant):
            raise CompileError(
                f"a condition must be a node that gives one value, not {condition!r}."
            )
        if self._task.when is not None:
            raise CompileError("the task has a condition already. Combine the two in one task.")
        self._task.when = condition._value
        if self._task.actor is not None and self._task.actor in _later_actors(self._task):
            # An actor's methods run in the order bound, and the condition needs one of them.
            self._task.order = next(_bind_order)
        return self

    def otherwise(self, value: Any) -> TaskNode:
        """A new node, which gives this one's value, or `value` where this one was skipped."""
        return TaskNode.create(None, {"op": "coalesce"}, [self, value], {}, name="otherwise")[0]

    def shards(self) -> list[DAGNode]:
        """Each actor's part of a result on a mesh whose layout is pinned, and is not whole."""
        if self._task.mesh is None or {word.upper() for word in self._task.layout or ()} <= {"R"}:
            raise CompileError("only a result on a mesh that with_layout has cut has shards.")
        return [TaskNode(self._task, rank, True) for rank in range(len(self._task.mesh.actors))]

    def with_tensor_transport(self, *args: Any, **kwargs: Any) -> TaskNode:
        super().with_tensor_transport(*args, **kwargs)
        if self._task.num_returns > 1 and self._task.hint not in (None, self._value.hint):
            raise CompileError("the results of one call cannot have different hints.")
        self._task.hint = self._value.hint
        return self

    with_tensor_transport.__doc__ = DAGNode.with_tensor_transport.__doc__
