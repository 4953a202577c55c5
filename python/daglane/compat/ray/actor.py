"""What `ray.actor` has."""

from daglane import ActorClass, ActorHandle, exit_actor, method

__all__ = ["ActorClass", "ActorHandle", "exit_actor", "method"]
