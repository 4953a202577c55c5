"""Sends each kind of Python value through a graph, a published graph and an ordinary call."""

import collections
import fractions

import numpy as np
import pytest

import daglane
from daglane.dag import InputNode, MultiOutputNode
from release_0_1.actors import Sample, Worker

DTYPES = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

MATRIX = np.arange(12.0).reshape(3, 4)

VALUES = [
    *(None, True, -(2**63), 2**63 - 1, 0.25, float("inf"), "", "grün", b"\0\xff"),
    *([], (), {}, [1, (2.0, "three")], {"z": 1, "a": {"nested": [None]}}, "x" * 300_000),
    *(np.ones(3, dtype) for dtype in DTYPES),
    *(MATRIX.T, MATRIX[::2, ::-1], np.empty((0, 3)), np.array(1.5), np.float32(2), {"m": [MATRIX]}),
    np.arange(1 << 20),
    *(2**70, 1 + 2j, {1: "key"}, {1, 2}, bytearray(b"a"), fractions.Fraction(1, 3)),
    *(collections.OrderedDict(a=1), np.array(["text"]), Sample("label", MATRIX)),
]


def assert_same(got, sent):
    assert type(got) is type(sent)
    if isinstance(sent, np.ndarray):
        np.testing.assert_array_equal(got, sent, strict=True)
    elif isinstance(sent, Sample):
        assert_same(vars(got), vars(sent))
    elif isinstance(sent, dict):
        assert_same(list(got.items()), list(sent.items()))
    elif isinstance(sent, list | tuple):
        for got_item, sent_item in zip(got, sent, strict=True):
            assert_same(got_item, sent_item)
    else:
        assert got == sent


@pytest.mark.parametrize("way", ["graph", "published", "call"])
def test_every_value_arrives_as_the_type_that_was_sent(way):
    actor = Worker.options(name="echo", lifetime="detached").remote()
    send = actor.echo.remote
    if way != "call":
        options = {"name": "g", "lifetime": "detached"} if way == "published" else {}
        send = actor.echo.bind(InputNode()).compile(**options).execute
    for value in VALUES:
        assert_same(send(value).get(), value)


def test_a_part_that_appears_twice_arrives_as_two():
    part = [1]
    first, second = daglane.ops.identity.bind(InputNode()).execute([part, part]).get()
    assert first == second == part
    assert first is not second


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_sole_reader_may_write_and_no_other_reader_sees_a_change(size):
    a, b, x = Worker.remote(), Worker.remote(), np.zeros(size)
    assert a.increment_in_place.bind(InputNode()).execute(x).get().min() == 1

    shared = InputNode()
    readers = [a.increment_if_writable.bind(shared), b.increment_if_writable.bind(shared)]
    graph = MultiOutputNode([*readers, a.increment_if_writable.bind(x)]).compile()
    for _ in range(2):
        assert [each.max() for each in daglane.get(graph.execute(x))] == [1, 1, 1]
    assert x.max() == 0


def test_borrowed_outputs_stay_valid_while_they_are_kept():
    actor, x = Worker.remote(), InputNode()
    outputs = [actor.borrow.bind((100, 100), np.float32, x), *actor.borrow_second.bind(x)]
    with MultiOutputNode(outputs).compile() as graph:
        kept = [daglane.get(graph.execute(value)) for value in range(30)]
    for value, results in enumerate(kept):
        expected = [np.full((100, 100), value, np.float32), "first", np.full(1000, value, np.int32)]
        assert_same(results, expected)
    assert actor.borrow.remote(2, "int8", 7).get().tolist() == [7, 7]
