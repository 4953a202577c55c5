"""What a method's own definition says of it."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from daglane.exceptions import InvalidArgumentError

F = TypeVar("F", bound=Callable[..., Any])

# The attribute in which @method leaves its settings.
_SETTINGS = "_daglane_settings"


@dataclasses.dataclass(frozen=True)
class MethodTraits:
    num_returns: int = 1
    # 0 if it takes no batches.
    batch: int = 0
    max_wait: float = 0.0
    latest: bool = False
    generator: bool = False
    is_async: bool = False

    def task_fields(self) -> dict[str, Any]:
        """Those that are set, as a task in a graph file spells them."""
        fields = {
            "batch": self.batch,
            "max_wait_seconds": self.max_wait,
            "latest": self.latest,
            "generator": self.generator,
        }
        return {name: value for name, value in fields.items() if value}

    def changed(
        self,
        num_returns: int | None,
        batch: int | None,
        max_wait: float | None,
        latest: bool | None,
    ) -> MethodTraits:
        """The same with the settings that are not None, which it checks."""
        for name, count in (("num_returns", num_returns), ("batch", batch)):
            if count is not None and not (isinstance(count, int) and 1 <= count < 2**31):
                raise InvalidArgumentError(f"{name} must be an integer, 1 or more, not {count!r}.")
        if max_wait is not None and not (
            isinstance(max_wait, int | float) and 0 <= max_wait <= 3600
        ):
            raise InvalidArgumentError(
                f"max_wait must be from 0 to 3600 seconds, not {max_wait!r}."
            )
        traits = dataclasses.replace(
            self,
            num_returns=num_returns or self.num_returns,
            batch=batch or self.batch,
            max_wait=self.max_wait if max_wait is None else float(max_wait),
            latest=self.latest or bool(latest),
        )
        if self.latest and latest is False:
            raise InvalidArgumentError(
                "a method that is declared `latest` is so wherever it is used."
            )
        if traits.max_wait and not traits.batch:
            raise InvalidArgumentError("max_wait is the wait for a batch, so it needs `batch`.")
        if sum(map(bool, (traits.batch, traits.latest, traits.generator))) > 1:
            raise InvalidArgumentError(
                "a method can take batches, take only the latest, or be a generator, but only one."
            )
        return traits


def traits_of(function: object) -> MethodTraits:
    is_async_generator = inspect.isasyncgenfunction(function)
    declared = getattr(function, _SETTINGS, None)
    return dataclasses.replace(
        declared if isinstance(declared, MethodTraits) else MethodTraits(),
        generator=is_async_generator or inspect.isgeneratorfunction(function),
        is_async=is_async_generator or inspect.iscoroutinefunction(function),
    )


def declared_traits(cls: object) -> dict[str, MethodTraits]:
    """By name, those of the methods that are not plain. Python's own protocols do not count."""
    found = {
        name: traits_of(member)
        for name, member in inspect.getmembers(cls, inspect.isroutine)
        if name == "__call__" or not name.startswith("__")
    }
    return {name: traits for name, traits in found.items() if traits != MethodTraits()}


def method(
    *,
    num_returns: int | None = None,
    batch: int | None = None,
    max_wait: float | None = None,
    latest: bool | None = None,
) -> Callable[[F], F]:
    """Decorates a method with settings that hold wherever it is used.

    Args:
        num_returns: Its tuple of results is taken as that many values.
        batch: One call serves up to this many executions or ordinary calls. It gets a list for each
            argument that is not a graph's constant, and returns a list or a tensor of that length.
            An item that is an exception fails its own execution alone.
        max_wait: How many seconds an execution waits for its batch to fill. By default, none.
        latest: Of each client's executions that are waiting, only the newest runs. The results of
            the others are SKIPPED.
    """

    def decorate(function: F) -> F:
        vars(function)[_SETTINGS] = traits_of(function).changed(
            num_returns, batch, max_wait, latest
        )
        return function

    return decorate
