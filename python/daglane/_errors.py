"""Exceptions on their way from an actor to a client."""

from __future__ import annotations

import contextlib
import functools
import traceback
from typing import Any

from daglane import exceptions
from daglane._pickling import pickle_whole, unpickle

# By the numbers of Error.Code in value.proto.
_CLASSES: dict[int, type[exceptions.DaglaneError]] = {
    1: exceptions.GraphClosedError,
    2: exceptions.TaskError,
    3: exceptions.InvalidArgumentError,
    4: exceptions.GetTimeoutError,
    5: exceptions.InvalidArgumentError,
    6: exceptions.InvalidArgumentError,
    8: exceptions.CapacityError,
    9: exceptions.CompileError,
    10: exceptions.ActorDiedError,
    11: exceptions.CancelledError,
    12: exceptions.DeadlineError,
    14: exceptions.DaemonError,
    15: exceptions.ChannelError,
}


_TASK_FAILED, _ACTOR_DIED = 2, 10


class ActorExit(SystemExit):
    """What exit_actor raises to leave the method."""


def _rebuild(kind: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]) -> Any:
    """An exception made without its own __init__, whose parameters are often not its `args`."""
    error = kind.__new__(kind, *args)
    builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    builtin.__init__(error, *args)  # type: ignore[misc]
    error.__dict__.update(state)
    return error


def _args(error: BaseException) -> tuple[Any, ...]:
    if isinstance(error, OSError) and error.filename is not None:
        return (*error.args, error.filename)
    return error.args


def describe(error: BaseException) -> tuple[bytes | int, ...]:
    """In a worker: an exception's type, message, traceback, pickle and code. It never raises."""
    try:
        message = str(error)
    except Exception:
        message = "(its __str__ failed)"
    pickled = b""
    # As much of it as can be pickled.
    for args, state in ((_args(error), vars(error)), (_args(error), {}), ((message,), {})):
        with contextlib.suppress(Exception):
            pickled = pickle_whole((type(error), args, state))
            break
    texts = (type(error).__name__, message, "".join(traceback.format_exception(error)))
    code = _ACTOR_DIED if isinstance(error, ActorExit) else _TASK_FAILED
    return (*(text.encode(errors="backslashreplace") for text in texts), pickled, code)


@functools.lru_cache(maxsize=256)
def _also_task_error(kind: type[Exception]) -> type[exceptions.TaskError]:
    members = {
        "__module__": exceptions.__name__,
        "__str__": lambda self: self._text,
        "__reduce__": lambda self: (exceptions.TaskError, (self._text,)),
    }
    bases = (kind,) if issubclass(kind, exceptions.TaskError) else (exceptions.TaskError, kind)
    return type(f"TaskError({kind.__name__})", bases, members)


def make_exception(
    code: int, message: str, task: str, actor: str, node: str, trace: str, pickled: bytes
) -> exceptions.DaglaneError:
    """In a client: what to raise for an error value."""
    text = f"{message}\n\n{trace.rstrip()}" if trace else message
    error = _CLASSES.get(code, exceptions.DaglaneError)(text)
    # If its class cannot be loaded here or subclassed, the plain TaskError still says it all.
    with contextlib.suppress(Exception):
        kind, args, state = unpickle(pickled)
        vars(error)["cause"] = cause = _rebuild(kind, args, state)
        # A SystemExit in an actor must not end the client.
        if issubclass(kind, Exception):
            error = _rebuild(_also_task_error(kind), args, {**state, "cause": cause, "_text": text})
    # The original's own attributes of these names come first.
    for name, value in (("task", task), ("actor", actor), ("node", node)):
        vars(error).setdefault(name, value)
    return error
