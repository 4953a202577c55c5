"""`batch` and `latest`."""

import numpy as np
import pytest

import daglane
from daglane import SKIPPED, exceptions
from daglane.dag import InputNode, MultiOutputNode
from tests.serving.stages import Stage, await_holding, get
from tests.support.programs import eventually


def test_executions_that_wait_together_share_a_call(place, build, tmp_path):
    stage, beside = (Stage.options(**place(0)).remote() for _ in range(2))
    with InputNode() as x:
        outputs = [stage.double.bind(x), beside.apply.bind(type, x)]
        graph = build(MultiOutputNode(outputs), max_inflight=16)
    refs = [graph.execute(tmp_path / "go")[0]]
    await_holding(tmp_path / "go")
    refs += [graph.execute(number)[0] for number in (1, 2, -1, 4, 5, 6)]
    # This gives the executions time to reach the actor.
    eventually(lambda: get(beside.run.remote(0)) == 0)
    (tmp_path / "go").touch()
    with pytest.raises(ValueError, match="negative"):
        get(refs.pop(3))
    assert get(refs) == ["heldheld", 2, 4, 8, 10, 12]
    batches = get(stage.seen.remote())
    assert [x for batch in batches for x in batch] == ["held", 1, 2, -1, 4, 5, 6]
    assert max(map(len, batches)) == 4


def test_a_batch_waits_to_fill_and_reaches_the_next_stage_together(place, build):
    first, second = (Stage.options(**place(index)).remote() for index in range(2))
    with InputNode() as x:
        graph = build(second.double.bind(first.double.options(max_wait=50).bind(x)))
    assert get([graph.execute(number) for number in range(8)]) == [4 * n for n in range(8)]
    assert get(first.seen.remote()) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert list(map(len, get(second.seen.remote()))) == [4, 4]


def test_a_batch_that_does_not_fill_runs_when_its_wait_is_over():
    graph = Stage.remote().double.options(max_wait=0.02).bind(InputNode()).compile()
    assert [get(graph.execute(number)) for number in range(3)] == [0, 2, 4]


def batched(function, *constants, size=3, **settings):
    method = Stage.remote().apply.options(batch=size, max_wait=50, **settings)
    return method.bind(function, InputNode(), *constants)


def test_a_constant_comes_once_and_a_tensor_is_cut_into_rows():
    graph = batched(lambda xs, scale: np.stack(xs) * scale, 10).compile()
    rows = get([graph.execute(np.full(1000, number)) for number in range(3)])
    assert [set(row.tolist()) for row in rows] == [{0}, {10}, {20}]


def test_several_results_are_several_batches():
    graph = MultiOutputNode(batched(lambda xs: (xs, np.array(xs) > 0), num_returns=2)).compile()
    refs = [graph.execute(number) for number in range(3)]
    assert list(map(get, refs)) == [[0, False], [1, True], [2, True]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda xs: xs[1:], "batch of 3, but it returned 2 items"),
        (lambda _: np.zeros((4, 2)), r"batch of 3, but it returned a tensor float64\[4, 2\]"),
        (lambda _: None, "batch of 3, but it returned"),
        (lambda xs: xs[5], "IndexError"),
    ],
)
def test_a_bad_batch_fails_its_own_executions_alone(function, message):
    graph = batched(lambda xs: xs if xs[0] else function(xs)).compile()
    refs = [graph.execute(number) for number in range(6)]
    for ref in refs[:3]:
        with pytest.raises(exceptions.TaskError, match=message):
            get(ref)
    assert get(refs[3:]) == [3, 4, 5]


def test_cancelled_failed_and_skipped_executions_are_left_out(tmp_path):
    first, stage = Stage.remote(), Stage.remote()
    with InputNode() as x:
        checked = first.apply.bind(lambda n: SKIPPED if n == 2 else n if n != 3 else {}[n], x)
        graph = MultiOutputNode([stage.double.bind(checked), checked]).compile()
    refs = [graph.execute(tmp_path / "go")]
    await_holding(tmp_path / "go")
    refs += [graph.execute(number) for number in range(1, 6)]
    get(refs[5][1])
    refs[4][0].cancel()
    (tmp_path / "go").touch()
    assert get([refs[number][0] for number in (1, 2, 5)]) == [2, SKIPPED, 10]
    with pytest.raises(exceptions.CancelledError):
        get(refs[4][0])
    assert get(stage.seen.remote()) == [["held"], [1, 5]]


def test_ordinary_calls_are_batched_too(place):
    @daglane.remote
    class Adder:
        @daglane.method(batch=3, max_wait=50)
        def add(self, xs, ys):
            return [(x + y, len(xs)) for x, y in zip(xs, ys, strict=True)]

    adder = Adder.options(**place(0)).remote()
    assert get([adder.add.remote(n, ys=10) for n in range(6)]) == [(n + 10, 3) for n in range(6)]


def test_only_the_newest_runs_and_other_branches_see_all(place, build, tmp_path):
    slow, fast = (Stage.options(**place(0)).remote() for _ in range(2))
    with InputNode() as x:
        graph = build(MultiOutputNode([slow.newest.bind(x), fast.apply.bind(str, x)]))
    refs = [graph.execute(tmp_path / "go")]
    await_holding(tmp_path / "go")
    refs += [graph.execute(number) for number in range(5)]
    eventually(lambda: get(fast.run.remote(0)) == 0)
    (tmp_path / "go").touch()
    results = list(map(get, refs[1:]))
    assert [text for _, text in results] == list("01234")
    assert results[0][0] is SKIPPED
    assert results[-1][0] == 4
    assert get(slow.seen.remote()) == ["held", *(n for n, _ in results if n is not SKIPPED)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch": 0}, "batch must be an integer"),
        ({"batch": 2.5}, "batch must be an integer"),
        ({"max_wait": 1}, "needs `batch`"),
        ({"batch": 2, "max_wait": float("nan")}, "max_wait must be"),
        ({"batch": 2, "latest": True}, "only one"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(exceptions.InvalidArgumentError, match=message):
        daglane.method(**settings)(lambda: None)


def test_an_op_before_a_task_does_not_break_up_its_batches():
    first, stage = Stage.remote(), Stage.remote()
    together = first.double.options(max_wait=50).bind(InputNode())
    graph = stage.double.bind(daglane.ops.identity.bind(together, actor=stage)).compile()
    assert get([graph.execute(number) for number in range(4)]) == [0, 4, 8, 12]
    assert [len(batch) for batch in get(stage.seen.remote())] == [4]
