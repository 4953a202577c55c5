"""Classes whose objects live in processes of their own, and starting such an actor."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Protocol, overload

from daglane import _actor_options, _core, _session
from daglane._actor_options import ActorOptions
from daglane._actors import ActorHandle, Replicas, fetched, get_actor, kill
from daglane._definition import Recipe
from daglane._method_traits import declared_traits
from daglane._pickling import pickle_whole
from daglane._saving import plain_or_none
from daglane._type_variables import Instance, Parameters
from daglane.exceptions import InvalidArgumentError

if TYPE_CHECKING:
    from typing_extensions import Unpack

# How long after an actor has taken its name it may be until the name finds it.
_STARTING_SECONDS = 2.0


class ActorClass(Generic[Instance, Parameters]):
    """What @daglane.remote makes of a class, and what daglane.cpp returns."""

    def __init__(self, source: type | str, options: ActorOptions) -> None:
        _actor_options.check(options)
        self.__wrapped__, self._options = source, options
        self.__doc__ = source.__doc__ if isinstance(source, type) else None

    def options(self, **options: Unpack[ActorOptions]) -> ActorClass[Instance, Parameters]:
        """The same class with more options; see `remote`."""
        return ActorClass(self.__wrapped__, {**self._options, **options})

    def remote(
        self, /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> ActorHandle[Instance]:
        """Starts an actor, and returns without waiting for its constructor.

        If that fails, the actor's calls and graphs raise ActorDiedError with the cause.
        """
        if not self._options.get("get_if_exists"):
            return self._create(args, kwargs)
        if not (name := self._options.get("name")):
            raise InvalidArgumentError("get_if_exists needs a name, by which to find the actor.")
        if (found := self._find(name)) is not None:
            return found
        try:
            return self._create(args, kwargs)
        except InvalidArgumentError:
            # Another process may have made it meanwhile.
            if (found := self._find(name, _STARTING_SECONDS)) is None:
                raise
            return found

    @property
    def bind(self) -> NoReturn:
        """Ray has this for graphs that are not compiled. It raises."""
        raise AttributeError(
            "a graph cannot start an actor with Class.bind(). Start it with Class.remote(), and "
            "bind its methods."
        )

    def _find(self, name: str, patience: float = 0) -> ActorHandle[Instance] | None:
        deadline = time.monotonic() + patience
        while True:
            with contextlib.suppress(InvalidArgumentError):
                found = get_actor(name)
                if all(client.has_failed for client in found._clients):
                    # That frees its name.
                    kill(found)
                    return None
                if isinstance(self.__wrapped__, type):
                    found._traits = declared_traits(self.__wrapped__)
                return found
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.01)

    def _create(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ActorHandle[Instance]:
        source, options = self.__wrapped__, self._options
        detached = _session.is_detached(options.get("lifetime"), options.get("name"))
        fields = {"name": options.get("name") or "", **_actor_options.declared_fields(options)}
        arguments: dict[str, Any]
        traits = declared_traits(source) if isinstance(source, type) else {}
        fields["methods"] = [
            {"name": name, **settings}
            for name, each in traits.items()
            if (settings := each.task_fields())
        ]
        if fields["max_concurrency"] is None and any(each.is_async for each in traits.values()):
            fields["max_concurrency"] = _core.ASYNC_CONCURRENCY
        if isinstance(source, type):
            _actor_options.inherit_python(fields)
            fields["python"] = f"{source.__module__}:{source.__qualname__}"
            fields["pickled_class"] = pickle_whole(source)
            arguments = {
                "init_args": list(map(fetched, args)),
                "init": {key: fetched(each) for key, each in kwargs.items()},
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
            Replicas.of(session.create_actor(fields, detached)),
            session.address,
            traits,
            Recipe(source, options, plain_or_none(arguments)),
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this class makes actors: call its .remote() instead.")

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[object, ...]:
        return (self.__wrapped__,)


class _Decorator(Protocol):
    def __call__(
        self, cls: Callable[Parameters, Instance], /
    ) -> ActorClass[Instance, Parameters]: ...


@overload
def remote(cls: Callable[Parameters, Instance], /) -> ActorClass[Instance, Parameters]: ...
@overload
def remote(**options: Unpack[ActorOptions]) -> _Decorator: ...
def remote(cls: Callable[..., Any] | None = None, /, **options: Unpack[ActorOptions]) -> Any:
    """Decorates a class, so that `Class.remote(...)` makes an instance in a process of its own.

    Args:
        name: By which get_actor finds it.
        get_if_exists: If a living actor has that name, use it and start none.
        lifetime: "detached" to let it outlive this process.
        node: The node to run on.
        label_selector: It runs only on a node whose labels fit all of these. Each is "VALUE" or
            "in(A,B)", or either after "!" for the opposite.
        num_gpus: A whole number of GPUs, or a fraction of one.
        gpu_ids: Positions in the node's list of GPUs.
        num_cpus: How many threads its numerical libraries use; 1 unless OMP_NUM_THREADS is set.
        cpu_ids: The CPUs on which it may run.
        runtime_env: A dict of `py_executable`, `working_dir` and `env_vars`.
        max_restarts: How often it is constructed again if it dies, or -1 for always.
        max_concurrency: How many of its methods run at once: those that are `async def` on one
            event loop, and others on threads. 1, or 1,000 for a class with such methods.
        replicas: How many processes stand behind its handle. Each execution or call goes to the
            least busy, and each has its own share of a GPU.
        spin_seconds: How long it keeps a core busy looking for work before it sleeps (0.0002).
    """

    def decorate(decorated: Callable[..., Any], /) -> ActorClass:
        if not isinstance(decorated, type):
            raise TypeError(
                f"@daglane.remote takes a class, not {decorated!r}. Make it a method of one."
            )
        return ActorClass(decorated, options)

    return decorate if cls is None else decorate(cls)


def cpp(code: str) -> ActorClass:
    """The C++ actor class "LIBRARY:CLASS". Its `remote` takes `init`, or keywords for it."""
    return ActorClass(code, {})
