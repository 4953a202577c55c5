"""Streams, from `repeat` and from generators, and the state of their requests."""

import asyncio
import itertools
import signal
import subprocess
import sys

import numpy as np
import pytest

import daglane
from daglane import SKIPPED, exceptions
from daglane.dag import InputNode, MultiOutputNode
from tests.serving.stages import AsyncStage, Stage, get
from tests.support.programs import ROOT, eventually

ENDLESS = 10**9


def counting(method, before=None):
    with InputNode() as x:
        n, done = method.bind(before.run.bind(x.n) if before else x.n, x.limit)
    return n.repeat(feed={x.n: n}, until=done)


def await_release(stage):
    eventually(lambda: get(stage.held.remote())[0] == 0)


def await_steps(stage, count):
    eventually(lambda: get(stage.held.remote())[1] >= count)


@pytest.mark.parametrize("order", ["graph", "client", "none"])
def test_each_step_is_an_item_and_execute_gives_the_last(place, build, order):
    first, last = (Stage.options(**place(index)).remote() for index in range(2))
    graph = build(counting(last.count, first), order=order)
    streams = [graph.stream(n=start, limit=300) for start in (0, 100, 299)]
    assert [list(each) for each in streams] == [list(range(n + 1, 301)) for n in (0, 100, 299)]
    assert list(streams[0]) == []
    assert get(graph.execute(n=0, limit=200)) == 200
    await_release(last)


def test_several_outputs_max_steps_and_steps_that_yield_nothing(place, build):
    stage = Stage.options(**place(0)).remote()
    with InputNode() as x:
        n = stage.apply.bind(lambda n: n + 1, x)
        even = stage.apply.bind(lambda n: SKIPPED if n % 2 else n, n)
        outputs = MultiOutputNode([even, stage.apply.bind(str, even), even])
    graph = build(outputs.repeat(feed={x: n}, max_steps=5))
    assert list(graph.stream(0)) == [[2, "2", 2], [4, "4", 4]]


def test_an_input_keeps_the_value_that_it_was_given():
    graph = Stage.remote().apply.bind(np.sum, InputNode()).repeat(max_steps=3)
    graph, array = graph.compile(max_requests=1), np.ones(10_000)
    streams = [graph.stream(array), graph.stream(array)]
    array[:] = 0
    assert list(map(list, streams)) == [[10_000] * 3] * 2


def test_the_steps_of_many_requests_share_batches(place, build):
    stage = Stage.options(**place(0)).remote()
    graph = build(counting(stage.count_all.options(max_wait=50)), order="none")
    streams = [graph.stream(n=start, limit=start + 40) for start in range(8)]
    assert [list(each) for each in streams] == [list(range(n + 1, n + 41)) for n in range(8)]
    assert get(stage.seen.remote()) == [8] * 40


def test_a_slow_reader_pauses_its_own_request_alone(place, build):
    stage = Stage.options(**place(0)).remote()
    graph = build(counting(stage.count), max_inflight=1, max_requests=2)
    slow = graph.stream(n=0, limit=ENDLESS)
    await_steps(stage, 64)
    assert list(graph.stream(n=0, limit=500)) == list(range(1, 501))
    assert get(stage.held.remote())[1] == 64 + 500
    assert list(itertools.islice(slow, 1000)) == list(range(1, 1001))


def test_large_items_pause_a_request_sooner(place, build):
    stage = Stage.options(**place(0)).remote()
    with InputNode() as x:
        n, done = stage.count.bind(x, 30)
        large = stage.apply.bind(lambda n: np.full(1 << 17, n), n).repeat(feed={x: n}, until=done)
    graph = build(large, max_requests=2, max_unfetched_bytes=6 << 20)
    stream = graph.stream(0)
    await_steps(stage, 3)
    assert len(list(graph.stream(29))) == 1
    assert get(stage.held.remote())[1] == 3 + 1
    assert [int(array[-1]) for array in stream] == list(range(1, 31))


