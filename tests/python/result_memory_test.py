"""NumPy allocates a method's result in the channel that carries it."""

import random

import numpy as np

import daglane
from daglane.dag import InputNode, MultiOutputNode
from tests.support.actors import graph_of, in_channel

SIZE = 100_000


def test_a_fresh_array_is_made_in_the_channel_once_its_size_is_known():
    def compute(number):
        scratch = np.full(SIZE, number)
        result = scratch + 1
        result[0], result[1] = in_channel(scratch), in_channel(result)
        return result

    graph = graph_of(compute)
    results = [graph.execute(number).get()[:3].tolist() for number in range(10)]
    assert results[:1] + results[2:] == [
        [0, number > 0, number + 1] for number in (0, *range(2, 10))
    ]


def test_zeros_are_zero_in_a_slot_that_was_used_before():
    def one_hot(index):
        result = np.zeros(SIZE)
        result[index] = 1 + in_channel(result)
        return result

    graph = graph_of(one_hot)
    assert [graph.execute(index).get().sum() for index in range(20)][2:] == [2] * 18


@daglane.remote
class Maker:
    def __init__(self):
        self.kept = []

    def make(self, manner, number):
        """Every manner gives an array that is full of the number."""
        for array, earlier in self.kept:
            assert (array == earlier).all()
            array[:] = -1
        self.kept.clear()
        result = np.full(SIZE, number)
        if manner == "keeps it":
            self.kept.append((result, number))
        elif manner == "keeps a view":
            self.kept.append((result[::2], number))
        elif manner == "keeps its memory":
            self.kept.append((np.asarray(memoryview(result)), number))
        elif manner == "keeps it and returns another":
            self.kept.append((result, number))
            return result.copy()
        elif manner == "resizes":
            result.resize(2 * SIZE, refcheck=False)
            result[SIZE:] = number
        elif manner == "raises":
            raise KeyError(number)
        return {
            "reshapes": lambda: result.reshape(100, -1),
            "transposes": lambda: result.reshape(100, -1).T,
            "slices": lambda: result[10:],
            "reinterprets": lambda: result.view(np.uint64),
            "copies": result.copy,
            "nests": lambda: [result, result],
        }.get(manner, lambda: result)()


MANNERS = [
    *("keeps it", "keeps a view", "keeps its memory", "keeps it and returns another", "resizes"),
    *("raises", "reshapes", "transposes", "slices", "reinterprets", "copies", "nests"),
]


def test_no_wrong_guess_gives_a_wrong_result():
    source, maker, kept = random.Random(0), Maker.remote(), []
    for manner in MANNERS * 2:
        with InputNode() as x, maker.make.bind(x[0], x[1]).compile() as graph:
            for each in [*["plain"] * 3, manner, "plain", *source.sample(MANNERS, 3)]:
                number = source.randrange(1000)
                try:
                    result = graph.execute(each, number).get()
                except KeyError:
                    assert each == "raises"
                    continue
                expected = Maker.__wrapped__().make(each, number)
                # Results that are dropped leave their slots free to be lent again.
                kept = [*kept[-1:], (result, expected)]
                for result, expected in kept:
                    np.testing.assert_array_equal(result, expected, strict=True)


def test_each_of_several_results_is_made_in_its_own_channel():
    @daglane.remote
    class Splitter:
        @daglane.method(num_returns=2)
        def split(self, number):
            first, second = np.full(SIZE, number), np.full(SIZE, -number)
            first[0], second[0] = in_channel(first), in_channel(second)
            return second, first

    graph = MultiOutputNode(list(Splitter.remote().split.bind(InputNode()))).compile()
    results = [[each[:2].tolist() for each in daglane.get(graph.execute(i))] for i in range(6)]
    assert results[2:] == [[[1, -i], [1, i]] for i in range(2, 6)]


def test_the_reader_of_such_a_result_may_change_it():
    def bump(array):
        array += 1
        return int(array.sum())

    graph = graph_of(lambda number: np.full(SIZE, number), bump)
    assert [graph.execute(i).get() for i in range(8)] == [SIZE * (i + 1) for i in range(8)]
