"""The "daglane" backend of torch.distributed.

Its methods have the names by which PyTorch calls them, from Python or from C++.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from daglane import _core, _torch_backend
from daglane.torch._buffers import Staging, plain
from daglane.torch._collectives import ALL_REDUCE, Collectives, Step, codes_of
from daglane.torch._nccl import make_nccl_group
from daglane.torch._rendezvous import join
from daglane.torch._work import (
    CollectiveQueue,
    CollectiveWork,
    TransferWork,
    failure,
    seconds_of,
)

Tensors = list[torch.Tensor]


def _is_cuda(argument: Any) -> bool:
    if isinstance(argument, list):
        return bool(argument) and _is_cuda(argument[0])
    return isinstance(argument, torch.Tensor) and argument.is_cuda


def _or_nccl(method: Callable[..., dist.Work]) -> Callable[..., dist.Work]:
    """Gives a call that has CUDA tensors to the NCCL group's method of the same name."""

    @functools.wraps(method)
    def dispatch(self: ProcessGroup, /, *args: Any, **kwargs: Any) -> dist.Work:
        if any(map(_is_cuda, args[:2])):
            return getattr(self._nccl, method.__name__)(*args, **kwargs)
        return method(self, *args, **kwargs)

    return dispatch


def _check_default_group() -> None:
    if isinstance(world := dist.GroupMember.WORLD, ProcessGroup):
        world._group.check()


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, options: Any) -> None:
        rank, size = options.group_rank, options.group_size
        super().__init__(rank, size)
        self._store, self._timeout = options.store, options.timeout
        self._name, self._description = options.group_id, ""
        try:
            self._group = join(self._store, rank, size, self._timeout, _check_default_group)
        except _core.GroupError as error:
            raise failure("joining the process group", error) from None
        self._steps = Collectives(self._group, rank, size)
        self._queue = CollectiveQueue(self._group)

    def allreduce(self, tensors: Any, opts: Any = None) -> dist.Work | None:
        if opts is None:
            opts = dist.AllreduceOptions()
        [tensor] = tensors if type(tensors) is list else [tensors]
        queue = self._queue
        # The commonest call takes a shortcut, since the general way takes several times as long.
        if (
            type(tensor) is torch.Tensor
            and tensor.is_cpu
            and not (opts.asyncOp or queue.waiting or tensor.is_neg())
            and tensor.is_contiguous()
        ):
            dtype, reduction = codes_of(tensor.dtype, opts.reduceOp.op.value)
            buffer = tensor.data_ptr(), dtype, tensor.shape
            try:
                with queue.running:
                    self._group.run(None, "all_reduce", ALL_REDUCE, reduction, None, buffer, buffer)
            except _core.GroupError as error:
                raise failure("all_reduce", error) from None
            return None
        tensors = [tensor]
        if tensor.is_cuda:
            return self._nccl.allreduce(tensors, opts)
        if tensor.is_sparse:
            return self._all_reduce_sparse(tensor, opts)
        return self._start(
            "all_reduce", self._steps.all_reduce(tensor, opts.reduceOp), tensors, opts
        )

    def _all_reduce_sparse(self, tensor: torch.Tensor, opts: Any) -> dist.Work:
        """It waits, since the later steps depend on what the first one brings."""
        if opts.reduceOp != dist.ReduceOp.SUM:
            raise ValueError("sparse tensors can be reduced only by ReduceOp.SUM.")

        def gather(own: torch.Tensor, counts: list[int]) -> torch.Tensor:
            parts = [own.new_empty((count, *own.shape[1:])) for count in counts]
            self.allgather([parts], [own]).wait()
            return torch.cat(parts)

        own = tensor.detach().coalesce()
        counts = gather(torch.tensor([own._nnz()], device="cpu"), [1] * self.size()).tolist()
        indices, values = gather(own.indices().T, counts).T, gather(own.values(), counts)
        total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=True)
        with torch.no_grad():
            tensor.copy_(total.coalesce())
        return self._start("all_reduce", [], [tensor], opts)

    @_or_nccl
    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> dist.Work:
        op = (opts or dist.AllreduceCoalescedOptions()).reduceOp
        steps = [step for each in tensors for step in self._steps.all_reduce(each, op)]
        return self._start("all_reduce", steps, tensors, opts)

    @_or_nccl
    def broadcast(self, tensors: Tensors, opts: Any = None) -> dist.Work:
        [tensor] = tensors
        steps = self._steps.broadcast(tensor, opts.rootRank if opts else 0)
        return self._start("broadcast", steps, tensors, opts)

    @_or_nccl
    def reduce(self, tensors: Tensors, opts: Any) -> dist.Work:
        [tensor] = tensors
        steps = self._steps.reduce(tensor, tensor, opts.reduceOp, opts.rootRank)
        return self._start("reduce", steps, tensors, opts)

    @_or_nccl
    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> dist.Work:
        [outs], [tensor] = outputs, inputs
        return self._start("all_gather", self._steps.all_gather(outs, tensor), outs, opts)

    @_or_nccl
    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: Any = None
    ) -> dist.Work:
        pairs = zip(zip(*outputs, strict=True), inputs, strict=True)
        steps = [step for outs, tensor in pairs for step in self._steps.all_gather(outs, tensor)]
        return self._start("all_gather", steps, [out for each in outputs for out in each], opts)

    @_or_nccl
    def _allgather_base(
        self, out: torch.Tensor, tensor: torch.Tensor, opts: Any = None
    ) -> dist.Work:
        return self._start("all_gather", self._steps.all_gather_into(out, tensor), [out], opts)

    @_or_nccl
    def allgather_into_tensor_coalesced(
        self, outs: Tensors, tensors: Tensors, opts: Any = None
    ) -> dist.Work:
        pairs = zip(outs, tensors, strict=True)
        steps = [step for pair in pairs for step in self._steps.all_gather_into(*pair)]
        return self._start("all_gather", steps, outs, opts)

    @_or_nccl
    def reduce_scatter(self, outs: Tensors, inputs: list[Tensors], opts: Any) -> dist.Work:
        [out], [tensors] = outs, inputs
        steps = self._steps.reduce_scatter(out, tensors, opts.reduceOp)
        return self._start("reduce_scatter", steps, outs, opts)

    @_or_nccl
    def _reduce_scatter_base(self, out: torch.Tensor, tensor: torch.Tensor, opts: Any) -> dist.Work:
        steps = self._steps.reduce_scatter_into(out, tensor, opts.reduceOp)
        return self._start("reduce_scatter", steps, [out], opts)

    @_or_nccl
    def reduce_scatter_tensor_coalesced(
        self, outs: Tensors, tensors: Tensors, opts: Any
    ) -> dist.Work:
        pairs, op = zip(outs, tensors, strict=True), opts.reduceOp
        steps = [step for pair in pairs for step in self._steps.reduce_scatter_into(*pair, op)]
        return self._start("reduce_scatter", steps, outs, opts)

    @_or_nccl
    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> dist.Work:
        outs, [tensor] = outputs[0] if outputs else [], inputs
        return self._start("gather", self._steps.gather(outs, tensor, opts.rootRank), outs, opts)

    @_or_nccl
    def scatter(self, outs: Tensors, inputs: list[Tensors], opts: Any) -> dist.Work:
        [out], tensors = outs, inputs[0] if inputs else []
        return self._start("scatter", self._steps.scatter(out, tensors, opts.rootRank), outs, opts)

    @_or_nccl
    def alltoall(self, outs: Tensors, tensors: Tensors, opts: Any = None) -> dist.Work:
        return self._start("all_to_all", self._steps.all_to_all(outs, tensors), outs, opts)

    @_or_nccl
    def alltoall_base(
        self,
        out: torch.Tensor,
        tensor: torch.Tensor,
        out_sizes: list[int],
        sizes: list[int],
        opts: Any = None,
    ) -> dist.Work:
        steps = self._steps.all_to_all_single(out, tensor, out_sizes, sizes)
        return self._start("all_to_all", steps, [out], opts)

    # Their names from PyTorch 2.13 on.
    all_gather_single = _allgather_base
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    reduce_scatter_single = _reduce_scatter_base
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced
    all_to_all_single = alltoall_base

    def barrier(self, opts: Any = None) -> dist.Work:
        # As NCCL's own barrier does, it comes after this rank's work on the GPU.
        if "_nccl" in vars(self):
            torch.cuda.synchronize()
        steps = self._steps.barrier(seconds_of(opts and opts.timeout))
        return self._start("barrier", steps, [], opts)

    @_or_nccl
    def send(self, tensors: Tensors, peer: int, tag: int) -> dist.Work:
        return self._start_transfer(tensors, peer, tag, is_send=True)

    @_or_nccl
    def recv(self, tensors: Tensors, peer: int, tag: int) -> dist.Work:
        return self._start_transfer(tensors, peer, tag, is_send=False)

    @_or_nccl
    def recv_anysource(self, tensors: Tensors, tag: int) -> dist.Work:
        return self._start_transfer(tensors, None, tag, is_send=False)

    def shutdown(self) -> None:
        self._queue.close()
        self._group.leave()
        TransferWork.prune()
        if "_nccl" in vars(self):
            self._nccl.shutdown()

    def abort(self) -> None:
        self._group.abort(f"rank {self.rank()} has aborted the process group")
        self._queue.close()
        TransferWork.prune()
        if "_nccl" in vars(self):
            self._nccl.abort()

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        self._group.set_timeout(timeout.total_seconds())

    # PyTorch keeps these in a group's C++ backends, and this group has none.

    def getBackendName(self) -> str:
        return _torch_backend.NAME

    def getGroupName(self) -> str:
        name: str = self._name
        return name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> Any:
        wants_nccl = device.type == "cuda" and torch.cuda.is_available()
        return self._nccl._get_backend(device) if wants_nccl else self

    @functools.cached_property
    def _nccl(self) -> dist.ProcessGroup:
        return make_nccl_group(self._store, self.rank(), self.size(), self._timeout, self._name)

    def _start(self, name: str, steps: list[Step], results: Tensors, opts: Any) -> dist.Work:
        is_async = opts is None or opts.asyncOp
        outcome = self._queue.submit(name, steps, is_async)
        return CollectiveWork(self._queue, outcome, results)

    def _start_transfer(
        self, tensors: Tensors, peer: int | None, tag: int, is_send: bool
    ) -> dist.Work:
        [tensor], staging, name = tensors, Staging(), "send" if is_send else "recv"
        buffer = staging.input(plain(tensor)) if is_send else staging.output(plain(tensor))
        try:
            transfer = self._group.start_transfer(is_send, peer, tag, buffer)
        except _core.GroupError as error:
            raise failure(name, error) from None
        return TransferWork(name, transfer, staging)
