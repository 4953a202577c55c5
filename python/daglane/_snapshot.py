"""Tells whether anything that a class or function refers to has been rebound."""

from __future__ import annotations

import abc
import dataclasses
import dis
import enum
import functools
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

import cloudpickle

from daglane import _core

Code: TypeAlias = type | FunctionType

# Instances of these classes never change, or are pickled by name. The names spare importing them.
_CONSTANT_CLASSES = {
    *("builtins.NoneType", "builtins.bool", "builtins.int", "builtins.float", "builtins.complex"),
    *("builtins.str", "builtins.bytes", "builtins.range", "builtins.ellipsis", "builtins.code"),
    *("builtins.NotImplementedType", "builtins.getset_descriptor", "builtins.member_descriptor"),
    *("builtins.method_descriptor", "builtins.wrapper_descriptor", "types.GenericAlias"),
    *("types.UnionType", "collections._tuplegetter", "_collections._tuplegetter", "re.Pattern"),
    *("datetime.date", "datetime.datetime", "datetime.time", "datetime.timedelta", "uuid.UUID"),
    *("datetime.timezone", "decimal.Decimal", "fractions.Fraction", "pathlib.PosixPath"),
    *("logging.Logger", "logging.RootLogger", "numpy.ufunc", "torch.dtype", "torch.device"),
}
_CONSTANT_MODULES = {"dataclasses", "typing", "numpy.dtypes"}

_LIBRARY_PREFIXES = (
    *("__annotations_", "__slotnames__", "__slots__", "__signature__", "_abc_impl", "__dataclass_"),
    *("__pydantic_", "__class_vars__", "__private_attributes__"),
)
_ENUM_NAMES = {
    *("_member_names_", "_member_map_", "_value2member_map_"),
    *("_hashable_values_", "_unhashable_values_", "_unhashable_values_map_"),
}
_PYDANTIC_NAMES = {"model_config", "model_fields", "model_computed_fields"}

_FUNCTION_ATTRIBUTES = "__code__", "__defaults__", "__kwdefaults__", "__dict__", "__name__"


class MutableState(Exception):
    """What a definition refers to can change without being rebound, so no snapshot would notice."""

    def __init__(self, owner: Code, name: str, reason: str) -> None:
        self.owner, self.name, self.reason = owner, name, reason


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@functools.lru_cache(1024)
def _globals_of(code: CodeType) -> frozenset[str]:
    return frozenset(each.argval for each in _instructions(code) if each.opname == "LOAD_GLOBAL")


@functools.lru_cache(1024)
def assigns_outside(code: CodeType) -> bool:
    """Whether it assigns to a global, or to a variable of an enclosing function."""
    return any(
        each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")
        or (each.opname in ("STORE_DEREF", "DELETE_DEREF") and each.argval in code.co_freevars)
        for each in _instructions(code)
    )


def _is_pickled_by_name(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return len(cloudpickle.Pickler.dispatch_table[ModuleType](value)[1]) == 1
    if isinstance(value, BuiltinFunctionType) and value.__self__ is not None:
        return isinstance(value.__self__, ModuleType | type)
    if not callable(value) or getattr(value, "__module__", "__main__") == "__main__":
        return False
    home = sys.modules.get(value.__module__)
    return getattr(home, getattr(value, "__name__", ""), None) is value and isinstance(
        value.__reduce__(), str
    )


def _parts_of(value: Any) -> Iterable[object] | None:
    """What an immutable object refers to, or None if it may be mutable."""
    kind = type(value)
    if (
        f"{kind.__module__}.{kind.__name__}" in _CONSTANT_CLASSES
        or kind.__module__ in _CONSTANT_MODULES
        # One that travels by value is a member of the definition, and is watched as such.
        or isinstance(value, type | FunctionType)
    ):
        return ()
    if isinstance(value, enum.Enum):
        return [value.value]
    if isinstance(value, tuple | frozenset) and not hasattr(value, "__dict__"):
        return value
    if kind in (classmethod, staticmethod):
        return [value.__func__]
    if kind is property:
        return value.fget, value.fset, value.fdel
    if kind is functools.cached_property:
        return [value.func]
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        return [*fields, *getattr(value, "__dict__", {}).values()]
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.number | numpy.bool_):
        return ()
    return () if _is_pickled_by_name(value) else None


def _is_constant(value: object) -> bool:
    parts = _parts_of(value)
    return parts is not None and all(map(_is_constant, parts))


def _is_library_state(owner: Code, name: str) -> bool:
    """Whether a library stores under this name what it has worked out about a class.

    That is settled once the class has been made. Any function in it is among a definition's members
    all the same. Elsewhere, a user may have given the same name to something that does change.
    """
    if name.startswith(_LIBRARY_PREFIXES):
        return True
    if isinstance(owner, FunctionType):
        # The wrapper around a dataclass's __repr__ keeps the set of calls in progress.
        return name == "repr_running" and owner.__code__.co_name == "wrapper"
    return (
        (name in _ENUM_NAMES and issubclass(owner, enum.Enum))
        or (name == "_field_defaults" and issubclass(owner, tuple))
        or (name in _PYDANTIC_NAMES and hasattr(owner, "__pydantic_complete__"))
    )


class Snapshot:
    """What the attributes, globals and enclosing variables of classes and functions are now."""

    def __init__(self, members: Iterable[Code]) -> None:
        """Raises MutableState if one of them refers to something mutable."""
        self._bindings = _core.NameBindings()
        # It changes when any class is registered with an abstract one.
        self._abc_token: object = None
        for member in members:
            self._add_class(member) if isinstance(member, type) else self._add_function(member)

    def holds(self) -> bool:
        return self._bindings.are_unchanged() and self._abc_token in (None, abc.get_cache_token())

    def _add_class(self, cls: type) -> None:
        self._bindings.add_attribute(cls, "__bases__")
        self._bindings.add_attribute(cls, "__name__")
        self._watch_all_items(cls, vars(cls))
        if isinstance(cls, abc.ABCMeta):
            self._abc_token = abc.get_cache_token()

    def _add_function(self, function: FunctionType) -> None:
        code = function.__code__
        if assigns_outside(code):
            raise MutableState(function, function.__qualname__, "assigns to an outer variable")
        for name in _FUNCTION_ATTRIBUTES:
            self._bindings.add_attribute(function, name)
        self._check(function, "default arguments", function.__defaults__)
        self._watch_all_items(function, vars(function))
        if function.__kwdefaults__ is not None:
            self._watch_all_items(function, function.__kwdefaults__)
        for name in _globals_of(code):
            if name in function.__globals__:
                self._watch_item(function, function.__globals__, name)
            else:
                self._bindings.add_item(function.__globals__, name)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                self._check(function, name, cell.cell_contents)
            except ValueError:
                raise MutableState(function, name, "has no value yet") from None
            self._bindings.add_attribute(cell, "cell_contents")

    def _watch_item(self, owner: Code, mapping: Mapping[str, object], key: str) -> None:
        self._check(owner, key, mapping[key])
        self._bindings.add_item(mapping, key)

    def _watch_all_items(self, owner: Code, mapping: Mapping[str, object]) -> None:
        self._bindings.add_size(mapping)
        for key in list(mapping):
            self._watch_item(owner, mapping, key)

    @staticmethod
    def _check(owner: Code, name: str, value: object) -> None:
        if not _is_library_state(owner, name) and not _is_constant(value):
            raise MutableState(owner, f"{owner.__qualname__}'s {name}", "can change in place")
