"""Daglane under Ray's spellings: `import daglane.compat.ray as ray`.

Whatever Ray has and Daglane does not raises, and names what to use instead.
"""

from __future__ import annotations

import os
from typing import NoReturn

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
from daglane.compat.ray import dag, exceptions

__all__ = [
    "ObjectRef",
    "ReduceOp",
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
    "wait",
]

_INSTEAD = {
    "put": "There is no object store: pass the value itself, or bind it as a constant.",
    "cancel": "Drop the ref to discard a result, or call kill() to stop the work.",
    "available_resources": "Use cluster_resources() or nodes().",
    "get_gpu_ids": "Use get_runtime_context().gpus.",
    "util": "For placement, use options(node=..., num_gpus=...).",
    "experimental": "Use with_tensor_transport() for type hints, Ref for CompiledDAGRef, "
    "and daglane.collective for collectives.",
}


def cluster_resources() -> dict[str, float]:
    """How many CPUs and GPUs there are."""
    gpus = sum(len(node["gpus"]) for node in nodes())
    return {"CPU": float(len(os.sched_getaffinity(0))), **({"GPU": float(gpus)} if gpus else {})}


def __getattr__(name: str) -> NoReturn:
    instead = _INSTEAD.get(
        name, "It has only actors and compiled graphs; go on using Ray for the rest."
    )
    raise AttributeError(f"Daglane does not have ray.{name}. {instead}")
