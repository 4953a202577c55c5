"""What a method can know of the requests that it serves."""

from __future__ import annotations

import contextvars
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from daglane import _core


class Request:
    """What a caller has submitted: one execution or call, or all the steps of a stream.

    Attributes:
        id: No two requests have the same.
        step: Counted from 0.
        state: It stays on this actor from step to step. It is released when the request ends for
            any reason, once its running methods have returned.
    """

    __slots__ = ("_close", "_items", "id", "state", "step")

    def __init__(self, number: int) -> None:
        self.id, self.step = number, 0
        self.state: dict[Any, Any] = {}
        # A generator method's generator, and how to close it.
        self._items: Any = None
        self._close: Callable[[], object] | None = None

    def __repr__(self) -> str:
        return f"Request(id={self.id}, step={self.step})"

    def _release(self) -> None:
        """The worker calls it. What has kept this object then keeps none of the state."""
        close, self._items, self._close = self._close, None, None
        try:
            if close is not None:
                close()
        except Exception:
            traceback.print_exc()
        self.state = {}


class CallContext(NamedTuple):
    """What the worker knows of a call."""

    # -1 for an ordinary call.
    execution: int
    requests: list[Request]
    is_batch: bool


# Set in the tasks of async methods, which run on another thread than the one that started them.
of_task: contextvars.ContextVar[CallContext] = contextvars.ContextVar("daglane_call")


def current_call() -> CallContext:
    if requests := _core.current_requests():
        return CallContext(_core.current_execution(), requests, _core.is_in_batch())
    if (call := of_task.get(None)) is None:
        raise RuntimeError(
            "there is no request here, since this is not a call of an actor's method."
        )
    return call


def request() -> Request:
    """In an actor's method: the request that it serves."""
    call = current_call()
    if call.is_batch:
        raise RuntimeError("a batched method serves several requests: use daglane.requests().")
    return call.requests[0]


def requests() -> list[Request]:
    """In an actor's method: a request for each item of its batch, or else just one."""
    return _core.current_requests() or list(current_call().requests)
