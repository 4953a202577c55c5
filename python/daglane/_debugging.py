"""What a Python actor's process does for `daglane stack`, `daglane debug` and crash reports."""

from __future__ import annotations

import faulthandler
import os
import sys
from typing import Any


def register_stack_handler(signal: int, fd: int) -> None:
    """Has that signal write the Python stack of the thread that gets it."""
    faulthandler.register(signal, fd, all_threads=False)


def _breakpoint(*args: Any, header: str | None = None, **kwargs: Any) -> None:
    # Few actors need pdb, which is slow to import.
    from daglane._remote_pdb import await_debugger

    await_debugger(sys._getframe(1), header)


def redirect_breakpoints() -> None:
    """Makes breakpoint() wait for `daglane debug`, unless the user has chosen what it does."""
    if not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = _breakpoint
