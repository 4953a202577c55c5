"""Gives an actor the `logging` levels that its client had when it made the actor."""

from __future__ import annotations

import json
import logging
import os

_VARIABLE = "DAGLANE_PYTHON_LOGGING"


def _is_shown() -> bool:
    """Whether this process shows records below WARNING, which takes a handler."""
    return logging.root.hasHandlers() or getattr(logging.lastResort, "level", None) == 0


def as_variables() -> dict[str, str]:
    """In a client: what to add to the environment of an actor."""
    levels = {
        name: logger.level
        for name, logger in list(logging.root.manager.loggerDict.items())
        # A library that has a class of its own for a logger must be the one to make that logger.
        if type(logger) is logging.Logger and logger.level != logging.NOTSET
    }
    if logging.root.level != logging.WARNING:
        levels[""] = logging.root.level
    return {_VARIABLE: json.dumps({"levels": levels, "is_shown": _is_shown()})} if levels else {}


def apply() -> None:
    """In an actor, before its own code, which may then set up logging as it would anywhere."""
    if _VARIABLE not in os.environ:
        return
    settings = json.loads(os.environ.pop(_VARIABLE))
    for name, level in settings["levels"].items():
        logging.getLogger(name).setLevel(level)
    # A handler on the root would make the actor's own call of basicConfig do nothing.
    if settings["is_shown"] and logging.lastResort is not None:
        logging.lastResort.setLevel(logging.NOTSET)
        logging.lastResort.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