@pytest.mark.parametrize("how", ["closed", "dropped", "deadline", "torn down", "cancelled"])
def test_state_is_released_however_a_request_ends(place, build, how):
    stage = Stage.options(**place(0)).remote()
    graph = build(counting(stage.count))
    start = graph.execute if how == "cancelled" else graph.stream
    if how == "deadline":
        start = graph.options(deadline=1).stream
    request = start(n=0, limit=ENDLESS)
    await_steps(stage, 1)
    if how == "closed":
        request.close()
    elif how == "dropped":
        request = iter(())
    elif how == "torn down":
        graph.teardown()
    elif how == "cancelled":
        request.cancel()
    await_release(stage)
    errors = {
        "deadline": exceptions.DeadlineError,
        "torn down": exceptions.GraphClosedError,
        "cancelled": exceptions.CancelledError,
    }
    if how not in errors:
        assert list(request) == []
        return
    with pytest.raises(errors[how]):
        get(request) if how == "cancelled" else list(request)


def test_an_error_ends_its_own_request_after_the_items_before_it(place, build):
    stage = Stage.options(**place(0)).remote()
    graph = build(counting(stage.count))
    failing, other = graph.stream(n=-3, limit=9), graph.stream(n=0, limit=3)
    assert [next(failing), next(failing)] == [-2, -1]
    with pytest.raises(ValueError, match="cannot count"):
        next(failing)
    assert (list(failing), list(other)) == ([], [1, 2, 3])
    await_release(stage)


@pytest.mark.parametrize(
    ("fed", "until", "message"),
    [
        (np.zeros(3, np.int64), False, r"step 0: cannot feed .* must be a tensor int64\[2\]"),
        (SKIPPED, False, "cannot feed .* skipped"),
        (np.zeros(2, np.int64), 1, "'until' must be true or false, but .* is an integer"),
        (np.zeros(2, np.int64), SKIPPED, "'until' must be true or false, but .* is skipped"),
    ],
)
def test_what_cannot_steer_a_request_is_an_error(fed, until, message):
    stage = Stage.remote()
    with InputNode() as x:
        x.with_type("int64", [2])
        pair = stage.apply.options(num_returns=2).bind(lambda _: (fed, until), x)
    graph = pair[0].repeat(feed={x: pair[0]}, until=pair[1]).compile()
    with pytest.raises(exceptions.InvalidArgumentError, match=message):
        list(graph.stream([1, 2]))


def test_a_restart_ends_a_request_even_between_its_steps(place, build):
    stage = Stage.options(max_restarts=1, **place(0)).remote()
    graph = build(counting(stage.count))
    paused = graph.stream(n=0, limit=ENDLESS)
    await_steps(stage, 64)
    daglane.kill(stage, no_restart=False)
    with pytest.raises(exceptions.ActorDiedError):
        list(itertools.islice(paused, 1000))
    assert list(graph.stream(n=0, limit=2)) == [1, 2]


def test_requests_past_the_limit_take_turns_without_blocking_the_loop(place, build):
    stage = Stage.options(**place(0)).remote()
    graph = build(counting(stage.count), max_requests=2)

    async def read(stream):
        items = []
        async for item in stream:
            items.append(item)
            assert (await stage.held.remote())[0] <= 3
        return items

    async def main():
        return await asyncio.gather(*(read(graph.stream(n=n, limit=n + 5)) for n in range(20)))

    assert asyncio.run(main()) == [list(range(n + 1, n + 6)) for n in range(20)]


def test_cancelling_the_task_that_reads_a_stream_ends_its_request():
    stage = Stage.remote()
    stream = counting(stage.count).compile().stream(n=0, limit=ENDLESS)

    async def main():
        started = asyncio.Event()

        async def read():
            async for _ in stream:
                started.set()
                await asyncio.Event().wait()

        task = asyncio.create_task(read())
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    await_release(stage)


