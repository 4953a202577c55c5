"""A stand-in for as much of PyTorch's CUDA build as Daglane and its tests use.

Its tensors are vectors of 8-bit integers. It runs on the stand-in driver.
"""

import ctypes

from torch import cuda

strided = object()


class dtype:
    def __init__(self, name, element):
        self.name, self.element = name, element

    def __str__(self):
        return f"torch.{self.name}"


uint8, int8 = dtype("uint8", ctypes.c_uint8), dtype("int8", ctypes.c_int8)


class Tensor:
    layout = strided
    is_quantized = is_nested = requires_grad = False

    def __init__(self, address, size, dtype, is_cuda, keeper=None):
        self.address, self.shape, self.dtype, self.keeper = address, (size,), dtype, keeper
        self.is_cuda, self.is_cpu = is_cuda, not is_cuda

    def contiguous(self):
        return self

    resolve_conj = resolve_neg = contiguous

    def is_contiguous(self):
        return True

    def data_ptr(self):
        return self.address

    def record_stream(self, stream):
        if isinstance(self.keeper, cuda.Block):
            self.keeper.users.add(stream)

    def fill_(self, number):
        if self.is_cuda:
            cuda.enqueue("cuMemsetD8Async", self.address, number, *self.shape)
        else:
            ctypes.memset(self.address, number, *self.shape)
        return self

    def clone(self):
        copy = empty(self.shape, dtype=self.dtype, device="cuda")
        cuda.enqueue("cuMemcpyDtoDAsync_v2", copy.address, self.address, *self.shape)
        return copy

    def cuda(self, _ordinal=0):
        if self.is_cuda:
            return self
        pinned = cuda.create("cuMemHostAlloc", *self.shape, 0)
        ctypes.memmove(pinned, self.address, *self.shape)
        copy = empty(self.shape, dtype=self.dtype, device="cuda")
        cuda.enqueue("cuMemcpyHtoDAsync_v2", copy.address, pinned, *self.shape)
        return copy

    def cpu(self):
        if self.is_cpu:
            return self
        pinned = cuda.create("cuMemHostAlloc", *self.shape, 0)
        cuda.enqueue("cuMemcpyDtoHAsync_v2", pinned, self.address, *self.shape)
        cuda.current_stream().synchronize()
        return Tensor(pinned, *self.shape, self.dtype, is_cuda=False)

    def tolist(self):
        return list((self.dtype.element * self.shape[0]).from_address(self.cpu().address))


def empty(shape, *, dtype, device="cpu"):
    if device == "cpu":
        memory = ctypes.create_string_buffer(*shape)
        return Tensor(ctypes.addressof(memory), *shape, dtype, is_cuda=False, keeper=memory)
    block = cuda.Block(*shape)
    return Tensor(block.address, *shape, dtype, is_cuda=True, keeper=block)


def tensor(numbers, *, dtype):
    memory = (dtype.element * len(numbers))(*numbers)
    return Tensor(ctypes.addressof(memory), len(numbers), dtype, is_cuda=False, keeper=memory)


def relu(x):
    assert (x.is_cuda, x.dtype) == (True, int8)
    out = empty(x.shape, dtype=int8, device="cuda")
    cuda.enqueue("StandinRelu", out.address, x.address, *x.shape)
    return out


def _assert_async(condition):
    cuda.enqueue("StandinAssert", condition.address)
