"""Waiting for refs: on a thread, for several at once, or in asyncio."""

from __future__ import annotations

import math
import select
import time
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from daglane._core import Actor, FeederOwner, Ref, Steps, Watch
from daglane.exceptions import InvalidArgumentError, TaskError

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

# While `get` waits for one of several refs, it looks this often for a failure among the later ones.
_LOOK_AHEAD_SECONDS = 0.05
# An earlier ref may be about to fail too, and its error would be the one to raise.
_GRACE_SECONDS = 1.0


class Part:
    """One of the results of an ordinary call that has several. It is used as a Ref is."""

    def __init__(self, whole: Ref, index: int, count: int) -> None:
        self._whole, self._index, self._count = whole, index, count
        self._source, self._number = whole._source, whole._number
        self.ready, self.cancel = whole.ready, whole.cancel
        self._succeeds, self._raise_timeout = whole._succeeds, whole._raise_timeout
        self._refuse_self_wait = whole._refuse_self_wait

    def get(self, timeout: float | None = None) -> Any:
        results = self._whole.get(timeout)
        if not isinstance(results, tuple | list) or len(results) != self._count:
            raise TaskError(
                f"num_returns is {self._count}, but the method returned something else."
            )
        return results[self._index]

    def __await__(self) -> Generator[Any, None, Any]:
        return fetch(self).__await__()


AnyRef: TypeAlias = Ref | Part
R = TypeVar("R", bound=AnyRef)


def _check(refs: Sequence[AnyRef], timeout: float | None) -> None:
    if not isinstance(refs, list | tuple) or not all(isinstance(ref, AnyRef) for ref in refs):
        raise TypeError(f"expected refs from execute() or remote(), but got {refs!r:.200}")
    if timeout is not None and not timeout >= 0:
        raise InvalidArgumentError(f"a timeout must be 0 or more, or None, not {timeout}.")


def get(refs: AnyRef | Sequence[AnyRef], timeout: float | None = None) -> Any:
    """What daglane.get does with anything but one Ref alone."""
    if isinstance(refs, AnyRef):
        return refs.get(timeout)
    timeout = None if timeout == -1 else timeout
    _check(refs, timeout)
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    # Most refs are ready at once or soon, and then the clock need not be read.
    first_wait = _LOOK_AHEAD_SECONDS if timeout is None else 0
    values = []
    for ref in refs:
        if ref._succeeds(first_wait) is None and not _wait_among(ref, refs, deadline):
            ref._raise_timeout(timeout)
        values.append(ref.get())
    return values


def _wait_among(awaited: AnyRef, refs: Sequence[AnyRef], deadline: float) -> bool:
    """Whether one of the refs is ready in time. It may need the others, so their errors raise."""

    def time_left(most: float) -> float:
        return max(min(deadline - time.monotonic(), most), 0)

    if deadline == math.inf:
        awaited._refuse_self_wait()
    while awaited._succeeds(time_left(_LOOK_AHEAD_SECONDS)) is None:
        if any(ref.ready() and not ref._succeeds(0) for ref in refs):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            for ref in refs:
                if ref._succeeds(time_left(_GRACE_SECONDS)) is False:
                    ref.get()
        if time_left(math.inf) == 0:
            return False
    return True


def wait(
    refs: Sequence[R], *, num_returns: int = 1, timeout: float | None = None
) -> tuple[list[R], list[R]]:
    """Waits until `num_returns` refs are ready, or `timeout` seconds have passed.

    Returns at most that many that are ready, and the others, each in the order given.
    """
    _check(refs, timeout)
    if refs and not 1 <= num_returns <= len(refs):
        raise InvalidArgumentError(f"num_returns must be from 1 to {len(refs)}, not {num_returns}.")
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    poller = select.poll()
    watches: list[Watch] = []
    while True:
        ready: list[R] = []
        others: list[R] = []
        for ref in refs:
            (ready if len(ready) < num_returns and ref.ready() else others).append(ref)
        left = deadline - time.monotonic()
        if len(ready) == num_returns or not others or left <= 0:
            return ready, others
        if watches:
            poller.poll(min(left, 3600) * 1000)
        else:
            if timeout is None and num_returns == len(refs):
                for ref in others:
                    ref._refuse_self_wait()
            # Something may arrive before the watches are set, so look once more before sleeping.
            watches = [source.watch() for source in {ref._source for ref in others}]
        for watch in watches:
            watch.acknowledge()
            poller.register(watch, select.POLLIN)


def cancel(ref: AnyRef | Steps) -> None:
    """Has an ordinary call, or an execution's tasks, skipped unless they have started.

    What was skipped raises CancelledError. For a call, this waits until the actor knows. A stream,
    or the call of a generator, is closed.
    """
    if isinstance(ref, Steps):
        ref.close()
        return
    _check([ref], None)
    if not isinstance(ref._source, Actor):
        ref.cancel()
    elif ref._number is not None:
        ref._source.cancel_call(ref._number)


class _Listener:
    """Wakes the coroutines of one event loop that are waiting on one graph or actor."""

    def __init__(self, loop: asyncio.AbstractEventLoop, source: FeederOwner) -> None:
        self.sleepers: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self.watch = source.watch()
        loop.add_reader(self.watch.fileno(), self._wake)

    def _wake(self) -> None:
        self.watch.acknowledge()
        for future, ready in self.sleepers.items():
            if not future.done() and ready():
                future.set_result(None)


_listeners: dict[tuple[asyncio.AbstractEventLoop, FeederOwner], _Listener] = {}


async def until(
    source: FeederOwner, attempt: Callable[[], T | None], ready: Callable[[], bool] = lambda: True
) -> T:
    """Repeats `attempt` until it gives something, whenever news of `source` finds `ready` true."""
    if (result := attempt()) is not None:
        return result
    import asyncio

    key = loop, _ = asyncio.get_running_loop(), source
    listener = _listeners.get(key) or _listeners.setdefault(key, _Listener(loop, source))
    future = loop.create_future()
    listener.sleepers[future] = ready
    try:
        while (result := attempt()) is None:
            await future
            del listener.sleepers[future]
            listener.sleepers[future := loop.create_future()] = ready
        return result
    finally:
        del listener.sleepers[future]
        if not listener.sleepers:
            loop.remove_reader(_listeners.pop(key).watch.fileno())


async def fetch(ref: AnyRef) -> Any:
    ref._refuse_self_wait()
    await until(ref._source, lambda: ref.ready() or None, ref.ready)
    return ref.get()
