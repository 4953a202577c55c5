"""Checks JSON in a way that lets a later release add keys."""

import json
import numbers
from pathlib import Path

NUMBER = numbers.Real


def assert_includes(actual, expected, where="the output"):
    """Fails unless `actual` has all that `expected` has.

    An object may have more keys than expected, but a list must have the same length. A class, or a
    tuple of classes, stands for any instance of it.
    """
    if isinstance(expected, dict):
        assert isinstance(actual, dict), f"{where} is {actual!r}, not an object"
        for key, each in expected.items():
            assert key in actual, f"{where} has no {key!r}: {actual!r}"
            assert_includes(actual[key], each, f"{where}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list), f"{where} is {actual!r}, not a list"
        assert len(actual) == len(expected), f"{where} is {actual!r}, not {len(expected)} items"
        for index, (item, each) in enumerate(zip(actual, expected, strict=True)):
            assert_includes(item, each, f"{where}[{index}]")
    elif isinstance(expected, type | tuple):
        assert isinstance(actual, expected), f"{where} is {actual!r}, not a {expected}"
    else:
        assert actual == expected, f"{where} is {actual!r}, not {expected!r}"


def by_name(items, key="name"):
    return {item[key]: item for item in items}


def trace_mentions(path, task):
    """Says whether a timeline, in Perfetto's JSON format, has an event for a task."""
    trace = json.loads(Path(path).read_text())
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    return any(task in event.get("name", "") for event in events if event["ph"] != "M")
