"""What code can learn of where it is running."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from daglane import _core, _requests, _session
from daglane._errors import ActorExit


@dataclass(frozen=True)
class RuntimeContext:
    """`actor_name` is None in a client. `gpus` are the UUIDs of those that the actor was given."""

    node: str
    actor_name: str | None = None
    gpus: list[str] = field(default_factory=list)
    host: str = field(default_factory=socket.gethostname)

    @property
    def execution(self) -> int | None:
        """In a task of a graph, the execution's number, from 0. Otherwise None."""
        call = _requests.of_task.get(None)
        number = _core.current_execution() if call is None else call.execution
        return number if number >= 0 else None

    def get_node_id(self) -> str:
        return self.node

    def get_actor_name(self) -> str | None:
        return self.actor_name


# Set in a worker.
of_worker: RuntimeContext | None = None


def get_runtime_context() -> RuntimeContext:
    """The node, host and GPUs of this process, and its actor's name if it is one."""
    return of_worker or RuntimeContext(node=_session.nodes()[0]["name"])


def exit_actor() -> NoReturn:
    """In an actor's method: ends the actor, or this replica, whatever its max_restarts.

    The method's `finally` blocks and the process's `atexit` functions run, if they take less than a
    second. This call and those that have not started raise ActorDiedError.
    """
    if of_worker is None:
        raise TypeError("only an actor can call exit_actor(). To end another, use daglane.kill().")
    _core.request_exit()
    raise ActorExit("the actor called exit_actor().")


def borrow_output(
    shape: int | Sequence[int], dtype: Any, *, device: str = "cpu", result: int = 0
) -> Any:
    """In an actor's method: an array to fill and return, which reaches its readers uncopied.

    It is a PyTorch tensor if `dtype` is PyTorch's, and otherwise a NumPy array. Its elements start
    undefined. Return it as it is, as result number `result`, and write nothing to it afterwards.
    With a PyTorch dtype, `device` may be "cuda" (or "gpu").
    """
    sizes = list(shape) if isinstance(shape, Sequence) else [shape]
    for_torch, on_gpu = type(dtype).__module__ == "torch", device in ("cuda", "gpu")
    if device != "cpu" and not (on_gpu and for_torch):
        raise ValueError(f'device must be "cpu", or with a PyTorch dtype "cuda", not {device!r}')
    if for_torch:
        import torch

        lent = _core.borrow_output(sizes, str(dtype).removeprefix("torch."), result, True, on_gpu)
        return torch.empty(sizes, dtype=dtype, device="cuda") if lent is None else lent
    import numpy as np

    if not np.dtype(dtype).isnative:
        raise ValueError("a borrowed array has this machine's byte order.")
    return _core.borrow_output(sizes, np.dtype(dtype).name, result, False, False)
