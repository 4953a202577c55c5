"""Uses collectives and folds from Python."""

import numpy as np
import pytest

import daglane
from daglane import collective
from daglane.dag import InputNode, MultiOutputNode
from daglane.exceptions import CompileError, TaskError
from release_0_1.actors import Rank, RefusedError, Union, Weighted, Worker

MATRIX = np.array([[1.0, 2], [3, 4]])


def one_value_on_each_of_two_actors():
    x = InputNode()
    return [Worker.remote().echo.bind(x[rank]) for rank in range(2)]


def test_collectives_as_tasks():
    parts = one_value_on_each_of_two_actors()
    a, b = MATRIX, 10 * MATRIX
    cases = [
        (collective.all_reduce.bind(parts, scale=0.5), [(a + b) / 2] * 2),
        (collective.all_reduce.bind(parts, groups=[[0], [1]]), [a, b]),
        (collective.allreduce.bind(parts, reduce="max"), [b, b]),
        (collective.all_gather.bind(parts, dim=-1), [np.hstack([a, b])] * 2),
        (collective.allgather.bind(parts), [np.vstack([a, b])] * 2),
        (collective.reduce_scatter.bind(parts, dim=1, shard_count=2), np.hsplit(a + b, 2)),
        (collective.reducescatter.bind(parts, reduce="mul"), np.vsplit(a * b, 2)),
        (
            collective.all_to_all.bind(parts, split_dim=0, concat_dim=1),
            np.vsplit(np.hstack([a, b]), 2),
        ),
        (collective.broadcast.bind(parts, root=1), [b, b]),
        (collective.collective_permute.bind(parts, pairs=[(0, 1)]), [0 * a, a]),
    ]
    graph = MultiOutputNode([node for nodes, _ in cases for node in nodes]).compile()
    assert [each.tolist() for each in daglane.get(graph.execute(a, b))] == [
        each.tolist() for _, expected in cases for each in expected
    ]


def test_a_collective_fails_on_every_rank_and_then_works_again():
    x = InputNode()
    parts = [Worker.remote().require_positive.bind(x[rank]) for rank in range(2)]
    graph = MultiOutputNode(collective.all_reduce.bind(parts)).compile()
    for ref in graph.execute(1, -1):
        with pytest.raises(RefusedError):
            ref.get()
    for ref in graph.execute(np.ones(1), np.ones((1, 1))):
        with pytest.raises(TaskError):
            ref.get()
    assert daglane.get(graph.execute(1, 2)) == [3, 3]
    wrapped = daglane.get(graph.execute(np.array([200], np.uint8), np.array([100], np.uint8)))
    assert [each.tolist() for each in wrapped] == [[44], [44]]


def test_collectives_inside_methods():
    x = InputNode()
    calls = collective.together([Rank.remote().call_all.bind(x) for _ in range(2)])
    a, b = MATRIX, 2 * MATRIX
    for rank, got in enumerate(daglane.get(MultiOutputNode(calls).execute(a))):
        expected = {
            "place": (rank, 2),
            "sum": a + b,
            "in_place": b / 2,
            "gather": np.hstack([a, b]),
            "scatter": np.hsplit(2 * a, 2)[rank],
            "exchange": np.vsplit(np.hstack([a, b]), 2)[rank],
            "broadcast": b,
            "permute": [0 * a, a][rank],
        }
        np.testing.assert_equal(got, expected)


def test_using_one_rank_runs_all_and_a_rank_that_raises_fails_the_others():
    x = InputNode()
    first, _ = collective.together([Rank.remote().total.bind(x[rank]) for rank in range(2)])
    graph = first.compile()
    with pytest.raises(TaskError):
        graph.execute(np.ones(2), None).get()
    assert graph.execute(np.ones(2), np.ones(2)).get().tolist() == [2, 2]


def test_built_in_folds():
    x, a, b = InputNode(), Worker.remote(), Worker.remote()
    parts = [a.echo.bind(x[0]), b.echo.bind(x[1])]
    folds = [collective.reduce.bind(parts), collective.accumulate.bind(parts, "max", actor=b)]
    graph = MultiOutputNode(folds).compile()
    assert daglane.get(graph.execute({"k": [1, 5]}, {"k": [2, 3]})) == [
        {"k": [3, 8]},
        {"k": [2, 5]},
    ]
    assert daglane.get(graph.execute({"k": [4, 0]}, {"k": [0, 0]})) == [
        {"k": [4, 0]},
        {"k": [4, 5]},
    ]

    best = collective.reduce.bind(parts, "top_k", k=3)
    counts = collective.reduce.bind(parts, reducer="histogram", edges=[0, 3, 40])
    results = daglane.get(MultiOutputNode([best, counts]).execute(MATRIX, 10 * MATRIX))
    assert [each.tolist() for each in results] == [[40, 30, 20], [2, 6]]
    with pytest.raises(CompileError):
        collective.reduce.bind(parts, "top_k").compile()


def test_reducers_of_ones_own_keep_their_state_through_a_failure():
    parts = one_value_on_each_of_two_actors()
    graph = collective.accumulate.bind(parts, Weighted(100)).compile()
    assert graph.execute(2, 3).get() == "108"
    with pytest.raises(TaskError):
        graph.execute(2, "text").get()
    assert graph.execute(4, 5).get() == "122"

    graph = collective.accumulate.bind(parts, Union()).compile()
    assert [graph.execute({n}, {-n}).get() for n in (1, 2)] == [{1, -1}, {1, -1, 2, -2}]
