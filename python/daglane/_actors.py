"""Handles of running actors, and their methods."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, NoReturn

from daglane import _context, _core, _session
from daglane._definition import Recipe
from daglane._method_traits import MethodTraits
from daglane._streams import RefStream
from daglane._type_variables import Instance
from daglane._waiting import AnyRef, Part
from daglane.dag import InputNode, TaskNode
from daglane.exceptions import InvalidArgumentError

_REF_TYPES = frozenset((_core.Ref, Part))
# How many ordinary calls of one generator method, from one handle, are under way at once.
_OPEN_GENERATOR_CALLS = 256
# The method that every Python actor has, for `run_in`.
RUN_FUNCTION = "__daglane_call__"
# What to do without each of the attributes of Ray's handles that Daglane's lack.
_INSTEAD = {
    "__ray_ready__": "Any call, and `compile`, waits for the constructor.",
    "__ray_terminate__": "Use daglane.kill(actor), or daglane.exit_actor() in a method.",
}


def fetched(value: object) -> object:
    return value.get() if isinstance(value, AnyRef) else value


class Replicas:
    """The processes behind one handle. Most handles have one."""

    def __init__(self, clients: list[_core.Actor], count: int = 1) -> None:
        # `count` is how many were made.
        self.clients, self.count = clients, count
        self.submit: Callable[[tuple[Any, ...], None], Any] = clients[0].submit
        if len(clients) > 1:
            choose = _core.ReplicaChooser(clients).choose
            self.submit = lambda call, timeout: clients[choose()].submit(call, timeout)

    @staticmethod
    def of(first: _core.Actor) -> Replicas:
        return Replicas([first, *first.other_replicas()], first.num_replicas)


def _refuse_settings(*call: object) -> NoReturn:
    raise InvalidArgumentError(
        "`options` sets batch, max_wait and latest for `bind` alone. For ordinary calls, "
        "decorate the method with @daglane.method."
    )


class _GeneratorCalls:
    """Each call of a generator method is a request of a graph that has that one task."""

    def __init__(self, actor: ActorHandle, name: str) -> None:
        self._actor, self._name = actor, name
        self._graphs: dict[tuple[int, tuple[str, ...]], _core.Graph] = {}

    def submit(self, call: tuple[Any, ...], timeout: None) -> RefStream:
        _, keywords, *values = call
        if (key := (len(values), keywords)) not in self._graphs:
            whole = InputNode()
            parts = [whole[position] for position in range(len(values))]
            args = parts[: len(parts) - len(keywords)]
            kwargs = dict(zip(keywords, parts[len(args) :], strict=True))
            callee = {"method": self._name, "generator": True}
            [node] = TaskNode.create(self._actor, callee, args, kwargs)
            self._graphs[key] = node.compile(
                order="none", max_inflight=_OPEN_GENERATOR_CALLS, slot_bytes=512
            )._client
        return RefStream(self._graphs[key], tuple(values), None, None)


class ActorMethod:
    """One method of one actor."""

    def __init__(
        self, actor: ActorHandle, name: str, traits: MethodTraits, task_name: str | None = None
    ) -> None:
        self._actor, self._name, self._traits, self._task_name = actor, name, traits, task_name
        self._num_returns = traits.num_returns
        declared = actor._traits.get(name, MethodTraits())
        self._submit: Callable[[tuple[Any, ...], None], Any] = actor._replicas.submit
        if traits.generator:
            self._submit = _GeneratorCalls(actor, name).submit
            self._num_returns = 1
        elif traits.task_fields() != declared.task_fields():
            self._submit = _refuse_settings

    def options(
        self,
        *,
        num_returns: int | None = None,
        batch: int | None = None,
        max_wait: float | None = None,
        latest: bool | None = None,
        name: str | None = None,
    ) -> ActorMethod:
        """The same method with other settings, of which daglane.method describes the first four.

        `batch`, `max_wait` and `latest` need `bind`. `name` is what plans, traces and errors call
        the task that `bind` makes. An ordinary call always goes by the name of its method.
        """
        if not isinstance(name, str | None):
            raise TypeError(f"name must be a string, not {name!r}.")
        traits = self._traits.changed(num_returns, batch, max_wait, latest)
        return ActorMethod(self._actor, self._name, traits, name or self._task_name)

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Makes an ordinary call, and returns a ref, or a list of them for several results.

        Calls from one process run in order, between the tasks of the actor's graphs. An argument
        that is a ref is fetched first. The call of a generator can be iterated, and gives refs.
        """
        values = (*args, *kwargs.values()) if kwargs else args
        for each in values:
            if type(each) in _REF_TYPES:
                values = tuple(map(fetched, values))
                break
        ref = self._submit((self._name, tuple(kwargs), *values), None)
        count = self._num_returns
        return ref if count == 1 else [Part(ref, index, count) for index in range(count)]

    def bind(self, /, *args: Any, **kwargs: Any) -> Any:
        """Adds a call to a graph, and returns its node, or a list of them for several results.

        An argument that is not a node is a constant. An actor's methods run in the order bound.
        """
        callee = {"method": self._name, **self._traits.task_fields()}
        nodes = TaskNode.create(
            self._actor, callee, args, kwargs, self._traits.num_returns, name=self._task_name
        )
        return nodes[0] if len(nodes) == 1 else nodes

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"an actor is in another process: call {self._name}.remote() or {self._name}.bind()."
        )


