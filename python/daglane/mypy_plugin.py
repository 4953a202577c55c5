"""A plugin that lets mypy accept `Stage.remote()` for a class under `@daglane.remote`.

mypy ignores what a class's decorator returns. Name `daglane.mypy_plugin` among its `plugins`.
"""

from __future__ import annotations

from collections.abc import Callable

from mypy.nodes import ARG_STAR, ARG_STAR2, TypeInfo
from mypy.plugin import ClassDefContext, Plugin
from mypy.plugins.common import add_attribute_to_class
from mypy.typeops import bind_self
from mypy.types import AnyType, CallableType, Instance, Parameters, Type, TypeOfAny
from mypy.typevars import fill_typevars_with_any

__all__ = ["plugin"]

_DECORATOR = "daglane._actor_class.remote"
_ACTOR_CLASS = "daglane._actor_class.ActorClass"
_HANDLE = "daglane._actors.ActorHandle"


def _constructor(cls: TypeInfo, function: Instance) -> CallableType:
    """Its parameters, without `self`. One that is overloaded or generic takes anything."""
    method = cls.get_method("__init__")
    # A dataclass may get its __init__ after this has run, so that of `object` proves nothing.
    is_known = method is not None and method.info.fullname != "builtins.object"
    if method and is_known and isinstance(method.type, CallableType) and not cls.is_generic():
        return bind_self(method.type)
    anything = AnyType(TypeOfAny.explicit)
    return CallableType(
        [anything, anything],
        [ARG_STAR, ARG_STAR2],
        [None, None],
        anything,
        function,
        is_ellipsis_args=True,
    )


def _add_actor_methods(context: ClassDefContext) -> bool:
    api, cls = context.api, context.cls
    instance, function = fill_typevars_with_any(cls.info), api.named_type("builtins.function")
    constructor = _constructor(cls.info, function)
    parameters = Parameters(constructor.arg_types, constructor.arg_kinds, constructor.arg_names)
    actor_class = api.named_type(_ACTOR_CLASS, [instance, parameters])
    options = actor_class.type.get_method("options")
    assert options is not None
    assert isinstance(options.type, CallableType)
    members: dict[str, Type] = {
        "remote": constructor.copy_modified(
            ret_type=api.named_type(_HANDLE, [instance]), name="remote"
        ),
        "options": bind_self(options.type).copy_modified(ret_type=actor_class),
    }
    for name, member in members.items():
        # The class may have a method of its own with that name.
        if name not in cls.info.names or cls.info.names[name].plugin_generated:
            add_attribute_to_class(api, cls, name, member, overwrite_existing=True)
    return True


class _DaglanePlugin(Plugin):
    def get_class_decorator_hook_2(self, fullname: str) -> Callable[[ClassDefContext], bool] | None:
        return _add_actor_methods if fullname == _DECORATOR else None


def plugin(version: str) -> type[Plugin]:
    """What mypy calls to load the plugin."""
    return _DaglanePlugin
