"""The event loop on which an actor's async methods run."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from daglane import _core, _requests

T = TypeVar("T")

# How long the methods that are cancelled as the worker ends get to clean up.
_GRACE_SECONDS = 0.5


class ActorLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="daglane-async", daemon=True
        )
        # The loop itself holds its tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()

    def construct(self, constructor: Callable[[], T]) -> T:
        """Calls it on this thread with the loop running, and then gives the loop its own thread."""

        async def call() -> T:
            return constructor()

        made = self._loop.run_until_complete(call())
        self._thread.start()
        return made

    def start(self, work: Awaitable[Any], result: _core.PendingResult) -> None:
        """Call it from within the worker's call of the method."""
        self.spawn(self._run(work, result, _requests.current_call()))

    def spawn(self, work: Awaitable[None]) -> None:
        if self._thread.ident is None:
            self._thread.start()
        self._loop.call_soon_threadsafe(self._add, work)

    def stop(self) -> None:
        async def cancel_all() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._loop.stop()

        self.spawn(cancel_all())
        self._thread.join(_GRACE_SECONDS)

    def _add(self, work: Awaitable[None]) -> None:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)

    @staticmethod
    async def _run(
        work: Awaitable[Any], result: _core.PendingResult, call: _requests.CallContext
    ) -> None:
        _requests.of_task.set(call)
        try:
            returned = await work
        except BaseException as error:
            result.fail(error)
        else:
            result.set(returned)
