"""A cache of the classes and functions that travel by value, such as those of `__main__`.

Pickling such a definition takes milliseconds. So it is pickled once, apart from the values that use
it, under a random key. Its reader unpickles it once. Each side keeps a Snapshot, and starts again
if anything in that has changed. core/value/definition.h has the form in which it travels.

cloudpickle keeps one copy of a class in each process, and several definitions may hold that class.
So each also has a version of the class's state, and loading it leaves an equal state untouched.
Otherwise two such definitions would spoil each other's snapshots for ever.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
import weakref
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from daglane import _context, _core
from daglane._pickling import Pickler, Unpickler, is_by_value, is_defined_here
from daglane._snapshot import Code, MutableState, Snapshot

_MOST_DEFINITIONS = 256
_MOST_BYTES = 64 << 20
# The entry for a version, in a part of a class's state that cloudpickle leaves empty and ignores.
_VERSION = "daglane_version"


@dataclass
class _Definition:
    root: Code
    size: int
    snapshot: Snapshot
    versions: dict[type, bytes]
    # None if it may not be sent on, since it holds another process's state of a class from here.
    packed: _core.Packed | None


# From oldest to latest.
_by_key: dict[bytes, _Definition] = {}
# By the id of the class or function, which the definition keeps alive.
_by_root: dict[int, _Definition] = {}
_seen_once: weakref.WeakSet[Code] = weakref.WeakSet()
_mutable: weakref.WeakSet[Code] = weakref.WeakSet()
_logged: set[str] = set()


def _version_of(cls: type) -> bytes | None:
    """The version of the class's present state, if some definition has that state."""
    for definition in list(_by_key.values()):
        if cls in definition.versions and definition.snapshot.holds():
            return definition.versions[cls]
    return None


class _DefinitionPickler(Pickler):
    """Also lists the classes and functions that it pickles by value."""

    def __init__(self, root: Code) -> None:
        super().__init__(file := io.BytesIO())
        self.members: list[Code] = []
        self.versions: dict[type, bytes] = {}
        self.dump(root)
        self.pickled = file.getvalue()

    def reducer_override(self, obj: object) -> Any:
        reduced = super().reducer_override(obj)
        if not isinstance(obj, type | FunctionType) or not is_by_value(reduced):
            return reduced
        self.members.append(obj)
        if isinstance(obj, type):
            self.versions[obj] = reduced[2][1][_VERSION] = _version_of(obj) or os.urandom(16)
        return reduced


class _DefinitionUnpickler(Unpickler):
    def __init__(self, pickled: bytes) -> None:
        super().__init__(io.BytesIO(pickled))
        self.versions: dict[type, bytes] = {}
        self.has_own_class = False

    def wants_state(self, cls: type, state: Any) -> bool:
        if is_defined_here(cls):
            self.has_own_class = True
            return False
        self.versions[cls] = state[1][_VERSION]
        return self.versions[cls] != _version_of(cls)


def _forget(key: bytes) -> None:
    definition = _by_key.pop(key, None)
    if definition is not None and _by_root.get(id(definition.root)) is definition:
        _by_root.pop(id(definition.root), None)


def _keep(key: bytes, added: _Definition) -> None:
    _forget(key)
    _by_key[key] = added
    if added.packed is not None:
        _by_root[id(added.root)] = added
    size = 0
    for count, (each, definition) in enumerate(reversed(list(_by_key.items()))):
        size += definition.size
        if count >= _MOST_DEFINITIONS or size > _MOST_BYTES or not definition.snapshot.holds():
            _forget(each)


def _log_slow(root: Code, cause: MutableState) -> None:
    if cause.name not in _logged:
        _logged.add(cause.name)
        print(
            f"daglane: {root.__qualname__} is pickled into every value that uses it, because "
            f"{cause.name} {cause.reason}. That is slow. Define it in a module to cure that.",
            file=sys.stderr,
        )


def find(root: Code) -> _core.Packed | None:
    """The definition to send for a class or function, if there is one and it is up to date."""
    definition = _by_root.get(id(root))
    return definition.packed if definition is not None and definition.snapshot.holds() else None


def define(root: Code) -> _core.Packed | None:
    """A new definition to send, or None if the class or function must be pickled in place."""
    if root in _mutable:
        return None
    # Many functions are made for one call, and a definition would only cost them more.
    if isinstance(root, FunctionType) and root not in _seen_once:
        _seen_once.add(root)
        return None
    pickler = _DefinitionPickler(root)
    try:
        snapshot = Snapshot(pickler.members)
    except MutableState as cause:
        _mutable.update((root, cause.owner))
        # In an actor, it is most likely the client's, and the client has said so.
        if isinstance(root, FunctionType) or is_defined_here(root) or _context.of_worker is None:
            _log_slow(root, cause)
        return None
    key = os.urandom(16)
    packed = _core.Packed.definition(pickler.pickled, key)
    _keep(key, _Definition(root, len(pickler.pickled), snapshot, pickler.versions, packed))
    return packed


def find_received(key: bytes) -> Code | None:
    """The class or function of a definition, if it has been loaded and has not changed since."""
    definition = _by_key.get(key)
    return definition.root if definition is not None and definition.snapshot.holds() else None


def load(pickled: bytes, key: bytes) -> Code:
    unpickler = _DefinitionUnpickler(pickled)
    root: Code = unpickler.load()
    # The actor may have added something to the class that is mutable, or cannot be pickled.
    with contextlib.suppress(Exception):
        snapshot = Snapshot(_DefinitionPickler(root).members)
        packed = None if unpickler.has_own_class else _core.Packed.definition(pickled, key)
        _keep(key, _Definition(root, len(pickled), snapshot, unpickler.versions, packed))
    return root
