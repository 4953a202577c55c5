"""Registers the "daglane" backend with torch.distributed, once somebody else has imported that."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

NAME = "daglane"
_MODULE = "torch.distributed"


def _create(options: Any, backend_options: object) -> object:
    from daglane.torch._process_group import ProcessGroup

    return ProcessGroup(options)


def _register(distributed: ModuleType) -> None:
    # A build of PyTorch may lack torch.distributed, and a stand-in for PyTorch may too.
    if hasattr(distributed, "Backend"):
        distributed.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu"])


class _Finder:
    """Finds the module as it would be found anyway, and registers the backend once it has run."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MODULE or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _register(module)


def register() -> None:
    if (distributed := sys.modules.get(_MODULE)) is not None:
        _register(distributed)
    else:
        sys.meta_path.insert(0, _Finder())
