"""What Daglane raises."""

from __future__ import annotations


class DaglaneError(Exception):
    """The base of them all. `task`, `actor` and `node` say where it began, where that is known."""

    task: str = ""
    actor: str = ""
    node: str = ""


class _SystemError(DaglaneError):
    """Daglane itself could not carry a value. The compat package calls it RaySystemError."""


class TaskError(DaglaneError):
    """A method raised, or a built-in op refused its arguments. Other executions are unharmed.

    Where it can be, it is also an instance of the class that was raised. `cause` is the original
    exception, if that could be pickled.
    """

    cause: BaseException | None = None


class ActorDiedError(DaglaneError):
    """An actor's process ended or its constructor failed.

    Unless it is restarted, that ends the graphs that use it.
    """


class GetTimeoutError(_SystemError, TimeoutError):
    """A result did not come in time. It can be fetched again."""


class CancelledError(DaglaneError):
    """A task that this output needs was skipped, because its execution or call was cancelled."""


class DeadlineError(CancelledError):
    """It was skipped because its execution had passed its deadline."""


class CapacityError(_SystemError):
    """There was no room for an execution in time, too much is unfetched, or memory ran out."""


class GraphClosedError(_SystemError):
    """The graph was torn down first."""


class ChannelError(GraphClosedError):
    """The graph has ended because its actors, though alive, have lost their connection."""


class CompileError(DaglaneError, ValueError):
    """A graph or an actor cannot run as it is defined."""


class InvalidArgumentError(DaglaneError, ValueError):
    """An input or a call does not fit, or a name is unknown or taken."""


class DaemonError(_SystemError, ConnectionError):
    """The daemon cannot be reached, or has died."""
