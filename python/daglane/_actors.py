"""Actors: objects that live in processes of their own."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, overload

from daglane import _actor_options, _context, _core, _session
from daglane._actor_options import ActorOptions
from daglane._definition import Recipe
from daglane._pickling import pickle_whole
from daglane._saving import plain_or_none
from daglane._waiting import AnyRef, Part
from daglane.dag import TaskNode
from daglane.exceptions import InvalidArgumentError

if TYPE_CHECKING:
    from typing_extensions import Unpack

F = TypeVar("F", bound=Callable[..., Any])


# The attribute in which @method leaves num_returns.
_COUNT = "_daglane_num_returns"
_REF_TYPES = frozenset((_core.Ref, Part))


def refuse_async(name: str, function: object) -> None:
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"{name} is an `async def`, but an actor runs one method at a time. Use a plain `def`."
        )


def _check_num_returns(num_returns: int) -> int:
    if not isinstance(num_returns, int) or num_returns < 1:
        raise InvalidArgumentError(
            f"num_returns must be an integer, 1 or more, not {num_returns!r}."
        )
    return num_returns


def _declared_counts(source: type | str) -> dict[str, int]:
    members = inspect.getmembers(source, inspect.isfunction)
    return {name: vars(each)[_COUNT] for name, each in members if _COUNT in vars(each)}


def _fetched(value: object) -> object:
    return value.get() if isinstance(value, AnyRef) else value


class ActorMethod:
    """One method of one actor."""

    def __init__(self, actor: ActorHandle, name: str, num_returns: int) -> None:
        self._actor, self._name, self._num_returns = actor, name, num_returns
        self._submit = actor._client.submit

    def options(self, *, num_returns: int) -> ActorMethod:
        """The same method, with its result taken as that many."""
        return ActorMethod(self._actor, self._name, _check_num_returns(num_returns))

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Makes an ordinary call, and returns a ref, or a list of them for several results.

        Calls from one process run in order, between the tasks of the actor's graphs. An argument
        that is a ref is fetched first.
        """
        values = (*args, *kwargs.values()) if kwargs else args
        for each in values:
            if type(each) in _REF_TYPES:
                values = tuple(map(_fetched, values))
                break
        ref = self._submit((self._name, tuple(kwargs), *values), None)
        count = self._num_returns
        return ref if count == 1 else [Part(ref, index, count) for index in range(count)]

    def bind(self, /, *args: Any, **kwargs: Any) -> Any:
        """Adds a call to a graph, and returns its node, or a list of them for several results.

        An argument that is not a node is a constant. An actor's methods run in the order bound.
        """
        nodes = TaskNode.create(
            self._actor, {"method": self._name}, args, kwargs, self._num_returns
        )
        return nodes[0] if self._num_returns == 1 else nodes

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"an actor is in another process: call {self._name}.remote() or {self._name}.bind()."
        )


class ActorHandle:
    """A running actor, whose attributes are its methods.

    Unless it is detached, the actor ends with its process or once the handle that made it is gone,
    along with the graphs and refs that use it. Once the handle has been sent to another
    actor, only `kill` or the end of this process ends it.
    """

    def __init__(
        self,
        client: _core.Actor,
        address: str,
        counts: dict[str, int],
        recipe: Recipe | None = None,
    ) -> None:
        # `counts` has the num_returns of the methods that declare one.
        self._client, self._address, self._counts, self._recipe = client, address, counts, recipe

    def __getattr__(self, name: str) -> ActorMethod:
        if self._recipe is not None and isinstance(source := self._recipe.source, type):
            # What only the class of classes has is no method of the actor.
            if not any(name in vars(base) for base in source.__mro__):
                raise AttributeError(f"{source.__name__} has no method {name!r}")
        elif name.startswith(("__", "_repr_", "_ipython_")) and name != "__call__":
            raise AttributeError(name)
        # The method is kept, so that later calls find it at once. It holds an equal handle and not
        # this one, since a cycle would keep the actor alive until the next garbage collection.
        equal = ActorHandle(self._client, self._address, self._counts, self._recipe)
        found = vars(self)[name] = ActorMethod(equal, name, self._counts.get(name, 1))
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        _session.keep_until_shutdown(self._client)
        return _find, (self._client.name, self._client.instance, self._address, self._counts)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ActorHandle):
            return NotImplemented
        mine, theirs = self._client, other._client
        return (mine.name, mine.instance) == (theirs.name, theirs.instance)

    def __hash__(self) -> int:
        return hash(self._client.name)

    def __repr__(self) -> str:
        return f"ActorHandle({self._client.name!r})"


