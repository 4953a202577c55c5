"""What crosses between Python processes, and how often it is copied."""

import collections
import dataclasses
import enum
import os
import random
import threading
from pathlib import Path

import numpy as np
import pytest

import daglane
from daglane.dag import InputNode, MultiOutputNode
from tests.support.actors import Probe, graph_of, in_channel

Point = collections.namedtuple("Point", "x y")


class Colour(enum.IntEnum):
    RED = 1


@dataclasses.dataclass
class Batch:
    number: int
    data: object


def show(value):
    """Equal only for equal values of the same types."""
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, repr(value.tolist())
    if isinstance(value, list | tuple):
        return type(value), list(map(show, value))
    if isinstance(value, dict):
        return type(value), [(show(key), show(each)) for key, each in value.items()]
    return (Batch, show(vars(value))) if isinstance(value, Batch) else (type(value), repr(value))


def samples():
    grid = np.arange(6000.0).reshape(60, 100)
    yield from [
        None,
        True,
        -1,
        2**63 - 1,
        2**63,
        -(2**200),
        0.5,
        float("nan"),
        1j,
        "é😀",
        "\ud800",
        b"\0",
        bytearray(b"a"),
    ]
    yield from [
        (),
        (1, [2, (3,)]),
        {"b": 1, "a": ()},
        {1: 2, (3,): None},
        {4},
        Point(1, grid),
        Colour.RED,
        range(3),
    ]
    yield from [
        collections.OrderedDict(a=grid),
        Batch(1, [grid, {"k": grid.T}]),
        Path("/a"),
        "x" * 100_000,
    ]
    yield from [
        np.arange(6).astype(dtype)
        for dtype in [
            "?",
            "i1",
            "i2",
            "i4",
            "i8",
            "q",
            "u1",
            "u2",
            "u4",
            "u8",
            "f2",
            "f4",
            "f8",
            "g",
            "c8",
            "c16",
            ">f4",
            "U3",
            "S2",
            "O",
        ]
    ]
    yield from [
        np.array(2.5),
        np.empty((0, 3)),
        grid.T,
        grid[::-2, 3::7],
        np.broadcast_to(grid[0], (5, 100)),
    ]
    yield from [
        np.float32(1.5),
        np.int64(3),
        np.bool_(True),
        np.datetime64("2020-01-01"),
        np.str_("a"),
        np.bytes_(b"a"),
    ]
    records = np.zeros(100, [("a", "u1"), ("b", "f8")])
    yield from [
        records,
        records["b"],
        np.arange(100).astype("M8[s]"),
        np.ma.masked_less(np.arange(3), 1),
    ]
    deep = []
    for _ in range(200):
        deep = [deep]
    yield deep


def test_every_value_arrives_as_the_type_that_was_sent():
    actor = Probe.remote()
    with InputNode() as x:
        node = actor.echo.bind(actor.echo.bind(x))
    with pytest.warns(UserWarning, match="is not detached"):
        attached, published = node.compile(), node.compile(name="g", lifetime="detached")
    for value in samples():
        for ref in (attached.execute(value), published.execute(value), actor.echo.remote(value)):
            assert show(ref.get()) == show(value)
    for value in samples():
        assert show(actor.echo.bind(value).execute().get()) == show(value)


def test_a_circular_value():
    circle = []
    circle.append(circle)
    result = graph_of("echo").execute(circle).get()
    assert result[0] is result


def test_nested_arrays_are_read_where_they_lie_in_the_channel():
    def inspect(value):
        arrays = [value[0], value[1].data["k"]] if isinstance(value, tuple) else [value]
        return [
            (in_channel(array), array.flags.writeable, array.ctypes.data % 64) for array in arrays
        ]

    graph, array = graph_of(inspect), np.ones(10_000)
    assert graph.execute(array).get() == [(True, True, 0)]
    assert graph.execute((array, Batch(0, {"k": array[::2]}))).get() == [(True, True, 0)] * 2


def test_a_borrowed_output_is_never_copied():
    actor = Probe.remote()

    def reuse(number):
        array = daglane.borrow_output(10_000, "int32")
        threading.current_thread().borrowed = array
        array[:] = number
        return array

    with InputNode() as x:
        result = actor.apply.bind(reuse, x).compile().execute(1).get()
    assert result.sum() == 10_000
    # Writing after the return is forbidden. Here it shows that the memory is the same.
    actor.apply.remote(lambda: threading.current_thread().borrowed.fill(2)).get()
    assert result.sum() == 20_000
    with pytest.raises(RuntimeError, match="only from an actor's method"):
        daglane.borrow_output(1, "int32")