def test_a_client_that_stalls_shuts_out_no_other_and_its_death_frees_its_state(daemon):
    daglane.init(daemon.address)
    stage = Stage.options(name="stage", lifetime="detached").remote()
    graph = counting(stage.count).compile(name="g", lifetime="detached", max_requests=2)
    program = (
        f"import daglane, time\ndaglane.init({daemon.address!r})\n"
        f"graph = daglane.get_graph('g')\nheld = [graph.stream(0, {ENDLESS}) for _ in range(2)]\n"
        "time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT) as client:
        try:
            await_steps(stage, 2 * 64)
            assert list(graph.stream(n=0, limit=100)) == list(range(1, 101))
            eventually(lambda: get(stage.held.remote())[0] == 2)
        finally:
            client.send_signal(signal.SIGKILL)
    await_release(stage)


def test_the_tasks_before_a_generator_run_once_and_those_after_it_for_each_item(place, build):
    before, source, after = (Stage.options(**place(index)).remote() for index in range(3))
    with InputNode() as x:
        count = before.run.bind(x)
        item = source.items.bind(count)
        graph = build(MultiOutputNode([after.apply.bind(divmod, item, count), count]))
    streams = [graph.stream(count) for count in (3, 0, 200)]
    assert [list(each) for each in streams] == [
        [[(0, n), c] for n in range(c)] for c in (3, 0, 200)
    ]
    assert get(before.seen.remote()) == [3, 0, 200]
    assert get(graph.execute(2)) == [(0, 1), 2]


def test_a_suspended_generator_leaves_its_actor_free_and_is_closed_in_the_end(place, build):
    stage = Stage.options(**place(0)).remote()
    with build(stage.items.bind(InputNode())).stream(ENDLESS) as stream:
        assert next(stream) == 0
        assert get(stage.held.remote())[0] == 1
    await_release(stage)


def test_an_ordinary_call_of_a_generator_gives_refs(place):
    stage = Stage.options(**place(0)).remote()
    *good, bad = stage.items.remote(5, fail_at=3)
    assert get(good) == [0, 1, 2]
    with pytest.raises(KeyError):
        get(bad)


def test_an_async_generator_streams_and_is_closed():
    actor = AsyncStage.remote()

    async def main():
        return [await ref async for ref in actor.items.remote(100)]

    assert asyncio.run(main()) == list(range(100))
    assert get(next(actor.items.remote(ENDLESS))) == 0
    eventually(lambda: get(actor.state.remote("closed")) == 2)


def test_ranks_take_the_same_batches_of_steps(place, build):
    @daglane.remote
    class Rank:
        @daglane.method(batch=4)
        def step(self, ns):
            total = np.array(ns)
            daglane.collective.group().all_reduce_out(total, total)
            return (total // 2 + 1).tolist()

    ranks = [Rank.options(**place(index)).remote() for index in range(2)]
    with InputNode() as x:
        results = daglane.collective.together([rank.step.bind(x) for rank in ranks])
    graph = build(MultiOutputNode(results).repeat(feed={x: results[0]}, max_steps=50), order="none")
    streams = [graph.stream(100 * n) for n in range(7)]
    assert [list(each) for each in streams] == [
        [[100 * n + step] * 2 for step in range(1, 51)] for n in range(7)
    ]


def test_what_cannot_stream_is_a_compile_error():
    stage = Stage.remote()
    with InputNode() as x:
        for node, message in [
            (stage.run.bind(x).repeat(), "until"),
            (stage.newest.bind(x).repeat(max_steps=2), "cannot take only the latest"),
            (stage.items.bind(x).repeat(max_steps=2), "cannot have 'repeat'"),
            (stage.items.bind(stage.items.bind(x)), "A graph may have one"),
        ]:
            with pytest.raises(exceptions.CompileError, match=message):
                node.compile()


def test_a_call_waits_only_for_the_steps_so_far(place, build):
    stage = Stage.options(**place(0)).remote()
    for item in build(counting(stage.count), order="client").stream(n=0, limit=100):
        assert get(stage.held.remote())[1] >= item


def test_a_deadline_passes_while_a_request_waits_for_its_turn():
    graph = counting(Stage.remote().count).compile(max_requests=1)
    paused, late = (
        graph.stream(n=0, limit=ENDLESS),
        graph.options(deadline=0.2).stream(n=0, limit=1),
    )

    async def main():
        return [item async for item in late]

    with pytest.raises(exceptions.DeadlineError, match="before its turn"):
        asyncio.run(main())
    assert next(paused) == 1