class ActorClass:
    """What @daglane.remote makes of a class, and what daglane.cpp returns."""

    def __init__(self, source: type | str, options: ActorOptions) -> None:
        _actor_options.check(options)
        self.__wrapped__, self._options = source, options
        self.__doc__ = source.__doc__ if isinstance(source, type) else None

    def options(self, **options: Unpack[ActorOptions]) -> ActorClass:
        """The same class with more options; see `remote`."""
        return ActorClass(self.__wrapped__, {**self._options, **options})

    def remote(self, /, *args: Any, **kwargs: Any) -> ActorHandle:
        """Starts an actor, and returns without waiting for its constructor.

        If that fails, the actor's calls and graphs raise ActorDiedError with the cause.
        """
        source, options = self.__wrapped__, self._options
        detached = _session.is_detached(options.get("lifetime"), options.get("name"))
        fields = {"name": options.get("name") or "", **_actor_options.declared_fields(options)}
        arguments: dict[str, Any]
        if isinstance(source, type):
            _actor_options.inherit_python(fields)
            fields["python"] = f"{source.__module__}:{source.__qualname__}"
            fields["pickled_class"] = pickle_whole(source)
            arguments = {
                "init_args": list(map(_fetched, args)),
                "init": {key: _fetched(each) for key, each in kwargs.items()},
            }
            fields["init_args"] = list(map(_core.Packed, arguments["init_args"]))
            fields["init"] = {key: _core.Packed(each) for key, each in arguments["init"].items()}
        elif len(args) + bool(kwargs) > 1:
            raise TypeError(
                "a C++ actor's constructor takes one value, or keywords that make a map."
            )
        else:
            arguments = {"init": args[0] if args else kwargs or None}
            if fields["num_gpus"] or fields["gpu_ids"]:
                # So that it finds the same NCCL as this process's Python actors.
                fields["runtime_env"].setdefault("py_executable", sys.executable)
            fields.update(cpp=source, init=_core.Packed(arguments["init"]))
        session = _session.session()
        return ActorHandle(
            session.create_actor(fields, detached),
            session.address,
            _declared_counts(source),
            Recipe(source, options, plain_or_none(arguments)),
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this class makes actors: call its .remote() instead.")

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[object, ...]:
        return (self.__wrapped__,)


@overload
def remote(cls: type, /) -> ActorClass: ...
@overload
def remote(**options: Unpack[ActorOptions]) -> Callable[[type], ActorClass]: ...
def remote(
    cls: type | None = None, /, **options: Unpack[ActorOptions]
) -> ActorClass | Callable[[type], ActorClass]:
    """Decorates a class, so that `Class.remote(...)` makes an instance in a process of its own.

    Args:
        name: By which get_actor finds it.
        lifetime: "detached" to let it outlive this process.
        node: The node to run on.
        num_gpus: A whole number of GPUs, or a fraction of one.
        gpu_ids: Positions in the node's list of GPUs.
        num_cpus: How many threads its numerical libraries use; 1 unless OMP_NUM_THREADS is set.
        cpu_ids: The CPUs on which it may run.
        runtime_env: A dict of `py_executable`, `working_dir` and `env_vars`.
        max_restarts: How often it is constructed again if it dies, or -1 for always.
    """

    def decorate(decorated: type) -> ActorClass:
        if not isinstance(decorated, type):
            raise TypeError(
                f"@daglane.remote takes a class, not {decorated!r}. Make it a method of one."
            )
        for name in dir(decorated):
            refuse_async(f"{decorated.__name__}.{name}", getattr(decorated, name, None))
        return ActorClass(decorated, options)

    return decorate if cls is None else decorate(cls)


def cpp(code: str) -> ActorClass:
    """The C++ actor class "LIBRARY:CLASS". Its `remote` takes `init`, or keywords for it."""
    return ActorClass(code, {})


def method(*, num_returns: int) -> Callable[[F], F]:
    """Decorates a method whose tuple of results is to be taken as that many values."""

    def decorate(function: F) -> F:
        vars(function)[_COUNT] = _check_num_returns(num_returns)
        return function

    return decorate


def _find(name: str, instance: int, address: str, counts: dict[str, int]) -> ActorHandle:
    # A worker asks its own daemon, as the sender's address may mean nothing on its node.
    session = _session.session(None if _context.of_worker else address)
    client = session.find_actor(name)
    if client.instance != instance:
        raise InvalidArgumentError(
            f"the handle is of an actor {name!r} at {address}, but the one of that name at "
            f"{session.address} is another."
        )
    return ActorHandle(client, session.address, counts)


def get_actor(name: str) -> ActorHandle:
    """A running actor, whichever process made it. Raises a ValueError if there is none."""
    session = _session.session()
    return ActorHandle(session.find_actor(name), session.address, {})


def kill(actor: ActorHandle, *, no_restart: bool = True) -> None:
    """Ends an actor. Its unfinished calls, and the graphs that use it, raise ActorDiedError.

    With no_restart=False it dies as if it had crashed, so its max_restarts may bring it back.
    """
    if not isinstance(actor, ActorHandle):
        raise TypeError(f"expected an actor's handle, but got {actor!r}")
    if no_restart:
        actor._client.kill()
    else:
        actor._client.restart()