class ActorHandle(Generic[Instance]):
    """A running actor, whose attributes are its methods.

    Unless it is detached, the actor ends with its process or once the handle that made it is gone,
    along with the graphs and refs that use it. Once the handle has been sent to another
    actor, only `kill` or the end of this process ends it.
    """

    def __init__(
        self,
        replicas: Replicas,
        address: str,
        traits: dict[str, MethodTraits],
        recipe: Recipe | None = None,
    ) -> None:
        # `traits` has those of the methods that are not plain.
        self._replicas, self._address, self._traits, self._recipe = (
            replicas,
            address,
            traits,
            recipe,
        )
        self._client, self._num_replicas = replicas.clients[0], replicas.count

    @property
    def _clients(self) -> list[_core.Actor]:
        return self._replicas.clients

    @property
    def __ray_call__(self) -> ActorMethod:
        """A method whose first argument is a function, which gets the actor's own object."""
        return ActorMethod(self, RUN_FUNCTION, MethodTraits())

    @property
    def _ray_actor_id(self) -> bytes:
        """The same for every handle of this actor, and for no other actor."""
        return self._client.instance.to_bytes(4, "big") + self._client.name.encode()

    def __getattr__(self, name: str) -> ActorMethod:
        if name in _INSTEAD:
            raise AttributeError(f"Daglane's handles do not have {name}. {_INSTEAD[name]}")
        if self._recipe is not None and isinstance(source := self._recipe.source, type):
            # What only the class of classes has is no method of the actor.
            if not any(name in vars(base) for base in source.__mro__):
                raise AttributeError(f"{source.__name__} has no method {name!r}")
        elif name.startswith(("__", "_repr_", "_ipython_")) and name != "__call__":
            raise AttributeError(name)
        # The method is kept, so that later calls find it at once. It holds an equal handle and not
        # this one, since a cycle would keep the actor alive until the next garbage collection.
        equal = ActorHandle(self._replicas, self._address, self._traits, self._recipe)
        found = vars(self)[name] = ActorMethod(equal, name, self._traits.get(name, MethodTraits()))
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        for client in self._clients:
            _session.keep_until_shutdown(client)
        first = self._client
        return _find, (
            first.name,
            first.instance,
            self._address,
            self._traits,
            self._num_replicas > 1,
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ActorHandle):
            return NotImplemented
        mine, theirs = self._client, other._client
        is_same = (mine.name, mine.instance) == (theirs.name, theirs.instance)
        return is_same and self._num_replicas == other._num_replicas

    def __hash__(self) -> int:
        return hash(self._client.name)

    def __repr__(self) -> str:
        return f"ActorHandle({self._client.name!r})"


def _find(
    name: str, instance: int, address: str, traits: dict[str, MethodTraits], is_whole: bool
) -> ActorHandle:
    # A worker asks its own daemon, as the sender's address may mean nothing on its node.
    session = _session.session(None if _context.of_worker else address)
    client = session.find_actor(name)
    if client.instance != instance:
        raise InvalidArgumentError(
            f"the handle is of an actor {name!r} at {address}, but the one of that name at "
            f"{session.address} is another."
        )
    return ActorHandle(
        Replicas.of(client) if is_whole else Replicas([client]), session.address, traits
    )


def run_in(actor: ActorHandle, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes an ordinary call of `function`, with the actor's own object as its first argument."""
    return actor.__ray_call__.remote(function, *args, **kwargs)


def get_actor(name: str) -> ActorHandle:
    """A running actor, whichever process made it. Raises a ValueError if there is none."""
    session = _session.session()
    client = session.find_actor(name)
    traits = dict.fromkeys(client.generators, MethodTraits(generator=True))
    return ActorHandle(Replicas.of(client), session.address, traits)


def replicas(actor: ActorHandle) -> list[ActorHandle]:
    """A handle for each of the processes that stand behind this one."""
    if not isinstance(actor, ActorHandle):
        raise TypeError(f"expected an actor's handle, but got {actor!r}")
    recipe = actor._recipe and dataclasses.replace(
        actor._recipe, options={**actor._recipe.options, "replicas": None}
    )
    return [
        ActorHandle(Replicas([client]), actor._address, actor._traits, recipe)
        for client in actor._clients
    ]


def kill(actor: ActorHandle, *, no_restart: bool = True) -> None:
    """Ends an actor. Its unfinished calls, and the graphs that use it, raise ActorDiedError.

    With no_restart=False it dies as if it had crashed, so its max_restarts may bring it back.
    """
    if not isinstance(actor, ActorHandle):
        raise TypeError(f"expected an actor's handle, but got {actor!r}")
    for client in actor._clients:
        if no_restart:
            client.kill()
        else:
            client.restart()