def test_readers_that_share_an_array_cannot_change_it():
    def zero(array):
        array[:] = 0

    with InputNode() as x:
        graph = MultiOutputNode(
            [Probe.remote().apply.bind(zero, x), Probe.remote().apply.bind(np.sum, x)]
        ).compile()
    changed, total = graph.execute(np.ones(1000))
    with pytest.raises(ValueError, match="read-only"):
        changed.get()
    assert total.get() == 1000


def test_execute_and_bind_have_read_their_arguments_when_they_return(tmp_path):
    array = np.ones(100_000)
    with InputNode() as x:
        actor = Probe.remote()
        node = actor.apply.bind(
            lambda _, a, b: a.sum() + b.sum(), actor.gate.bind(x[0]), x[1], array
        )
    array[:] = 2
    ref = node.execute(tmp_path / "gate", array)
    array[:] = 4
    (tmp_path / "gate").touch()
    assert ref.get() == 300_000


def test_kept_arrays_block_nothing_and_outlive_everything():
    graph = graph_of("keep", "keep", max_inflight=1)
    kept = [graph.execute(np.full(50_000, i)).get() for i in range(50)]
    graph.teardown()
    daglane.shutdown()
    assert [set(array) for array in kept] == [{i} for i in range(50)]


def in_child(check):
    """Forks, and returns a function that has the child run `check`, and says whether that held."""
    wait, release = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.read(wait, 1)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)

    def finish():
        os.write(release, b"!")
        os.close(wait), os.close(release)
        return os.waitpid(child, 0)[1] == 0

    return finish


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("size", [1000, 1_000_000])
def test_a_forked_child_has_its_own_copy_of_a_received_array(size):
    graph = graph_of("echo")
    kept = [graph.execute(np.zeros(size)).get()]
    assert in_channel(kept[0])
    child_sees_zeros = in_child(lambda: not kept[0].any())
    assert in_child(lambda: kept.pop().fill(5) is None)()
    # The other child's change and its dropping of the array do not reach the parent.
    for _ in range(20):
        assert graph.execute(np.ones(size)).get().all()
    assert not kept.pop().any()
    for _ in range(20):
        assert graph.execute(np.ones(size)).get().all()
    assert child_sees_zeros()


def test_an_actors_forked_child_keeps_its_argument():
    def stage(array):
        state = vars(threading.current_thread())
        if "child" not in state:
            state["child"] = in_child(lambda: not array.any())
        return state["child"]() if array[0] == 20 else None

    graph = graph_of(stage)
    assert [graph.execute(np.full(100_000, i)).get() for i in range(21)][-1] is True


def shared_mib():
    files = {}
    for fd in Path("/proc/self/fd").iterdir():
        if fd.exists() and "daglane-channel" in os.readlink(fd):
            files[fd.stat().st_ino] = fd.stat().st_blocks / 2048
    return sum(files.values())


def test_growing_payloads_leave_no_old_buffers():
    graph = graph_of("echo")
    for mib in range(1, 33):
        assert len(graph.execute(np.ones(mib << 20, np.uint8)).get()) == mib << 20
    # Two channels, each with a slot or two of at most one and a half times the largest.
    assert 64 <= shared_mib() <= 2 * 2 * 48 + 1
    graph.teardown()
    assert shared_mib() == 0


def test_arrays_stay_with_their_objects_when_many_are_in_flight():
    graph, sizes = graph_of("echo", "echo"), random.Random(0)
    refs = [
        graph.execute(Batch(i, [np.full(sizes.choice([1, 100, 30_000]), i) for _ in range(i % 3)]))
        for i in range(300)
    ]
    for i, ref in reversed(list(enumerate(refs))):
        batch = ref.get()
        assert (batch.number, [set(array) for array in batch.data]) == (i, [{i}] * (i % 3))


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def test_what_cannot_be_pickled_or_unpickled_fails_alone():
    graph = graph_of(
        lambda x: threading.Lock() if x == "lock" else Unloadable() if x == "odd" else x
    )
    with pytest.raises(TypeError, match=r"cannot pickle '_thread\.lock'"):
        graph.execute(threading.Lock())
    refs = [graph.execute(x) for x in ("lock", Unloadable(), "odd", 1)]
    with pytest.raises(daglane.exceptions.TaskError, match="cannot pickle the result"):
        refs[0].get()
    with pytest.raises(daglane.exceptions.TaskError, match="cannot unpickle an argument"):
        refs[1].get()
    with pytest.raises(ValueError, match="not a number"):
        refs[2].get()
    assert refs[3].get() == 1
