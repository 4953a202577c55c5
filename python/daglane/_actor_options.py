"""An actor's options, as Python spells them and as the daemon takes them."""

from __future__ import annotations

import difflib
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict

from daglane import _log_levels
from daglane.exceptions import InvalidArgumentError


class RuntimeEnv(TypedDict, total=False):
    py_executable: str
    working_dir: str | os.PathLike[str]
    env_vars: Mapping[str, str]


class ActorOptions(TypedDict, total=False):
    """Described at daglane.remote."""

    name: str | None
    lifetime: str | None
    node: str | None
    num_gpus: float | None
    gpu_ids: Sequence[int] | None
    num_cpus: float | None
    cpu_ids: Sequence[int] | None
    runtime_env: RuntimeEnv | None
    max_restarts: int | None
    max_concurrency: int | None
    replicas: int | None
    label_selector: Mapping[str, str] | None
    spin_seconds: float | None
    get_if_exists: bool | None


_USE_LABELS = "Give nodes labels with `daglaned --label`, and choose them with label_selector."
# What to do without each of Ray's options that Daglane lacks.
_INSTEAD = {
    "resources": _USE_LABELS,
    "accelerator_type": _USE_LABELS,
    "fallback_strategy": "Let label_selector take several values, as in 'in(a,b)'.",
    "scheduling_strategy": "Use node or label_selector.",
    "placement_group": "Use node or label_selector. A graph file places its actors together.",
    "memory": "No memory is reserved. Use node or label_selector to pick a node that has enough.",
    "namespace": "A cluster has one set of names, so put a prefix in the name.",
    "max_task_retries": "No call runs twice. Catch ActorDiedError, and call again.",
    "max_pending_calls": "Calls wait in their caller, so limit them there with daglane.wait.",
    "concurrency_groups": "Use max_concurrency, or give those methods an actor of their own.",
    "pip": "Install the packages on each node, and name their interpreter in py_executable.",
    "conda": "Make the environment on each node, and name its interpreter in py_executable.",
    "py_modules": "Folders on sys.path from which you have imported are sent already.",
}


def refuse_unknown(what: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
            hint = f"Did you mean {near[0]!r}?" if near else f"The choices are {', '.join(known)}."
            raise TypeError(f"there is no {what} {name!r}. {_INSTEAD.get(name, hint)}")


def check(options: ActorOptions) -> None:
    refuse_unknown("actor option", options, ActorOptions.__annotations__)
    refuse_unknown(
        "runtime_env field", options.get("runtime_env") or {}, RuntimeEnv.__annotations__
    )
    if not (options.get("num_cpus") or 0) >= 0:
        raise InvalidArgumentError("num_cpus cannot be negative.")


def declared_fields(options: ActorOptions) -> dict[str, Any]:
    """The fields of an ActorDef that the options ask for."""
    given = options.get("runtime_env") or {}
    env_vars = dict(given.get("env_vars", {}))
    if (num_cpus := options.get("num_cpus")) is not None:
        for library in ("OMP", "MKL", "OPENBLAS"):
            env_vars.setdefault(f"{library}_NUM_THREADS", str(max(int(num_cpus), 1)))
    environment = {
        "py_executable": given.get("py_executable"),
        "working_dir": given.get("working_dir"),
    }
    paths = {name: os.fspath(path) for name, path in environment.items() if path is not None}
    num_gpus = options.get("num_gpus")
    return {
        "node": options.get("node"),
        "num_gpus": None if num_gpus is None else float(num_gpus),
        "gpu_ids": list(map(int, options.get("gpu_ids") or ())),
        "cpu_ids": list(map(int, options.get("cpu_ids") or ())),
        "max_restarts": options.get("max_restarts"),
        "max_concurrency": options.get("max_concurrency"),
        "replicas": options.get("replicas"),
        "label_selector": dict(options.get("label_selector") or {}),
        "spin_seconds": options.get("spin_seconds"),
        "runtime_env": {**paths, "env_vars": env_vars},
    }


def inherit_python(fields: dict[str, Any]) -> None:
    """Defaults an actor's interpreter, folder, import path and log levels to this process's."""
    environment = fields["runtime_env"]
    environment.setdefault("py_executable", sys.executable)
    sources = [] if "working_dir" in environment else [os.getcwd()]
    environment.setdefault("working_dir", os.getcwd())
    env_vars = environment["env_vars"] = {**_log_levels.as_variables(), **environment["env_vars"]}
    # As in Ray. Several actors that each spread over every core would only slow one another.
    env_vars.setdefault("OMP_NUM_THREADS", os.environ.get("OMP_NUM_THREADS", "1"))
    # What belongs to this interpreter would be wrong for another, and this one finds it anyway.
    own = tuple(os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
    folders = [os.path.abspath(entry) for entry in sys.path if not entry.startswith(own)]
    env_vars["PYTHONPATH"] = os.pathsep.join(filter(None, [env_vars.get("PYTHONPATH"), *folders]))
    environment["sources"] = sources + list(filter(_is_project, dict.fromkeys(folders)))


def _is_project(folder: str) -> bool:
    """Whether this process has imported code from there that another node is unlikely to have."""
    if os.path.basename(folder) in ("site-packages", "dist-packages"):
        return False
    try:
        names = {name.removesuffix(".py") for name in os.listdir(folder)} - {"daglane"}
    except OSError:
        return False
    main = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    return os.path.dirname(os.path.abspath(main)) == folder or not names.isdisjoint(sys.modules)
