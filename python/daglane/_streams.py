"""The steps of a request, as its caller reads them."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

from daglane import _core, _waiting


class Stream(_core.Steps):
    """Gives each step's outputs to `for` or `async for`, and raises the error that ends it.

    The request ends when this is closed or dropped, or an asyncio task that reads it is cancelled.
    """

    def __iter__(self) -> Stream:
        return self

    def __aiter__(self) -> Stream:
        import asyncio

        stream = weakref.ref(self)

        # The task may be cancelled while it awaits something else, and its traceback keeps this.
        def close_if_cancelled(task: asyncio.Task[Any]) -> None:
            if task.cancelled() and (left := stream()) is not None:
                left.close()

        if (reader := asyncio.current_task()) is not None:
            reader.add_done_callback(close_if_cancelled)
            weakref.finalize(self, reader.remove_done_callback, close_if_cancelled)
        return self

    async def __anext__(self) -> Any:
        import asyncio

        def is_ready() -> bool:
            return self._wait(0)

        try:
            while not is_ready():
                news = _waiting.until(self._source, lambda: is_ready() or None, is_ready)
                # A request that takes no steps has no news, so its deadline needs a timer.
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(news, self._seconds_until_due())
        except BaseException:
            self.close()
            raise
        with contextlib.suppress(StopIteration):
            return next(self)
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """The same as `close`, for contextlib.aclosing."""
        self.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class RefStream(Stream):
    """An ordinary call of a generator method. It gives a ref for each item or error."""

    __next__ = _core.Steps._next_ref
