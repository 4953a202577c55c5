"""Graphs that are running."""

from __future__ import annotations

import contextlib
import json
import os
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from daglane import _core, _session, _waiting
from daglane._diagram import Diagram, visualize
from daglane._streams import Stream
from daglane.exceptions import CapacityError, InvalidArgumentError

# Settings for every later `compile`, by the names of its arguments.
defaults: dict[str, Any] = {}
# The same for `teardown`.
teardown_defaults: dict[str, Any] = {}


class CompiledGraph(_core.Executor):
    """A running graph. Any thread may use it.

    It is torn down at the end of a `with` block, or, unless it is detached, once it and its refs
    are gone.
    """

    def __init__(
        self,
        client: _core.Graph,
        submit_timeout: float | None = None,
        positions: list[int] | None = None,
        num_keywords: int = 0,
        deadline: float | None = None,
        actors: Sequence[_core.Actor] | None = None,
    ) -> None:
        # `actors` are those whose methods were bound, if this process bound them.
        if deadline is not None and not deadline >= 0:
            raise InvalidArgumentError(f"deadline must be 0 or more, or None, not {deadline}.")
        self._deadline = deadline
        self._client, self._positions, self._actors = client, positions, actors
        # Ray spells "no limit" as -1.
        self._timeout = None if submit_timeout == -1 else submit_timeout
        if self._timeout is not None and not self._timeout >= 0:
            raise InvalidArgumentError(
                f"submit_timeout must be 0 or more, or None, not {submit_timeout}."
            )
        self._inputs, self._num_keywords = client.inputs, num_keywords
        is_plain = not num_keywords and positions is None and self._timeout is None
        super().__init__(client, len(self._inputs) if is_plain else None, deadline)

    @property
    def name(self) -> str:
        """What the daemon and `daglane list` call it."""
        return self._client.name

    @property
    def plan(self) -> dict[str, Any]:
        """What the compiler decided, as `daglane plan --format json` gives it."""
        return dict(json.loads(self._client.plan))

    def get_id(self) -> str:
        """Text that is the same for every handle of this graph, and for no other graph."""
        return f"{self.name}-{self._client.instance:08x}"

    def describe(self) -> str:
        """What the graph and each actor are doing now, as `daglane describe` prints it."""
        return self._client.describe()

    async def execute_async(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same, but waits for room without blocking the event loop. The refs can be awaited."""
        import asyncio

        inputs, start = self._bind(args, kwargs), time.monotonic()

        def attempt() -> Any:
            left = self._deadline and max(start + self._deadline - time.monotonic(), 0)
            return self._client.submit(inputs, 0, left)

        if (refs := attempt()) is None and self._timeout != 0:
            with contextlib.suppress(asyncio.TimeoutError):
                refs = await asyncio.wait_for(_waiting.until(self._client, attempt), self._timeout)
        return self._arrange(refs)

    def stream(self, /, *args: Any, **kwargs: Any) -> Stream:
        """Makes a request of a graph that repeats or has a generator, for `for` or `async for`.

        It never waits, and has read its arguments when it returns. If max_requests are open, this
        one gets its turn as it is read.
        """
        return Stream(self._client, self._bind(args, kwargs), self._deadline, self._positions)

    def options(self, *, submit_timeout: Any = ..., deadline: Any = ...) -> CompiledGraph:
        """The same graph, with these settings for `execute` changed. None means no limit.

        Args:
            submit_timeout: The seconds after which it raises CapacityError if there is no room.
            deadline: Tasks that have not started that many seconds after it was called are skipped,
                and the outputs that need them raise DeadlineError.
        """
        return CompiledGraph(
            self._client,
            self._timeout if submit_timeout is ... else submit_timeout,
            self._positions,
            self._num_keywords,
            self._deadline if deadline is ... else deadline,
            self._actors,
        )

    @contextlib.contextmanager
    def trace(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Writes what every actor does during a `with` block to a file that Perfetto opens."""
        trace = _core.Trace(self._client, os.fspath(path))
        try:
            yield
        finally:
            if dropped := trace.stop():
                warnings.warn(f"{dropped} steps came too fast for the trace.", stacklevel=3)

    def visualize(
        self,
        filename: str | os.PathLike[str] | None = None,
        format: str | None = None,
        *,
        channel_details: bool = False,
    ) -> Diagram:
        """The graph and its transports as DOT text, which a notebook shows as a picture.

        Args:
            filename: Also writes it there. A picture needs Graphviz's `dot`.
            format: "dot", "mermaid", "text", or one of Graphviz's, such as "svg". By default it is
                the file's ending, or else "png".
            channel_details: Also shows the number and the size of each channel's slots.
        """
        return visualize(self._client, filename, format, bool(channel_details))

    def teardown(self, kill_actors: bool = False, *, timeout: float | None = None) -> None:
        """Ends the graph. Results that have arrived stay valid; others raise GraphClosedError.

        Args:
            kill_actors: Also ends the actors that it used.
            timeout: Gives those actors up to this many seconds to finish the methods that they are
                in, before it kills them or returns. By default it does not wait for them. Only
                a handle from `compile` takes this.
        """
        if timeout is not None and self._actors is None:
            raise InvalidArgumentError("only a handle from compile() can wait for its actors.")
        timeout = teardown_defaults.get("timeout") if timeout is None else timeout
        if timeout is not None and not timeout >= 0:
            raise InvalidArgumentError(f"a timeout must be 0 or more, or None, not {timeout}.")
        if timeout is None or not self._actors:
            self._client.teardown(kill_actors)
            return
        self._client.teardown(False)
        # An actor answers a call that has no method as soon as it is free.
        fences = [actor.submit((None, ()), None) for actor in self._actors]
        _waiting.wait(fences, num_returns=len(fences), timeout=timeout)
        for actor in self._actors if kill_actors else ():
            actor.kill()

    def __enter__(self) -> CompiledGraph:
        return self

    def __exit__(self, *exception: object) -> None:
        self.teardown()

    def __repr__(self) -> str:
        return f"CompiledGraph({self.name!r})"

    def _execute(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._bind(args, kwargs)
        return self._arrange(self._client.submit(inputs, self._timeout, self._deadline))

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The inputs in order, each given by position or by name."""
        if not kwargs and not self._num_keywords and len(args) == len(self._inputs):
            return args
        if len(args) == 1 and not kwargs and 0 < self._num_keywords == len(self._inputs):
            [whole] = args
            parts = self._inputs
            return tuple(
                whole[key] if isinstance(whole, Mapping) else getattr(whole, key) for key in parts
            )
        rest = self._inputs[len(args) :]
        if len(args) > len(self._inputs) - self._num_keywords or set(kwargs) != set(rest):
            given = ", ".join([*("_" for _ in args), *(f"{key}=_" for key in kwargs)])
            raise InvalidArgumentError(
                f"the graph takes ({', '.join(self._inputs)}), but was given ({given})."
            )
        return (*args, *(kwargs[name] for name in rest))

    def _arrange(self, refs: Any) -> Any:
        if refs is None:
            raise CapacityError(
                f"graph {self.name!r} had no room for another execution within {self._timeout} s."
            )
        if self._positions is None:
            return refs
        outputs = refs if isinstance(refs, list) else [refs]
        return [outputs[position] for position in self._positions]


def get_graph(name: str) -> CompiledGraph:
    """A detached graph, whoever made it. Raises a ValueError if there is none."""
    return CompiledGraph(_session.session().find_graph(name))


def load_graph(
    path: str | os.PathLike[str], *, lifetime: str | None = None, replace: bool = False
) -> CompiledGraph:
    """Compiles a graph file and starts its actors. lifetime="detached" publishes it.

    With replace=True, it takes the place of a detached graph that has its name.
    """
    session, file = _session.session(), os.fspath(path)
    publish = _session.is_detached(lifetime, file, replace)
    return CompiledGraph(session.compile(file, {}, publish, replace))
