"""A way to name an actor's method in which a type checker can see its parameters and result."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload, runtime_checkable

from daglane._actors import ActorHandle
from daglane._core import Ref
from daglane.dag import TaskNode

A = TypeVar("A")
P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


@runtime_checkable
class TypedMethod(Protocol[P, R_co]):
    """What `method_of` gives: an actor's method, with the types from its definition."""

    def remote(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        """Makes an ordinary call."""
        ...

    def bind(self, /, *args: Any, **kwargs: Any) -> TaskNode:
        """Adds a call to a graph. Its arguments are nodes, so their types are not checked."""
        ...


@overload
def method_of(
    actor: ActorHandle[A], method: Callable[Concatenate[A, P], Coroutine[Any, Any, R]], /
) -> TypedMethod[P, Ref[R]]: ...
@overload
def method_of(  # type: ignore[overload-overlap]
    actor: ActorHandle[A], method: Callable[Concatenate[A, P], Iterator[R] | AsyncIterator[R]], /
) -> TypedMethod[P, Iterator[Ref[R]]]: ...
@overload
def method_of(
    actor: ActorHandle[A], method: Callable[Concatenate[A, P], R], /
) -> TypedMethod[P, Ref[R]]: ...
def method_of(actor: ActorHandle[Any], method: Callable[..., Any], /) -> Any:
    """The same as `actor.forward` for `method_of(actor, Stage.forward)`, but with its types.

    A type checker then finds a wrong method or argument, and knows the type of the result. Those
    are the types in the method's definition, so they do not suit one with `batch` or `num_returns`.
    """
    if not isinstance(actor, ActorHandle):
        raise TypeError(f"expected an actor's handle, but got {actor!r}")
    if not callable(method):
        raise TypeError(f"expected a method of the actor's class, but got {method!r}")
    return getattr(actor, method.__name__)
