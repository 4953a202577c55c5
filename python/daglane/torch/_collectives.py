"""The collectives of torch.distributed, as steps for the C++ half of a process group.

Each method checks its arguments at once, and returns the steps. A step reads and writes its
tensors only when it runs, which may be later and on another thread.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from daglane import _core
from daglane._core import Exchange
from daglane.torch._buffers import DTYPE_CODES, Staging, plain

# It gets its turn if it was given one when it was asked for, or None to take one now.
Step = Callable[[_core.Turn | None], None]
Tensors = Sequence[torch.Tensor]

ALL_REDUCE, _ALL_GATHER, _REDUCE_SCATTER, _BROADCAST = (
    _core.COLLECTIVE_CODES[name]
    for name in ("all_reduce", "all_gather", "reduce_scatter", "broadcast")
)
_REDUCTIONS = {
    "SUM": "sum",
    "AVG": "mean",
    "PRODUCT": "mul",
    "MIN": "min",
    "MAX": "max",
    "BAND": "and",
    "BOR": "or",
    "BXOR": "xor",
}


@functools.cache
def codes_of(dtype: torch.dtype, op: int) -> tuple[int, int]:
    """Those of a dtype and of a ReduceOp's value. It raises if that cannot reduce such elements."""
    name = dist.ReduceOp.RedOpType(op).name
    if name not in _REDUCTIONS or dtype not in DTYPE_CODES:
        raise ValueError(f'the "daglane" backend cannot reduce {dtype} by ReduceOp.{name}.')
    code = _core.REDUCTION_CODES[_REDUCTIONS[name]]
    _core.check_reduction(code, DTYPE_CODES[dtype])
    return DTYPE_CODES[dtype], code


def _check_parts(name: str, whole: torch.Tensor, part: torch.Tensor, count: int) -> None:
    if whole.dtype != part.dtype or whole.numel() != part.numel() * count:
        raise ValueError(
            f"{name} needs a tensor of {count} times {part.dtype}{list(part.shape)}, but it got "
            f"{whole.dtype}{list(whole.shape)}."
        )


