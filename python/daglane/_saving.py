"""Writing a graph file."""

from __future__ import annotations

import json
import math
import os
import sys
from collections import Counter
from typing import Any

from daglane._actor_options import declared_fields
from daglane._definition import Actor
from daglane._lowering import Lowered
from daglane.exceptions import CompileError


def _copy_plain(value: Any) -> Any:
    kind = type(value)
    if kind in (list, tuple):
        return list(map(_copy_plain, value))
    if kind is dict and all(type(key) is str for key in value):
        return {key: _copy_plain(each) for key, each in value.items()}
    if (
        value is None
        or kind in (bool, str)
        or (kind is int and abs(value) < 2**63)
        or (kind is float and math.isfinite(value))
    ):
        return value
    raise TypeError


def plain_or_none(fields: dict[str, Any]) -> Any:
    """A copy, if a graph file can spell all of it. Tuples become lists."""
    try:
        return _copy_plain(fields)
    except (TypeError, RecursionError):
        return None


def _code_of(cls: type, folder: str) -> str:
    """A file if the class is in the user's own project, and otherwise its module."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if cls.__module__ == "__main__" or "<locals>" in cls.__qualname__ or file is None:
        raise CompileError(
            f"a graph file cannot import {cls.__qualname__}. Define it at the top of a module."
        )
    installed = "site-packages" in file or "." in cls.__module__ or file.endswith("__init__.py")
    return f"{cls.__module__ if installed else os.path.relpath(file, folder)}:{cls.__qualname__}"


def _import_root(cls: type) -> str | None:
    """The folder from which a package that is not installed is imported."""
    file = getattr(sys.modules[cls.__module__.partition(".")[0]], "__path__", [None])[0]
    return None if file is None or "site-packages" in file else str(os.path.dirname(file))


def _declare_actor(actor: Actor, folder: str) -> dict[str, Any]:
    recipe = actor._recipe
    if recipe is None or recipe.options.get("lifetime") == "detached":
        return {"existing": actor._client.name}
    if recipe.arguments is None:
        raise CompileError(
            f"a graph file cannot spell the arguments of {actor}. "
            "Give it numbers, text, lists and dicts."
        )
    fields = _without_empty(declared_fields(recipe.options))
    environment = fields.setdefault("runtime_env", {})
    if isinstance(recipe.source, type):
        code = {"python": _code_of(recipe.source, folder)}
        if root := _import_root(recipe.source):
            environment.setdefault("working_dir", root)
    else:
        library, _, name = recipe.source.replace("::", "\0").rpartition(":")
        code = {"cpp": f"{os.path.relpath(library, folder)}:{name}".replace("\0", "::")}
    if "working_dir" in environment:
        environment["working_dir"] = os.path.relpath(environment["working_dir"], folder)
    arguments = {key: each for key, each in recipe.arguments.items() if each not in (None, [], {})}
    return {**code, **arguments, **_without_empty(fields)}


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    pruned = {
        key: _without_empty(each) if isinstance(each, dict) else each
        for key, each in fields.items()
    }
    # An empty shape is that of a scalar.
    return {
        key: each for key, each in pruned.items() if each not in (None, [], {}) or key == "shape"
    }


def save(graph: Lowered, path: str, max_inflight: int | None) -> None:
    import numpy as np

    if graph.communicators:
        raise CompileError("a graph file cannot hold a Communicator. Name a transport instead.")
    if any(task.get("reducer", {}).get("name") == "python" for task in graph.tasks):
        raise CompileError("a graph file cannot hold a Python reducer.")
    folder, stem = (
        os.path.dirname(os.path.abspath(path)),
        os.path.splitext(os.path.basename(path))[0],
    )
    # The names that the daemon made up become Stage, Stage_2 and so on.
    uses = Counter(name for name in graph.actors.values() if "@" not in name)
    renamed = {}
    for name in graph.actors.values():
        base = name.partition("@")[0]
        uses[base] += base != name
        renamed[name] = base if base == name or uses[base] == 1 else f"{base}_{uses[base]}"

    constants, arrays = [], {}
    for fields in map(_without_empty, graph.constants):
        value = fields.pop("value").unpack() if "value" in fields else None
        if "file" in fields:
            constants.append({**fields, "file": os.path.relpath(fields["file"], folder)})
        elif type(value) is np.ndarray and value.dtype.kind in "biufc":
            arrays[file := f"{stem}.{fields['name']}.npy"] = value
            constants.append({**fields, "file": file})
        elif (constant := plain_or_none({**fields, "value": value})) is not None:
            constants.append(constant)
        else:
            raise CompileError(
                f"a graph file cannot hold a constant of type {type(value).__name__}. "
                "Use a NumPy array or a plain value."
            )

    sections = {
        "actors": [
            {"name": renamed[name], **_declare_actor(actor, folder)}
            for actor, name in graph.actors.items()
        ]
        + graph.new_actors,
        "inputs": list(map(_without_empty, graph.inputs)),
        "constants": constants,
        "tasks": [
            _without_empty({**task, "actor": renamed.get(task["actor"])}) for task in graph.tasks
        ],
        "groups": [
            {**group, "actors": [renamed[name] for name in group["actors"]]}
            for group in graph.groups.values()
        ],
        "meshes": [
            _without_empty({**mesh, "actors": [renamed.get(name, name) for name in mesh["actors"]]})
            for mesh in graph.meshes.values()
        ],
        "outputs": graph.outputs,
        "repeat": _without_empty(graph.repeat or {}),
        "options": {} if max_inflight is None else {"max_inflight": max_inflight},
    }
    for file, array in arrays.items():
        np.save(os.path.join(folder, file), array)
    # JSON is YAML too, so the file may have either ending.
    with open(path, "w", encoding="utf-8") as out:
        json.dump(
            {key: each for key, each in sections.items() if each}, out, indent=2, ensure_ascii=False
        )
        out.write("\n")
