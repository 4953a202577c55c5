"""What `ray.dag` has."""

from __future__ import annotations

from typing import Any

from daglane import CompiledGraph as CompiledDAG
from daglane import _graphs
from daglane.dag import DAGNode, InputNode, MultiOutputNode

__all__ = ["CompiledDAG", "DAGContext", "DAGNode", "InputNode", "MultiOutputNode"]

# Each field, the function whose default it sets, and the name of that argument.
_FIELDS = {
    "submit_timeout": ("compile", "submit_timeout"),
    "buffer_size_bytes": ("compile", "slot_bytes"),
    "max_inflight_executions": ("compile", "max_inflight"),
    "teardown_timeout": ("teardown", "timeout"),
}

_INSTEAD = {
    "get_timeout": "get() waits without limit unless it is given timeout=.",
    "max_buffered_results": "Use compile(max_unfetched_bytes=...).",
    "overlap_gpu_communication": "Transfers always overlap computation.",
}


def _setting(field: str) -> tuple[dict[str, Any], str]:
    """The defaults that hold a field, and its key there."""
    if field not in _FIELDS:
        instead = _INSTEAD.get(field, f"It has {', '.join(_FIELDS)}.")
        raise AttributeError(f"Daglane's DAGContext does not have {field}. {instead}")
    function, argument = _FIELDS[field]
    return _graphs.defaults if function == "compile" else _graphs.teardown_defaults, argument


class DAGContext:
    """Defaults for later calls of `compile` and `teardown`. A field is None until it is set."""

    @staticmethod
    def get_current() -> DAGContext:
        return DAGContext()

    def __getattr__(self, field: str) -> Any:
        defaults, key = _setting(field)
        return defaults.get(key)

    def __setattr__(self, field: str, value: Any) -> None:
        whole = value is not None and field == "buffer_size_bytes"
        defaults, key = _setting(field)
        defaults[key] = int(value) if whole else value
