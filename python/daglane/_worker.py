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
from collections.abc import Callable
from typing import Any

from daglane import _context, _core
from daglane._actors import ActorClass, refuse_async
from daglane._pickling import unpickle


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
        self._class: Any = found.__wrapped__ if isinstance(found, ActorClass) else found
        self._methods: dict[
            tuple[str, int, tuple[str, ...]], tuple[Callable[..., Any], tuple[str, ...]]
        ] = {}

    def construct(self, args: list[Any], init: Any) -> None:
        keywords = init if isinstance(init, dict) else {}
        last = [] if init is None or isinstance(init, dict) else [init]
        self._actor = self._class(*args, *last, **keywords)

    def find(self, name: str, num_positional: int, keywords: tuple[str, ...]) -> object:
        """The bound method and the keywords, both of which stay alive as long as the host."""
        key = name, num_positional, keywords
        if key not in self._methods:
            method = getattr(self._actor, name, None)
            if not callable(method):
                raise AttributeError(_missing("method", name, dir(self._actor)))
            refuse_async(name, method)
            try:
                # A built-in may have no signature.
                with contextlib.suppress(ValueError):
                    inspect.signature(method, follow_wrapped=False).bind(
                        *range(num_positional), **dict.fromkeys(keywords)
                    )
            except TypeError as error:
                raise TypeError(f"{name}() cannot take these arguments: {error}.") from None
            self._methods[key] = method, keywords
        return self._methods[key]


def main() -> None:
    finished = False

    # Registered first, so it runs after the actor's own. If the actor ended the process itself, the
    # daemon is there to clean up, and wants to see the status.
    @atexit.register
    def end_with_children() -> None:
        if finished:
            _core.end_worker()

    _core.run_worker(Host, [sys.prefix, *sys.path])
    finished = True


if __name__ == "__main__":
    main()
