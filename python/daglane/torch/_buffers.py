"""Tensors as the C++ half of a process group takes them: an address, a dtype and a shape."""

from __future__ import annotations

import torch

from daglane import _core

Buffer = tuple[int, int, tuple[int, ...]]

DTYPE_CODES: dict[torch.dtype, int] = {
    getattr(torch, name): code for name, code in _core.DTYPE_CODES.items() if hasattr(torch, name)
}


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that holds the elements. It raises unless those are an array in host memory."""
    if type(tensor) is not torch.Tensor and torch._C._dispatch_keys(tensor).has(_PYTHON_KEY):
        from torch.distributed._functional_collectives import AsyncCollectiveTensor

        if not isinstance(tensor, AsyncCollectiveTensor):
            raise TypeError(f"a collective takes plain tensors, not a {type(tensor).__name__}.")
        tensor = tensor.wait()
    if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_quantized:
        raise TypeError(
            f"this takes dense tensors in host memory, not one of {tensor.dtype} with the layout "
            f"{tensor.layout} on {tensor.device}."
        )
    return tensor


_PYTHON_KEY = torch._C.DispatchKey.Python


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its memory holds its elements as they are, in order."""
    return bool(tensor.is_contiguous() and not (tensor.is_neg() or tensor.is_conj()))


def buffer_of(dense: torch.Tensor) -> Buffer:
    code = DTYPE_CODES.get(dense.dtype)
    if code is not None:
        return dense.data_ptr(), code, dense.shape
    return dense.data_ptr(), DTYPE_CODES[torch.uint8], (*dense.shape, dense.element_size())


class Staging:
    """Keeps the tensors of one operation, with dense copies of those that need one."""

    def __init__(self) -> None:
        self._kept: list[torch.Tensor] = []
        self._outputs: list[tuple[torch.Tensor, torch.Tensor]] = []

    def input(self, tensor: torch.Tensor) -> Buffer:
        if not is_dense(tensor):
            tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
        self._kept.append(tensor)
        return buffer_of(tensor)

    def output(self, tensor: torch.Tensor) -> Buffer:
        if not is_dense(tensor):
            copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
            self._outputs.append((tensor, copy))
            tensor = copy
        self._kept.append(tensor)
        return buffer_of(tensor)

    def copy_back(self) -> None:
        """Call it once the operation has succeeded."""
        while self._outputs:
            tensor, copy = self._outputs.pop()
            # This allows it for a tensor that requires a gradient or was made for inference.
            with torch.inference_mode():
                tensor.copy_(copy)
