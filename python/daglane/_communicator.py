"""Communicators that a graph's author supplies."""

from __future__ import annotations

import enum
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from daglane._pickling import pickle_whole, unpickle
from daglane.exceptions import CompileError

if TYPE_CHECKING:
    import torch

    from daglane._actors import ActorHandle

Allocator = Callable[[tuple[int, ...], "torch.dtype"], "torch.Tensor"]


class ReduceOp(enum.Enum):
    """For the `op` of a collective."""

    SUM = "sum"
    PRODUCT = "mul"
    MAX = "max"
    MIN = "min"
    AVG = "mean"


class Communicator(ABC):
    """Carries PyTorch tensors between actors in NCCL's place, over a group that you own.

    Pass one to `with_tensor_transport`, or as a collective's `transport`. Compiling gives each of
    its actors a pickled copy. The methods are those of Ray's class, and an object that has them
    need not inherit from this one. The ranks make their calls in one order, with PyTorch's current
    stream ready, and may block. An exception from any call ends the graph with a ChannelError.
    """

    @abstractmethod
    def initialize(self, rank: int) -> None:
        """Called on every actor at once, while the graph compiles."""

    @abstractmethod
    def get_actor_handles(self) -> list[ActorHandle]:
        """Every member, whether or not the graph gives it a task."""

    @abstractmethod
    def get_rank(self, actor: ActorHandle) -> int:
        """From 0, with none left out."""

    @abstractmethod
    def send(self, value: torch.Tensor, peer_rank: int) -> None:
        """`value` is contiguous, and the communicator's to keep."""

    @abstractmethod
    def recv(
        self,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        peer_rank: int,
        allocator: Allocator | None = None,
    ) -> torch.Tensor:
        """Returning the tensor from `allocator(shape, dtype)` spares a copy."""

    @abstractmethod
    def destroy(self) -> None:
        """Called on another thread when the graph ends. It should free a call that is stuck."""

    # Only a communicator that is given to such a collective needs these. Each fills `recv_buf`.

    def allgather(self, send_buf: torch.Tensor, recv_buf: torch.Tensor) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no allgather()")

    def allreduce(self, send_buf: torch.Tensor, recv_buf: torch.Tensor, op: ReduceOp) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no allreduce()")

    def reducescatter(self, send_buf: torch.Tensor, recv_buf: torch.Tensor, op: ReduceOp) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no reducescatter()")

    # Daglane calls none of the rest.

    def get_world_size(self) -> int:
        return len(self.get_actor_handles())

    def get_self_rank(self) -> int | None:
        """What `initialize` was given, or None in the client."""
        raise NotImplementedError

    def get_transport_name(self) -> str:
        return "accelerator"

    @property
    def send_stream(self) -> Any:
        return None

    @property
    def recv_stream(self) -> Any:
        return None

    @classmethod
    def generate_communicator_id(cls) -> str:
        return uuid.uuid4().hex


def check(candidate: object, argument: str) -> None:
    """Raises unless it has the methods that Daglane calls."""
    for method in sorted(Communicator.__abstractmethods__):
        if not callable(getattr(candidate, method, None)):
            raise TypeError(
                f"{argument} must be a name or a Communicator, but {candidate!r} has no {method}()."
            )


def members(communicator: Communicator) -> list[ActorHandle]:
    """In rank order."""
    actors = list(communicator.get_actor_handles())
    ranks = list(map(communicator.get_rank, actors))
    if sorted(ranks) != list(range(len(actors))):
        raise CompileError(
            f"a communicator's ranks must count from 0, but {type(communicator).__name__} gives "
            f"its actors {ranks}."
        )
    return [actors[ranks.index(rank)] for rank in range(len(actors))]


def dump(communicator: Communicator) -> bytes:
    pickled: bytes = pickle_whole(communicator)
    return pickled


class Rank:
    """A worker's copy of a communicator, as the C++ loop calls it."""

    def __init__(self, pickled: bytes, rank: int) -> None:
        self._communicator: Communicator = unpickle(pickled)
        self._rank, self._initialized = rank, False
        self.send = self._communicator.send

    def initialize(self) -> None:
        self._initialized = True
        self._communicator.initialize(self._rank)

    def receive(self, out: torch.Tensor, peer: int) -> None:
        expected = tuple(out.shape), out.dtype

        def allocate(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
            return out if (tuple(shape), dtype) == expected else out.new_empty(shape, dtype=dtype)

        got = self._communicator.recv(*expected, peer, allocate)
        if (found := (tuple(got.shape), got.dtype)) != expected:
            raise ValueError(f"recv was asked for {expected}, but returned {found}")
        if got is not out:
            out.copy_(got)

    def run_collective(self, op: str, reduce: str, x: torch.Tensor, out: torch.Tensor) -> None:
        if op == "all_gather":
            self._communicator.allgather(x, out)
        elif op == "all_reduce":
            self._communicator.allreduce(x, out, ReduceOp(reduce))
        else:
            self._communicator.reducescatter(x, out, ReduceOp(reduce))

    def destroy(self) -> None:
        if self._initialized:
            self._communicator.destroy()
