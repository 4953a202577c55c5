"""What `ray.util` has."""

from typing import NoReturn

from daglane.compat.ray.util.actor_pool import ActorPool

__all__ = ["ActorPool"]

_PLACEMENT = "For placement, use options(node=..., label_selector=..., num_gpus=...)."
_INSTEAD = {
    "placement_group": _PLACEMENT,
    "scheduling_strategies": _PLACEMENT,
    "collective": "Use daglane.collective, or torch.distributed with daglane.torch.",
    "pdb": "Call breakpoint(), and attach with `daglane debug`.",
    "queue": "Keep the items in an actor, or send them through a graph.",
}


def __getattr__(name: str) -> NoReturn:
    instead = _INSTEAD.get(name, "It has only ActorPool; go on using Ray for the rest.")
    raise AttributeError(f"Daglane does not have ray.util.{name}. {instead}")
