"""The order in which a group's collectives run, and the handles of unfinished operations."""

from __future__ import annotations

import collections
import concurrent.futures
import queue
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from daglane import _core
from daglane.torch._buffers import Staging
from daglane.torch._collectives import Step

Outcome = concurrent.futures.Future[None]
# With a second thread, a collective's callback can wait for a later collective.
_NUM_THREADS = 2


def seconds_of(timeout: timedelta | None) -> float | None:
    """PyTorch spells "no timeout of its own" as one that is not above zero."""
    return timeout.total_seconds() if timeout and timeout > timedelta() else None


def failure(name: str, cause: BaseException) -> BaseException:
    error: BaseException = dist.DistBackendError(f"{name} failed: {cause}.")
    return error


class _Finishing(threading.local):
    # How many collectives' callbacks this thread is inside.
    depth = 0


class CollectiveQueue:
    """Runs collectives one at a time, in the order in which they were asked for.

    A thread that waits for one runs it itself, unless a thread of the queue has begun to.
    """

    def __init__(self, group: _core.GroupRank) -> None:
        self._group = group
        # Whoever runs a collective holds `running`, and takes it from `waiting` only then.
        self.running = threading.Lock()
        self.waiting: collections.deque[tuple[str, list[tuple[Step, _core.Turn]], Outcome]] = (
            collections.deque()
        )
        self._wakeups: queue.SimpleQueue[bool] | None = None
        self._finishing = _Finishing()
        self._is_closed = False

    def submit(self, name: str, steps: list[Step], in_background: bool) -> Outcome:
        outcome = Outcome()
        self.waiting.append((name, [(step, self._group.begin()) for step in steps], outcome))
        # A callback of an earlier collective may wait for this one, on the queue's own thread.
        if not in_background or self._is_closed or self._finishing.depth:
            self.run_until(outcome.done)
            return outcome
        if self._wakeups is None:
            self._wakeups = queue.SimpleQueue()
            for _ in range(_NUM_THREADS):
                threading.Thread(
                    target=self._serve,
                    args=(self._wakeups,),
                    name="daglane-collectives",
                    daemon=True,
                ).start()
        self._wakeups.put(True)
        return outcome

    def run_until(self, is_done: Callable[[], bool]) -> None:
        """Returns once that is true, or every collective has run."""
        while not is_done():
            with self.running:
                if not self.waiting or is_done():
                    return
                name, steps, outcome = self.waiting.popleft()
                errors = [error for each in steps if (error := self._run(name, *each))]
            self._finishing.depth += 1
            try:
                outcome.set_exception(errors[0]) if errors else outcome.set_result(None)
            finally:
                self._finishing.depth -= 1

    def close(self) -> None:
        self._is_closed = True
        self.run_until(lambda: False)
        if self._wakeups is not None:
            for _ in range(_NUM_THREADS):
                self._wakeups.put(False)

    def _run(self, name: str, step: Step, turn: _core.Turn) -> BaseException | None:
        try:
            step(turn)
        except _core.GroupError as error:
            return failure(name, error)
        except Exception as error:
            # The other ranks are counting on this step.
            self._group.abort(f"a rank has failed in {name}: {type(error).__name__}: {error}")
            return error
        return None

    def _serve(self, wakeups: queue.SimpleQueue[bool]) -> None:
        while wakeups.get():
            self.run_until(lambda: False)


class CollectiveWork(dist.Work):  # type: ignore[misc]
    def __init__(
        self, collectives: CollectiveQueue, outcome: Outcome, tensors: list[torch.Tensor]
    ) -> None:
        super().__init__()
        self._collectives, self._outcome, self._tensors = collectives, outcome, tensors

    def wait(self, timeout: timedelta | None = None) -> bool:
        if (seconds := seconds_of(timeout)) is None:
            self._collectives.run_until(self._outcome.done)
        try:
            self._outcome.result(seconds)
        except concurrent.futures.TimeoutError:
            raise dist.DistBackendError(f"the collective took over {seconds:g} s.") from None
        return True

    def is_completed(self) -> bool:
        return self._outcome.done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return self._outcome.exception() if self._outcome.done() else None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._tensors

    def get_future(self) -> Any:
        outcome, tensors = self._outcome, self._tensors

        # PyTorch's C++ code sees a future's error only if a callback has raised it.
        def unwrap(finished: object) -> list[torch.Tensor]:
            outcome.result()
            return tensors

        finished: Any = torch.futures.Future()
        future = finished.then(unwrap)
        outcome.add_done_callback(lambda _: finished.set_result(None))
        return future


class TransferWork(dist.Work):  # type: ignore[misc]
    """A send or a receive."""

    # C++ uses their tensors, even if the caller has dropped them and destroyed their group.
    _unfinished: ClassVar[set[TransferWork]] = set()
    _prune_at = 0

    def __init__(self, name: str, transfer: _core.Transfer, staging: Staging) -> None:
        super().__init__()
        self._name, self._transfer, self._staging = name, transfer, staging
        self._peer: int | None = None
        self._error: BaseException | None = None
        if len(self._unfinished) > self._prune_at:
            self.prune()
        self._unfinished.add(self)

    @staticmethod
    def prune() -> None:
        """Lets go of the transfers that have finished with nobody waiting for them."""
        for each in list(TransferWork._unfinished):
            each.is_completed()
        TransferWork._prune_at = 2 * len(TransferWork._unfinished)

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = seconds_of(timeout)
        if not self._finish(seconds):
            raise dist.DistBackendError(f"the {self._name} took over {seconds:g} s.")
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self._finish(0)

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> BaseException | None:
        return self._error

    def source_rank(self) -> int | None:
        return self._peer

    _source_rank = source_rank

    def _finish(self, seconds: float | None) -> bool:
        if self._peer is None and self._error is None:
            try:
                self._peer = self._transfer.wait(seconds)
            except _core.GroupError as error:
                self._error = failure(self._name, error)
            if self._peer is not None:
                self._staging.copy_back()
        if self._peer is None and self._error is None:
            return False
        self._unfinished.discard(self)
        return True
