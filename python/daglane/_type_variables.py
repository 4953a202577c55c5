"""Type variables that have defaults, so that an annotation may leave their arguments out.

`typing` has defaults only from Python 3.13, and only a type checker needs them.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import ParamSpec, TypeVar

    # The class of an actor, and the parameters of its constructor.
    Instance = TypeVar("Instance", covariant=True, default=Any)
    Parameters = ParamSpec("Parameters", default=...)
else:
    from typing import ParamSpec, TypeVar

    Instance = TypeVar("Instance", covariant=True)
    Parameters = ParamSpec("Parameters")
