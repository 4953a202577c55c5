"""The stand-in's capsules."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_void_p, py_object

import torch

CPU, CUDA = 1, 2
# By DLPack's code.
DTYPES = torch.int8, torch.uint8
FRESH, USED = b"dltensor", b"used_dltensor"


class Managed(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", c_void_p),
        ("byte_offset", c_int64),
        ("context", c_void_p),
        ("deleter", ctypes.PYFUNCTYPE(None, c_void_p)),
    )


def _api(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_new = _api("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
_open = _api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
_rename = _api("PyCapsule_SetName", c_int32, py_object, c_char_p)
_exported = {}


@ctypes.PYFUNCTYPE(None, c_void_p)
def _forget(capsule):
    del _exported[capsule]


class _Import:
    def __init__(self, managed):
        self.managed = managed

    def __del__(self):
        self.managed.deleter(ctypes.addressof(self.managed))


def to_dlpack(tensor):
    device, shape = CUDA if tensor.is_cuda else CPU, (c_int64 * 1)(*tensor.shape)
    managed = Managed(tensor.address, device, 0, 1, DTYPES.index(tensor.dtype), 8, 1, shape)
    capsule = _new(ctypes.addressof(managed), FRESH, ctypes.cast(_forget, c_void_p))
    _exported[id(capsule)] = managed, tensor
    return capsule


def from_dlpack(capsule):
    managed = Managed.from_address(_open(capsule, FRESH))
    _rename(capsule, USED)
    assert (managed.ndim, managed.bits) == (1, 8)
    on_gpu = managed.device_type == CUDA
    return torch.Tensor(
        managed.data, managed.shape[0], DTYPES[managed.code], on_gpu, _Import(managed)
    )
