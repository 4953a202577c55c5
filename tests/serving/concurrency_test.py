"""`async def` methods and `max_concurrency`."""

import threading

import numpy as np
import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode, MultiOutputNode
from tests.serving.stages import AsyncStage, Stage, get
from tests.support.programs import PATIENCE, eventually


def test_calls_overlap_and_each_gets_its_own_result(place):
    actor = AsyncStage.options(**place(0)).remote()
    first, failing = actor.wait.remote("first"), actor.wait.remote("fail")
    # More than a feeder's window of them overtake those two.
    for _ in range(5):
        assert get([actor.wait.remote(None) for _ in range(1000)]) == [None] * 1000
    actor.release.remote("fail")
    with pytest.raises(KeyError):
        get(failing)
    assert not first.ready()
    actor.release.remote("first")
    assert get(first) == "first"


@pytest.mark.parametrize("order", ["graph", "none"])
def test_executions_overlap_and_are_passed_on_as_the_order_says(place, build, order):
    actor, after = AsyncStage.options(**place(0)).remote(), Stage.remote()
    graph = build(after.run.bind(actor.wait.bind(InputNode())), order=order)
    refs = [graph.execute(key) for key in "abc"]
    eventually(lambda: get(actor.state.remote("running")) == 3)
    for key, ref in zip("cba", reversed(refs), strict=True):
        get(actor.release.remote(key))
        if order == "none":
            assert get(ref) == key
    assert get(refs) == list("abc")
    assert get(after.seen.remote()) == list("abc" if order == "graph" else "cba")


def test_a_call_that_never_ends_holds_up_no_compile_and_no_execution(place, build):
    actor = AsyncStage.options(**place(0)).remote()
    endless = [actor.wait.remote("never")]
    graph = build(actor.wait.bind(InputNode()))
    endless += [actor.wait.remote("never") for _ in range(2)]
    assert get(graph.execute(None)) is None
    assert get(actor.state.remote("running")) == len(endless)


@pytest.mark.parametrize("limit", [1, 3])
def test_no_more_run_at_once_than_the_limit(limit):
    @daglane.remote(max_concurrency=limit)
    class Sleeper:
        running = 0

        async def sleep(self):
            import asyncio

            self.running += 1
            await asyncio.sleep(0.02)
            most, self.running = self.running, self.running - 1
            return most

    sleeper = Sleeper.remote()
    graph = sleeper.sleep.bind().compile()
    assert max(get([sleeper.sleep.remote() for _ in range(9)])) == limit
    assert max(get([graph.execute() for _ in range(9)])) == limit


def test_plain_methods_run_on_threads_and_their_arrays_stay_their_own(place):
    @daglane.remote(max_concurrency=4)
    class Meeting:
        def __init__(self):
            self.barrier = threading.Barrier(4)

        def meet(self, number):
            self.barrier.wait(PATIENCE)
            return np.full(100_000, number)

    actor = Meeting.options(**place(0)).remote()
    graph = actor.meet.bind(InputNode()).compile()
    for start in (actor.meet.remote, graph.execute):
        arrays = get([start(number) for number in range(40)])
        assert [set(array.tolist()) for array in arrays] == [{number} for number in range(40)]


def test_each_coroutine_keeps_its_own_request():
    actor = AsyncStage.remote()
    pairs = get([actor.identity.remote() for _ in range(20)])
    assert all(before == after for before, after in pairs)
    assert len(set(pairs)) == 20
    with pytest.raises(RuntimeError, match="no request here"):
        daglane.request()


def test_a_killed_actor_fails_the_calls_that_it_was_awaiting(place):
    actor = AsyncStage.options(**place(0)).remote()
    refs = [actor.wait.remote("never"), actor.wait.remote(None), actor.wait.remote("never")]
    assert get(refs.pop(1)) is None
    daglane.kill(actor, no_restart=False)
    for ref in refs:
        with pytest.raises(exceptions.ActorDiedError):
            get(ref)


def test_a_rank_cannot_be_concurrent():
    parts = [Stage.options(max_concurrency=2).remote().run.bind(np.ones(1)) for _ in range(2)]
    with pytest.raises(exceptions.CompileError, match="cannot be concurrent"):
        MultiOutputNode(daglane.collective.all_reduce.bind(parts)).compile()