def _split(name: str, tensor: torch.Tensor, sizes: Sequence[int], count: int) -> Tensors:
    if tensor.dim() == 0:
        raise ValueError(f"{name} cannot split a tensor that has no dimensions.")
    sizes = list(sizes) or [len(tensor) // count] * count
    if len(sizes) != count or sum(sizes) != len(tensor) or min(sizes) < 0:
        raise ValueError(f"{name} cannot split {len(tensor)} rows into {sizes} for {count} ranks.")
    parts: Tensors = tensor.detach().split(sizes)
    return parts


class Collectives:
    def __init__(self, group: _core.GroupRank, rank: int, size: int) -> None:
        self._group, self._rank, self._size = group, rank, size

    def all_reduce(self, tensor: torch.Tensor, op: Any) -> list[Step]:
        return self._regular("all_reduce", ALL_REDUCE, op, None, tensor, tensor)

    def broadcast(self, tensor: torch.Tensor, root: int) -> list[Step]:
        return self._regular("broadcast", _BROADCAST, None, root, tensor, tensor)

    def reduce(self, out: torch.Tensor, tensor: torch.Tensor, op: Any, root: int) -> list[Step]:
        """Only the root's `out` is written."""
        if root != self._rank:
            out = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        _check_parts("reduce", out, tensor, 1)
        return self._regular("reduce", ALL_REDUCE, op, root, out, tensor)

    def all_gather_into(self, out: torch.Tensor, tensor: torch.Tensor) -> list[Step]:
        _check_parts("all_gather_into_tensor", out, tensor, self._size)
        return self._regular("all_gather", _ALL_GATHER, None, None, out, tensor)

    def reduce_scatter_into(self, out: torch.Tensor, tensor: torch.Tensor, op: Any) -> list[Step]:
        _check_parts("reduce_scatter_tensor", tensor, out, self._size)
        return self._regular("reduce_scatter", _REDUCE_SCATTER, op, None, out, tensor)

    def reduce_scatter(self, out: torch.Tensor, tensors: Tensors, op: Any) -> list[Step]:
        tensors = self._one_for_each("reduce_scatter", tensors)
        _check_parts("reduce_scatter", out, tensors[self._rank], 1)
        if len({(each.dtype, each.shape) for each in tensors}) != 1:
            return [
                step
                for root, each in enumerate(tensors)
                for step in self.reduce(out, each, op, root)
            ]
        joined = torch.empty((self._size, *tensors[0].shape), dtype=out.dtype, device="cpu")
        [step] = self.reduce_scatter_into(out, joined, op)

        def join_first(turn: _core.Turn | None) -> None:
            with torch.inference_mode():
                torch.stack(list(tensors), out=joined)
            step(turn)

        return [join_first]

    def barrier(self, timeout: float | None) -> list[Step]:
        return self._exchange("barrier", Exchange.BARRIER, 0, [], [], timeout)

    def all_gather(self, outs: Tensors, tensor: torch.Tensor) -> list[Step]:
        outs = self._one_for_each("all_gather", outs)
        return self._exchange("all_gather", Exchange.ALL_GATHER, 0, outs, [tensor] * self._size)

    def gather(self, outs: Tensors, tensor: torch.Tensor, root: int) -> list[Step]:
        ends = self._one_for_each("gather", outs) if root == self._rank else [None] * self._size
        return self._exchange("gather", Exchange.GATHER, root, ends, self._only_at(root, tensor))

    def scatter(self, out: torch.Tensor, tensors: Tensors, root: int) -> list[Step]:
        ends = self._one_for_each("scatter", tensors) if root == self._rank else [None] * self._size
        return self._exchange("scatter", Exchange.SCATTER, root, self._only_at(root, out), ends)

    def all_to_all(self, outs: Tensors, tensors: Tensors) -> list[Step]:
        outs, tensors = (self._one_for_each("all_to_all", each) for each in (outs, tensors))
        return self._exchange("all_to_all", Exchange.ALL_TO_ALL, 0, outs, tensors)

    def all_to_all_single(
        self, out: torch.Tensor, tensor: torch.Tensor, out_sizes: list[int], sizes: list[int]
    ) -> list[Step]:
        outs = _split("all_to_all_single", plain(out), out_sizes, self._size)
        return self.all_to_all(outs, _split("all_to_all_single", plain(tensor), sizes, self._size))

    def _one_for_each(self, name: str, tensors: Tensors) -> Tensors:
        if len(tensors) != self._size:
            raise ValueError(
                f"{name} needs a tensor for each of {self._size} ranks, but it got {len(tensors)}."
            )
        return tensors

    def _only_at(self, root: int, tensor: torch.Tensor) -> list[torch.Tensor | None]:
        self._check_root(root)
        return [tensor if rank == root else None for rank in range(self._size)]

    def _check_root(self, root: int) -> None:
        if not 0 <= root < self._size:
            raise ValueError(f"the group has {self._size} ranks, so {root} cannot be the root.")

    def _regular(
        self, name: str, code: int, op: Any, root: int | None, out: torch.Tensor, x: torch.Tensor
    ) -> list[Step]:
        out, x = plain(out), plain(x)
        reduction = 0 if op is None else codes_of(x.dtype, op.op.value)[1]
        self._check_root(root or 0)

        def step(turn: _core.Turn | None) -> None:
            staging = Staging()
            self._group.run(
                turn, name, code, reduction, root, staging.input(x), staging.output(out)
            )
            staging.copy_back()

        return [step]

    def _exchange(
        self,
        name: str,
        kind: Exchange,
        root: int,
        outs: Sequence[torch.Tensor | None],
        tensors: Sequence[torch.Tensor | None],
        timeout: float | None = None,
    ) -> list[Step]:
        outs, tensors = (
            [None if each is None else plain(each) for each in side] for side in (outs, tensors)
        )

        def step(turn: _core.Turn | None) -> None:
            staging = Staging()
            sends = [None if each is None else staging.input(each) for each in tensors]
            receives = [None if each is None else staging.output(each) for each in outs]
            self._group.exchange(turn, name, kind, root, sends, receives, timeout)
            staging.copy_back()

        return [step]
