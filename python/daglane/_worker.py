"""The process in which the daemon runs one Python actor."""

from __future__ import annotations

import atexit
import contextlib
import difflib
import functools
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from daglane import _context, _core, _debugging, _log_levels, _requests
from daglane._actor_class import ActorClass
from daglane._actors import RUN_FUNCTION
from daglane._method_traits import MethodTraits, declared_traits, traits_of
from daglane._pickling import unpickle

if TYPE_CHECKING:
    from daglane._event_loop import ActorLoop


def _import_file(path: str) -> object:
    """Imports a file under its own name, so that its neighbours and its pickles find it."""
    folder, name = os.path.split(path.removesuffix(".py"))
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def _missing(what: str, name: str, known: list[str]) -> str:
    near = difflib.get_close_matches(
        name, [each for each in known if not each.startswith("__")], n=1
    )
    return f"there is no {what} {name!r}." + (f" Did you mean {near[0]!r}?" if near else "")


def _import_class(code: str) -> Any:
    source, _, name = code.rpartition(":")
    module = _import_file(source) if source.endswith(".py") else importlib.import_module(source)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ImportError(_missing("class", name, dir(module))) from None


class Host:
    """Holds the actor for the C++ loop."""

    def __init__(
        self, code: str, pickled: bytes | None, name: str, node: str, gpus: list[str]
    ) -> None:
        _context.of_worker = _context.RuntimeContext(node, name, gpus)
        found = _import_class(code) if pickled is None else unpickle(pickled)
        self._is_decorated = isinstance(found, ActorClass)
        self._class: Any = found.__wrapped__ if isinstance(found, ActorClass) else found
        self._methods: dict[
            tuple[str, int, tuple[str, ...]], tuple[Callable[..., Any], tuple[str, ...]]
        ] = {}
        self.has_async_methods = any(
            each.is_async for each in declared_traits(self._class).values()
        )

    def construct(self, args: list[Any], init: Any, has_max_concurrency: bool) -> None:
        keywords = init if isinstance(init, dict) else {}
        last = [] if init is None or isinstance(init, dict) else [init]
        make = functools.partial(self._class, *args, *last, **keywords)
        # A plain class that merely has an async method somewhere may run a loop of its own there.
        is_async_actor = self.has_async_methods and (has_max_concurrency or self._is_decorated)
        self._actor = self._loop.construct(make) if is_async_actor else make()

    @functools.cached_property
    def _loop(self) -> ActorLoop:
        # Other actors do without asyncio, which is slow to import.
        from daglane._event_loop import ActorLoop

        return ActorLoop()

    def traits(self, name: str) -> MethodTraits:
        return traits_of(getattr(self._actor, name, None))

    def start(self, work: Awaitable[Any], result: _core.PendingResult) -> None:
        self._loop.start(work, result)

    def interrupt(self) -> None:
        if "_loop" in vars(self):
            self._loop.stop()

    def find(self, name: str, num_positional: int, keywords: tuple[str, ...]) -> object:
        """The bound method and the keywords, both of which stay alive as long as the host."""
        key = name, num_positional, keywords
        if key not in self._methods:
            method = self._run if name == RUN_FUNCTION else getattr(self._actor, name, None)
            if not callable(method):
                raise AttributeError(_missing("method", name, dir(self._actor)))
            traits = traits_of(method)
            if traits.is_async and not self.has_async_methods:
                raise TypeError(f"{name} is an `async def`, so it must be defined in the class.")
            try:
                # A built-in may have no signature.
                with contextlib.suppress(ValueError):
                    inspect.signature(method, follow_wrapped=False).bind(
                        *range(num_positional), **dict.fromkeys(keywords)
                    )
            except TypeError as error:
                raise TypeError(f"{name}() cannot take these arguments: {error}.") from None
            if traits.generator:
                step = self._next_async_item if traits.is_async else self._next_item
                method = functools.partial(step, method)
            self._methods[key] = method, keywords
        return self._methods[key]

    def _run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(self._actor, *args, **kwargs)

    # In a request's first step, these two make its generator. Each step takes one item.

    @staticmethod
    def _next_item(generate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        [request] = _core.current_requests()
        if request.step == 0:
            request._items = generate(*args, **kwargs)
            request._close = request._items.close
        return next(request._items, _core.EXHAUSTED)

    async def _next_async_item(
        self, generate: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        request = _requests.request()
        if request.step == 0:
            request._items = items = generate(*args, **kwargs)
            request._close = lambda: self._loop.spawn(items.aclose())
        return await anext(request._items, _core.EXHAUSTED)


def main() -> None:
    finished = False

    # Registered first, so it runs after the actor's own. If the actor ended the process itself, the
    # daemon is there to clean up, and wants to see the status.
    @atexit.register
    def end_with_children() -> None:
        if finished:
            _core.end_worker()

    _log_levels.apply()
    _debugging.redirect_breakpoints()
    _core.run_worker(Host, [sys.prefix, *sys.path], _debugging.register_stack_handler)
    finished = True


if __name__ == "__main__":
    main()
