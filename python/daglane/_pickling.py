"""Pickling with cloudpickle, which sends what a reader cannot import by value.

Other processes find `_same`, `_code_in` and `_with_source` here by name, whichever release they
are of.
"""

from __future__ import annotations

import functools
import io
import linecache
import pickle
import sys
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle

# cloudpickle makes a class empty, and then gives it its attributes with the function of this name.
_SET_CLASS_STATE = "_class_setstate"
_SET_CLASS_STATE_BYTES = _SET_CLASS_STATE.encode()

# The attributes that the latest pickle gave each class.
_received_names: weakref.WeakKeyDictionary[type, set[str]] = weakref.WeakKeyDictionary()


def _same(part: object) -> object:
    return part


def _code_in(file: str, make: Callable[..., CodeType], args: tuple[Any, ...]) -> CodeType:
    return make(*args).replace(co_filename=file)


def _with_source(file: str, lines: list[str]) -> str:
    linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    return file


class _FileInMemory:
    """A file that only `linecache` has, as a notebook's cell is. It unpickles as its name.

    Its lines travel with it, so that tracebacks and pdb can show them in the reader's process.
    """

    def __init__(self, file: str, lines: list[str]) -> None:
        self._parts = file, lines

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_source, self._parts


def _file_of(code: CodeType) -> object:
    match linecache.cache.get(code.co_filename):
        # An entry that was read from a disk has a time in place of this None.
        case (_, None, list(lines), _):
            return _FileInMemory(code.co_filename, lines)
    return code.co_filename


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        # From 3.1.3, cloudpickle forgets which file code is from, and tracebacks would not show it.
        if type(obj) is CodeType:
            return _code_in, (_file_of(obj), *self.dispatch_table[CodeType](obj))
        if type(obj).__name__ == "Tensor" and type(obj).__module__ == "torch":
            from daglane._torch import reduce_tensor

            return reduce_tensor(obj)
        return super().reducer_override(obj)


def is_by_value(reduced: Any) -> bool:
    """Whether what Pickler.reducer_override gave for a class or a function holds its definition."""
    return reduced is not NotImplemented and len(reduced) > 2


def is_defined_here(cls: type) -> bool:
    """Whether this process's own code made the class, as opposed to a pickle."""
    found: object = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is cls


class Unpickler(pickle.Unpickler):
    """Leaves this process's own classes as they are when a pickle brings their definitions back.

    cloudpickle would replace their methods with copies, which no longer see the module's globals.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name == _SET_CLASS_STATE and module.startswith("cloudpickle"):
            return functools.partial(self._set_class_state, found)
        return found

    def wants_state(self, cls: type, state: Any) -> bool:
        return not is_defined_here(cls)

    def _set_class_state(
        self, setter: Callable[[type, Any], object], cls: type, state: Any
    ) -> None:
        if not self.wants_state(cls, state):
            return
        # cloudpickle only adds attributes, so one that the sender has deleted would stay.
        for name in _received_names.get(cls, set()).difference(state[0]).intersection(vars(cls)):
            delattr(cls, name)
        _received_names[cls] = set(state[0])
        setter(cls, state)


def pickle_whole(value: object) -> bytes:
    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()


def unpickle(pickled: bytes, *parts: object) -> Any:
    """`parts` are the objects that were left out of the pickle, in order."""
    # The subclass is slower, and matters only if the pickle defines a class.
    if _SET_CLASS_STATE_BYTES in pickled:
        return Unpickler(io.BytesIO(pickled), buffers=parts).load()
    return pickle.loads(pickled, buffers=parts)
