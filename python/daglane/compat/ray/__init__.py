"""Daglane under Ray's spellings: `import daglane.compat.ray as ray`.

Whatever Ray has and Daglane does not raises, and names what to use instead.
"""

from __future__ import annotations

import os
from typing import NoReturn

import daglane
from daglane import Ref as ObjectRef
from daglane import (
    get,
    get_actor,
    get_runtime_context,
    init,
    is_initialized,
    kill,
    method,
    nodes,
    remote,
    shutdown,
    wait,
)
from daglane._communicator import ReduceOp
from daglane._waiting import AnyRef
from daglane.compat.ray import actor, dag, exceptions, util

__all__ = [
    "ObjectRef",
    "ReduceOp",
    "actor",
    "cancel",
    "cluster_resources",
    "dag",
    "exceptions",
    "get",
    "get_actor",
    "get_runtime_context",
    "init",
    "is_initialized",
    "kill",
    "method",
    "nodes",
    "remote",
    "shutdown",
    "util",
    "wait",
]

_INSTEAD = {
    "put": "There is no object store: pass the value itself, or bind it as a constant.",
    "available_resources": "Use cluster_resources() or nodes().",
    "get_gpu_ids": "Use get_runtime_context().gpus.",
    "timeline": "Use graph.trace(path).",
    "experimental": "Use with_tensor_transport() for type hints, Ref for CompiledDAGRef, "
    "and daglane.collective for collectives.",
}


def cancel(
    ray_waitable: AnyRef | daglane.Stream, *, force: bool = False, recursive: bool = True
) -> None:
    """As daglane.cancel. Only work that has not started is skipped, so it has made no calls."""
    if force:
        raise ValueError("a method that is running cannot be stopped. Use kill(actor) instead.")
    daglane.cancel(ray_waitable)


def cluster_resources() -> dict[str, float]:
    """How many CPUs and GPUs there are."""
    gpus = sum(len(node["gpus"]) for node in nodes())
    return {"CPU": float(len(os.sched_getaffinity(0))), **({"GPU": float(gpus)} if gpus else {})}


def __getattr__(name: str) -> NoReturn:
    instead = _INSTEAD.get(
        name, "It has only actors and compiled graphs; go on using Ray for the rest."
    )
    raise AttributeError(f"Daglane does not have ray.{name}. {instead}")
