"""`when`, `otherwise`, skipped values and `order: none`."""

import copy
import pickle

import numpy as np
import pytest

import daglane
from daglane import SKIPPED, exceptions
from daglane.dag import InputNode, MultiOutputNode
from tests.serving.stages import Stage, await_holding, get


def fail(*_arguments):
    raise KeyError("bad")


@pytest.mark.parametrize("order", ["graph", "none"])
def test_a_task_runs_only_where_its_condition_is_true(place, build, order):
    first, second = (Stage.options(**place(index)).remote() for index in range(2))
    with InputNode() as x:
        branch = second.run.bind(x).when(first.apply.bind(lambda n: n % 2 == 1, x))
        after = first.apply.bind(str, branch)
        graph = build(MultiOutputNode([after, branch.otherwise("even")]), order=order)
    assert [get(graph.execute(n)) for n in range(4)] == [
        [SKIPPED, "even"],
        ["1", 1],
        [SKIPPED, "even"],
        ["3", 3],
    ]
    assert get(second.seen.remote()) == [1, 3]


def test_a_condition_may_be_a_later_method_of_the_same_actor():
    stage = Stage.remote()
    with InputNode() as x:
        graph = stage.run.bind(x).when(stage.apply.bind(bool, x)).compile()
    assert get([graph.execute(0), graph.execute(7)]) == [SKIPPED, 7]


@pytest.mark.parametrize("order", ["graph", "none"])
def test_an_error_wins_over_a_skip_and_passes_through_otherwise(order):
    stage = Stage.remote()
    with InputNode() as x:
        skipped = stage.apply.bind(lambda _: SKIPPED, x)
        both = stage.apply.bind(max, skipped, stage.apply.bind(fail, x))
        graph = MultiOutputNode([skipped, both.otherwise(0)]).compile(order=order)
    first, second = graph.execute(1)
    assert get(first) is SKIPPED
    with pytest.raises(KeyError):
        get(second)


@pytest.mark.parametrize("order", ["graph", "none"])
def test_a_condition_that_is_no_truth_value_fails_its_own_execution(order):
    with InputNode() as x:
        graph = Stage.remote().run.bind(1).when(x).compile(order=order)
    refs = [graph.execute(each) for each in (np.True_, 3, np.array([False]), None, True)]
    assert get(refs[::2]) == [1, SKIPPED, 1]
    for ref in refs[1::2]:
        with pytest.raises(exceptions.TaskError, match="condition must be true or false"):
            get(ref)


def test_a_skip_waits_neither_for_a_stages_queue_nor_for_its_method(place, build, tmp_path):
    slow = Stage.options(**place(0)).remote()
    with InputNode() as x:
        graph = build(slow.run.bind(x.value).when(x.wanted).otherwise("passed"), order="none")
    held = [graph.execute(value=tmp_path / "go", wanted=True) for _ in range(2)]
    await_holding(tmp_path / "go")
    # Far more than max_inflight of them overtake the two.
    for _ in range(50):
        assert get(graph.execute(value=0, wanted=False)) == "passed"
    assert not any(ref.ready() for ref in held)
    (tmp_path / "go").touch()
    assert get(held) == ["held"] * 2


def test_one_skipped_rank_skips_its_group():
    ranks = [Stage.remote() for _ in range(2)]
    with InputNode() as x:
        parts = [rank.apply.bind(np.ones, 2) for rank in ranks]
        parts[1].when(x)
        graph = MultiOutputNode(daglane.collective.all_reduce.bind(parts)).compile(order="none")
    assert get(graph.execute(False)) == [SKIPPED] * 2
    assert [each.tolist() for each in get(graph.execute(True))] == [[2, 2]] * 2


def test_skipped_is_one_object_wherever_it_goes():
    assert pickle.loads(pickle.dumps(SKIPPED)) is copy.deepcopy(SKIPPED) is SKIPPED
    nested = [SKIPPED, {1: SKIPPED}, [SKIPPED] * 5000]
    assert get(Stage.remote().apply.remote(lambda: nested)) == nested


def test_misuse_is_refused_as_the_graph_is_written():
    with InputNode() as x:
        node = Stage.remote().run.bind(x.when).when(x.otherwise)
        with pytest.raises(exceptions.CompileError, match="has a condition already"):
            node.when(x.repeat)
        with pytest.raises(exceptions.CompileError, match="must be a node"):
            node.when(True)


def test_a_condition_from_another_actor_leaves_the_order_of_methods_alone():
    stage = Stage.remote()
    with InputNode() as x:
        first = stage.run.bind(x)
        second = stage.run.bind(first)
        first.when(Stage.remote().apply.bind(bool, x))
    assert get(second.execute(1)) == 1
