"""The C++ extension. Only Ref, get and SKIPPED are public."""

import enum
from collections.abc import Callable, Generator, Sequence
from typing import Any, Generic, NoReturn, TypeAlias, final, overload

from typing_extensions import TypeVar

from daglane._requests import Request
from daglane._waiting import Part

_T = TypeVar("_T", covariant=True, default=Any)

VERSION: str
ASYNC_CONCURRENCY: int

@final
class Skipped:
    """The result of a task that did not run."""

SKIPPED: Skipped
# What a generator method gives once it has no more items.
EXHAUSTED: Skipped

@final
class PendingResult:
    def set(self, returned: object, /) -> None: ...
    def fail(self, error: BaseException, /) -> None: ...

def current_requests() -> list[Request]:
    """Empty unless the worker is calling a method on this thread."""

def is_in_batch() -> bool: ...

@final
class TensorBuffer: ...

@final
class Packed:
    """A snapshot of a value, converted on its own."""

    def __init__(self, value: object) -> None: ...
    @staticmethod
    def definition(pickle: bytes, key: bytes) -> Packed: ...
    def unpack(self) -> Any: ...

@final
class NameBindings:
    def __init__(self) -> None: ...
    def add_attribute(self, owner: object, name: str, /) -> None: ...
    def add_item(self, mapping: object, key: str, /) -> None: ...
    def add_size(self, mapping: object, /) -> None: ...
    def are_unchanged(self) -> bool: ...

@final
class Watch:
    """Readable once something has arrived for a graph or an actor, until it is acknowledged."""

    def fileno(self) -> int: ...
    def acknowledge(self) -> None: ...

@final
class Ref(Generic[_T]):
    """One output of an execution, or the result of a call."""

    def get(self, timeout: float | None = None) -> _T:
        """Waits for the value and returns it, or raises the error in its place."""
    def ready(self) -> bool:
        """Whether get() would return without waiting."""
    def cancel(self) -> None:
        """Has the execution's tasks that have not started skipped. It does not wait."""
    def __await__(self) -> Generator[Any, None, _T]: ...
    def _succeeds(self, timeout: float | None) -> bool | None: ...
    def _refuse_self_wait(self) -> None: ...
    def _raise_timeout(self, timeout: float | None) -> None: ...
    @property
    def _number(self) -> int | None: ...
    @property
    def _source(self) -> FeederOwner: ...

class FeederOwner:
    def submit(
        self, inputs: tuple[object, ...], timeout: float | None, deadline: float | None = None
    ) -> Any:
        """A Ref, or a list for several outputs; None if there is no room in time."""
    def watch(self) -> Watch: ...
    @property
    def inputs(self) -> list[str]: ...
    @property
    def outputs(self) -> list[str]: ...

class Steps:
    def __init__(
        self,
        source: FeederOwner,
        inputs: tuple[object, ...],
        deadline: float | None,
        positions: list[int] | None,
    ) -> None: ...
    def __next__(self) -> Any: ...
    def close(self) -> None:
        """Ends the request, and releases its state. It does not wait."""
    def _seconds_until_due(self) -> float | None: ...
    def _next_ref(self) -> Any: ...
    def _wait(self, timeout: float | None) -> bool: ...
    @property
    def _source(self) -> FeederOwner: ...

class Executor:
    def __init__(
        self, fed: FeederOwner, plain_count: int | None, deadline: float | None
    ) -> None: ...
    def execute(self, /, *args: Any, **kwargs: Any) -> Any:
        """Starts an execution, and returns a ref, or a list of them for several outputs."""

@overload
def get(refs: Ref[_T], timeout: float | None = None) -> _T: ...
@overload
def get(refs: Sequence[Ref[_T]], timeout: float | None = None) -> list[_T]: ...
@overload
def get(refs: Part | Sequence[Part], timeout: float | None = None) -> Any:
    """The value of a ref, or a list of the values of several. It raises at the first failure."""

@final
class Graph(FeederOwner):
    @property
    def name(self) -> str: ...
    @property
    def warnings(self) -> list[str]: ...
    @property
    def plan(self) -> str:
        """As JSON."""
    def keep(self, actors: object, /) -> None:
        """Keeps them alive for as long as this is."""
    @property
    def instance(self) -> int: ...
    def render(self, format: str, channel_details: bool, /) -> str: ...
    def describe(self) -> str: ...
    def teardown(self, kill_actors: bool, /) -> None: ...

@final
class ReplicaChooser:
    def __init__(self, replicas: list[Actor], /) -> None: ...
    def choose(self) -> int: ...

