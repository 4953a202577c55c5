"""PyTorch's end of the DLPack bridge. Imported only when one of its tensors is met."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch
from torch.utils import dlpack

# These are names, since older versions of PyTorch lack some of the dtypes.
_PICKLED_BY_TORCH = {
    *("torch.bool", "torch.uint8", "torch.int8", "torch.int16", "torch.int32", "torch.int64"),
    *("torch.float16", "torch.bfloat16", "torch.float32", "torch.float64"),
    *("torch.complex64", "torch.complex128"),
}
# Those of the C++ DType. DLPack would present some others as these, such as int4 as int8.
_EXPORTED = _PICKLED_BY_TORCH | {
    *("torch.uint16", "torch.uint32", "torch.uint64", "torch.float8_e4m3fn", "torch.float8_e5m2"),
}


@functools.cache
def _worker_stream(gpu: int) -> torch.cuda.Stream:
    return torch.cuda.default_stream(gpu)


def export_tensor(tensor: torch.Tensor, gpu: int) -> object | None:
    """A capsule, or None for what only pickle can carry, such as a sparse tensor.

    A tensor on any GPU goes to the one with the ordinal `gpu`, or if that is negative, to the host.
    """
    if (
        not (tensor.is_cpu or tensor.is_cuda)
        or tensor.layout is not torch.strided
        or str(tensor.dtype) not in _EXPORTED
        or tensor.is_nested
    ):
        return None
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_cuda:
        tensor = tensor.cpu() if gpu < 0 else tensor.cuda(gpu).contiguous()
    try:
        tensor = tensor.resolve_conj().resolve_neg()
        capsule: object = dlpack.to_dlpack(tensor)
    except (BufferError, RuntimeError):
        return None
    if tensor.is_cuda:
        # The worker's stream will read it. PyTorch would otherwise reuse the memory in the order of
        # the stream that allocated it. With cudaMallocAsync, it refuses memory that is not its own.
        with contextlib.suppress(RuntimeError):
            tensor.record_stream(_worker_stream(gpu))
    return capsule


def import_tensor(capsule: object, copy: bool, requires_grad: bool) -> torch.Tensor:
    tensor = dlpack.from_dlpack(capsule)
    if copy:
        tensor = tensor.clone()
    return tensor.requires_grad_() if requires_grad else tensor


def reduce_tensor(tensor: Any) -> Any:
    """How to pickle a tensor. PyTorch cannot unpickle those of its newer dtypes by itself."""
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        return NotImplemented
    if tensor.is_quantized or str(tensor.dtype) in _PICKLED_BY_TORCH:
        return NotImplemented
    integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    bits = tensor.detach().resolve_conj().resolve_neg().view(integers[tensor.element_size()])
    return _view_as, (bits, tensor.dtype, tensor.requires_grad)


def _view_as(bits: torch.Tensor, dtype: torch.dtype, requires_grad: bool) -> torch.Tensor:
    return bits.view(dtype).requires_grad_(requires_grad)


def order_streams(gpu: int, entering: bool) -> None:
    """Puts the current stream after the default one, or on leaving, the other way round."""
    if not torch.cuda.is_initialized():
        return
    current, default = torch.cuda.current_stream(gpu), _worker_stream(gpu)
    if current == default:
        return
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "borrow_output and collectives cannot be captured in a CUDA graph, since a replay "
            "would not reach the other actors. Call them before or after the capture."
        )
    later, earlier = (current, default) if entering else (default, current)
    later.wait_stream(earlier)
