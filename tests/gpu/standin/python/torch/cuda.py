"""The stand-in's streams, and its caching allocator."""

import collections
import contextlib
import ctypes
import functools

NON_BLOCKING, DISABLE_TIMING, NOT_READY = 1, 2, 600


@functools.cache
def _open():
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    return driver, context


def _driver():
    """As CUDA's runtime does, it gives each thread the primary context at its first call."""
    (driver, context), current = _open(), ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(current))
    if not current:
        driver.cuCtxSetCurrent(context)
    return driver


def call(name, *words):
    result = getattr(_driver(), name)(*map(ctypes.c_uint64, words))
    if result not in (0, NOT_READY):
        raise RuntimeError(f"CUDA error: {name} returned {result}")
    return result


def create(name, *words):
    made = ctypes.c_uint64()
    call(name, ctypes.addressof(made), *words)
    return made.value


def enqueue(name, *words):
    if not _capturing:
        call(name, *words, current_stream().handle)


class Stream:
    def __init__(self, handle=None):
        self.handle = create("cuStreamCreate", NON_BLOCKING) if handle is None else handle

    def _end(self):
        event = create("cuEventCreate", DISABLE_TIMING)
        call("cuEventRecord", event, self.handle)
        return event

    def wait_stream(self, other):
        if _capturing:
            raise RuntimeError("CUDA error: dependency created on uncaptured work")
        call("cuStreamWaitEvent", self.handle, other._end(), 0)

    def synchronize(self):
        end = self._end()
        while call("cuEventQuery", end) == NOT_READY:
            pass


_current = _default = Stream(0)
_capturing = False
# By stream and size: the address of each free block, and the events that its reuse waits for.
_free = collections.defaultdict(list)


class Block:
    """As in PyTorch, the stream that allocated it may reuse it as soon as it is dropped.

    That waits only for the streams that have been recorded as its users.
    """

    def __init__(self, size):
        self.free_list, self.users = _free[_current, size], set()
        for index, (address, events) in enumerate(self.free_list):
            if all(call("cuEventQuery", each) == 0 for each in events):
                self.address = address
                del self.free_list[index]
                return
        self.address = create("cuMemAllocAsync", size, _current.handle)

    def __del__(self):
        with contextlib.suppress(RuntimeError):
            self.free_list.append((self.address, [each._end() for each in self.users]))


def is_initialized():
    return _open.cache_info().currsize != 0


def default_stream(_ordinal=0):
    return _default


def current_stream(_ordinal=0):
    return _current


def set_stream(stream):
    global _current
    _current = stream


@contextlib.contextmanager
def stream(chosen):
    before = _current
    set_stream(chosen)
    try:
        yield
    finally:
        set_stream(before)


class CUDAGraph:
    """It records nothing."""


@contextlib.contextmanager
def graph(_graph):
    global _capturing
    with stream(Stream()):
        call("cuStreamBeginCapture_v2", _current.handle, 0)
        _capturing = True
        try:
            yield
        finally:
            _capturing = False
            call("cuStreamEndCapture", _current.handle, 0)


def is_current_stream_capturing():
    return _capturing


def _sleep(cycles):
    usleep = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p).value
    call("cuLaunchHostFunc", _current.handle, usleep, cycles // 1000)