@final
class Actor(FeederOwner):
    """Its inputs are a method's name, a list of keywords, and the arguments, keywords' last."""

    @property
    def has_failed(self) -> bool:
        """Whether it had ended for good when this was made."""
    @property
    def num_replicas(self) -> int: ...
    @property
    def generators(self) -> list[str]:
        """The names of those among its methods."""
    def other_replicas(self) -> list[Actor]: ...
    @property
    def name(self) -> str: ...
    @property
    def instance(self) -> int: ...
    def cancel_call(self, number: int, /) -> None: ...
    def restart(self) -> None: ...
    def kill(self) -> None: ...

@final
class Trace:
    def __init__(self, graph: Graph, path: str, /) -> None: ...
    def stop(self) -> int:
        """Returns how many steps are missing."""

@final
class Session:
    def __init__(self, address: str, token_file: str, tls_ca: str, /) -> None: ...
    @property
    def address(self) -> str: ...
    def compile(
        self, file: str | None, fragment: dict[str, Any], publish: bool, replace: bool = False
    ) -> Graph: ...
    def find_graph(self, name: str, /) -> Graph: ...
    def create_actor(self, definition: dict[str, Any], detached: bool, /) -> Actor: ...
    def find_actor(self, name: str, /) -> Actor: ...
    def nodes(self) -> list[tuple[str, str, list[str], str, dict[str, str]]]:
        """Each node's name, host, GPUs, address and labels."""
    def next_log(self) -> str | None:
        """Waits for lines that the session's actors printed. None once it has closed."""
    def close(self) -> None: ...

def run_worker(
    make_host: Callable[[str, bytes | None, str, str, list[str]], object],
    python_paths: list[str],
    register_stack_handler: Callable[[int, int], None],
    /,
) -> None: ...
def request_exit() -> None: ...
def show_breakpoint(text: str, debugger_socket: str, /) -> None: ...
def end_worker() -> NoReturn: ...
def borrow_output(
    shape: Sequence[int], dtype: str, result: int, for_torch: bool, on_gpu: bool, /
) -> Any: ...
def current_execution() -> int: ...
def find_program(name: str, /) -> str: ...
def run_collective(op: str, attrs: object, out: object, x: object, /) -> None: ...
def place_in_group() -> tuple[int, int]: ...

class GroupError(RuntimeError): ...

DTYPE_CODES: dict[str, int]
COLLECTIVE_CODES: dict[str, int]
REDUCTION_CODES: dict[str, int]
# A tensor's address, the code of its dtype, and its shape.
_Buffer: TypeAlias = tuple[int, int, tuple[int, ...]]

def check_reduction(reduction: int, dtype: int, /) -> None: ...

class Exchange(enum.Enum):
    BARRIER = 2
    GATHER = 3
    SCATTER = 4
    ALL_GATHER = 5
    ALL_TO_ALL = 6

@final
class Turn: ...

@final
class Transfer:
    def wait(self, seconds: float | None, /) -> int | None:
        """The rank at the other end, or None if the time runs out first."""

@final
class GroupRank:
    def __init__(self, id: str, node: str, rank: int, size: int, timeout: float, /) -> None: ...
    def await_open(self, seconds: float, /) -> bool: ...
    def set_timeout(self, seconds: float, /) -> None: ...
    def begin(self) -> Turn: ...
    def run(
        self,
        turn: Turn | None,
        name: str,
        collective: int,
        reduction: int,
        root: int | None,
        x: _Buffer,
        out: _Buffer,
        /,
    ) -> None: ...
    def exchange(
        self,
        turn: Turn | None,
        name: str,
        kind: Exchange,
        root: int,
        sends: list[_Buffer | None],
        receives: list[_Buffer | None],
        timeout: float | None,
        /,
    ) -> None: ...
    def start_transfer(
        self, is_send: bool, peer: int | None, tag: int, buffer: _Buffer, /
    ) -> Transfer: ...
    def check(self) -> None: ...
    def leave(self) -> None: ...
    def abort(self, cause: str, /) -> None: ...

class Role(enum.Enum):
    COMPUTES = 0
    STANDS_ALONE = 1
    COMPUTES_NOTHING = 2
    PROJECTION = 3

def partition(
    vertices: Sequence[tuple[int, Sequence[int], Role]], drop_trivial: bool = False
) -> list[list[int]]:
    """Takes each vertex's backend (or -1), inputs and role, and gives each partition's vertices.

    Unless some are dropped, the partitions are in an order in which they can run.
    """
