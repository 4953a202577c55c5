"""A pool that gives each piece of work to one of its actors that is free."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from daglane import ActorHandle, Ref, wait

__all__ = ["ActorPool"]

# Makes one call of the actor with the value, and returns its ref.
Call: TypeAlias = Callable[[ActorHandle, Any], Ref]


class ActorPool:
    """Each actor has one call at a time, and is free again once that call's result is taken.

    For one thread at a time. An actor with `replicas` does the same behind a single handle.
    """

    def __init__(self, actors: Iterable[ActorHandle]) -> None:
        self._free = list(actors)
        # In the order of submission, as is the work that waits for an actor.
        self._running: dict[Ref, ActorHandle] = {}
        self._waiting: deque[tuple[Call, Any]] = deque()

    def map(self, fn: Call, values: Iterable[Any]) -> Iterator[Any]:
        """Submits `fn(actor, value)` for each value at once, and yields the results in order."""
        return self._map(fn, values, self.get_next)

    def map_unordered(self, fn: Call, values: Iterable[Any]) -> Iterator[Any]:
        """The same as `map`, but it yields each result as soon as that is ready."""
        return self._map(fn, values, self.get_next_unordered)

    def submit(self, fn: Call, value: Any) -> None:
        """Calls `fn(actor, value)` once an actor is free."""
        self._waiting.append((fn, value))
        self._dispatch()

    def has_next(self) -> bool:
        """Whether any result is yet to be taken."""
        return bool(self._running or self._waiting)

    def get_next(self, timeout: float | None = None, ignore_if_timedout: bool = False) -> Any:
        """The oldest result. After a timeout, `ignore_if_timedout` drops that result for good."""
        return self._take(list(itertools.islice(self._running, 1)), timeout, ignore_if_timedout)

    def get_next_unordered(
        self, timeout: float | None = None, ignore_if_timedout: bool = False
    ) -> Any:
        """Any result that is ready. After a timeout, `ignore_if_timedout` drops the oldest."""
        return self._take(list(self._running), timeout, ignore_if_timedout)

    def has_free(self) -> bool:
        """Whether an actor has nothing to do."""
        return bool(self._free)

    def pop_idle(self) -> ActorHandle | None:
        """Removes an actor that has nothing to do, if there is one."""
        return self._free.pop() if self._free else None

    def push(self, actor: ActorHandle) -> None:
        """Adds an actor."""
        if actor in self._free or actor in self._running.values():
            raise ValueError(f"{actor} is in the pool already.")
        self._free.append(actor)
        self._dispatch()

    def _dispatch(self) -> None:
        while self._free and self._waiting:
            call, value = self._waiting.popleft()
            # If the call raises, the actor stays free.
            ref = call(self._free[-1], value)
            self._running[ref] = self._free.pop()

    def _release(self, ref: Ref) -> None:
        self._free.append(self._running.pop(ref))
        self._dispatch()

    def _take(self, refs: list[Ref], timeout: float | None, drops_late: bool) -> Any:
        if not self.has_next():
            raise StopIteration("the pool has no more results.")
        if not refs:
            raise RuntimeError("the pool has work, but no actor to run it. Add one with push().")
        ready, _ = wait(refs, timeout=timeout)
        if ready or drops_late:
            self._release((ready or refs)[0])
        if not ready:
            raise TimeoutError(f"the pool had no result within {timeout} s.")
        return ready[0].get()

    def _map(self, call: Call, values: Iterable[Any], take: Callable[[], Any]) -> Iterator[Any]:
        # The results of earlier work would be taken for this work's, so they are dropped.
        while self._running:
            self._release(next(iter(self._running)))
        for value in values:
            self.submit(call, value)

        def results() -> Iterator[Any]:
            while self.has_next():
                yield take()

        return results()
