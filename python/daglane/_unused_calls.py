"""Notices a method call that was bound, but that leads to no output of its graph.

Such a call never runs. Its node may have been dropped by then, so its input keeps a note of it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextvars import ContextVar

from daglane._definition import Input, InputPart, Result, Task

# The inputs whose `with` blocks are open, innermost last.
open_inputs: ContextVar[tuple[Input, ...]] = ContextVar("open_inputs", default=())


def _input_of(operand: object) -> Input | None:
    match operand:
        case Input():
            return operand
        case InputPart():
            return operand.whole
        case Result():
            return operand.task.input
    return None


def note_bound(task: Task) -> None:
    read = map(_input_of, (*task.args, *task.kwargs.values()))
    task.input = next(filter(None, (*read, *reversed(open_inputs.get()))), None)
    if task.input is not None and task.actor is not None and "method" in task.callee:
        task.input.uncompiled_calls[task.order] = f"{task.callee['method']!r} on {task.actor!r}"


def log_unused(tasks: Iterable[Task]) -> None:
    """Logs, once for each, the calls that share an input with a graph's tasks but are left out."""
    inputs = set()
    for task in tasks:
        if task.input is not None:
            task.input.uncompiled_calls.pop(task.order, None)
            inputs.add(task.input)
    for each in inputs:
        for call in each.uncompiled_calls.values():
            print(
                f"daglane: the call of {call} leads to no output of this graph, so the graph does "
                "not run it. To have it run, add its node to a MultiOutputNode.",
                file=sys.stderr,
            )
        each.uncompiled_calls.clear()
