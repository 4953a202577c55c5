"""The pickles that go into channels. They leave out arrays and definitions, which travel apart."""

from __future__ import annotations

import copyreg
import io
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar

from daglane import _by_value, _snapshot
from daglane._pickling import Pickler, _same, is_by_value

# Protocol 5 lets a pickle leave a buffer out, and on loading puts whatever it is given in its
# place. So this stands for each part that has been taken.
_PLACEHOLDER = pickle.PickleBuffer(bytearray())
_CODE_TYPES = type, FunctionType


def _reduce_to_next_part() -> Any:
    # The tuple must be a new one, or the pickle would refer back to the first part.
    return _same, (_PLACEHOLDER,)


class _SharesVariables(Exception):
    """A function assigns to a variable that the message's other functions may read."""


class _MessagePickler(Pickler):
    # cloudpickle's table is a ChainMap, which runs Python code for each object that it lacks. This
    # is the same as one dict, and is made again when copyreg's part of it changes.
    dispatch_table: ClassVar[dict[type, Any]] = {}
    _registered: ClassVar[dict[type, Any] | None] = None

    def __init__(self, file: io.BytesIO, take: Callable[[object], bool], uses_cache: bool) -> None:
        def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer is _PLACEHOLDER:
                return False
            # Such as the memory of an array of dates.
            import numpy as np

            return not take(np.frombuffer(buffer.raw(), np.uint8))

        if self._registered != copyreg.dispatch_table:
            _MessagePickler.dispatch_table = dict(Pickler.dispatch_table)
            _MessagePickler._registered = dict(copyreg.dispatch_table)
        super().__init__(file, 5, keep_in_band)
        self._take, self._uses_cache = take, uses_cache

    def reducer_override(self, obj: object) -> Any:
        if obj is _same:
            return NotImplemented
        if not isinstance(obj, _CODE_TYPES) or not self._uses_cache:
            return _reduce_to_next_part() if self._take(obj) else super().reducer_override(obj)
        if (definition := _by_value.find(obj)) is None:
            if not is_by_value(reduced := super().reducer_override(obj)):
                return reduced
            if isinstance(obj, FunctionType) and _snapshot.assigns_outside(obj.__code__):
                raise _SharesVariables
            if (definition := _by_value.define(obj)) is None:
                return reduced
        self._take(definition)
        return _reduce_to_next_part()


def pickle_message(value: object, take: Callable[[object], bool], uses_cache: bool) -> bytes | None:
    """Offers the objects inside `value` to `take`, which says whether it took one as a part.

    If it returns None, the value's functions must share one copy of their globals. Drop the parts,
    and call it again without the cache.
    """
    file = io.BytesIO()
    try:
        _MessagePickler(file, take, uses_cache).dump(value)
    except _SharesVariables:
        return None
    return file.getvalue()
