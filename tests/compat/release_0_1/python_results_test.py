"""Waits for results from Python, and meets each way in which an execution can fail."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness.programs import await_exit

import daglane
from daglane import exceptions
from daglane.dag import InputNode, MultiOutputNode
from release_0_1.actors import RefusedError, Worker


def blocking_graph(**options):
    return Worker.remote().block.bind(InputNode()).compile(**options)


def echoing_graph(**options):
    return daglane.ops.identity.bind(InputNode()).compile(**options)


def test_refs_are_fetched_in_any_order_and_again_or_dropped():
    graph = Worker.remote().append.bind(InputNode()).compile(max_inflight=2)
    graph.execute("dropped")
    refs = [graph.execute(item) for item in range(20)]
    assert [ref.get()[-1] for ref in reversed(refs)] == list(reversed(range(20)))
    assert daglane.get(refs, timeout=60)[0] == refs[0].get(timeout=60) == ["dropped", 0]


def test_a_timeout_loses_nothing(gate):
    graph = blocking_graph()
    quick, slow = graph.execute(""), graph.execute(gate.path)
    assert daglane.wait([slow, quick]) == ([quick], [slow])
    assert daglane.wait([slow, quick], num_returns=2, timeout=0.01) == ([quick], [slow])
    assert (quick.ready(), slow.ready()) == (True, False)
    with pytest.raises(exceptions.GetTimeoutError):
        slow.get(0.01)
    with pytest.raises(exceptions.GetTimeoutError):
        daglane.get([quick, slow], timeout=0)
    gate.open()
    assert daglane.wait([slow, quick], num_returns=2) == ([slow, quick], [])
    assert slow.get() == gate.path


def test_any_thread_executes_and_fetches():
    actor = Worker.remote(2)
    graph = actor.scale.bind(InputNode()).compile()
    with ThreadPoolExecutor(4) as pool:
        refs = [*pool.map(graph.execute, range(50)), *pool.map(actor.scale.remote, range(50, 100))]
        assert list(pool.map(daglane.get, refs)) == list(range(0, 200, 2))


def test_asyncio_waits_for_room_and_results_without_blocking_the_loop(gate):
    actor = Worker.remote()
    graph = actor.block.bind(InputNode()).compile(max_inflight=1)

    async def main():
        first = await graph.execute_async(gate.path)
        # The loop can open the gate only if the next line lets it run.
        asyncio.get_running_loop().call_soon(gate.open)
        second = await graph.execute_async("")
        return [await first, await second, await actor.echo.remote(3)]

    assert asyncio.run(main()) == [gate.path, "", 3]


@pytest.mark.parametrize(("options", "room"), [({}, 8), ({"max_inflight": 2}, 2)])
def test_a_full_graph_refuses_when_asked_to(gate, options, room):
    graph = blocking_graph(**options)
    impatient = graph.options(submit_timeout=0)
    refs = [impatient.execute(gate.path) for _ in range(room)]
    with pytest.raises(exceptions.CapacityError):
        impatient.execute("")
    gate.open()
    assert graph.execute("").get() == ""
    assert daglane.get(refs) == [gate.path] * room


def test_compile_takes_a_submit_timeout(gate):
    graph = blocking_graph(max_inflight=1, submit_timeout=0.01)
    graph.execute(gate.path)
    with pytest.raises(exceptions.CapacityError):
        graph.execute("")
    gate.open()
    assert graph.options(submit_timeout=None).execute("").get() == ""


def test_unfetched_results_have_a_limit():
    graph = echoing_graph(max_unfetched_bytes=1000)
    large = graph.execute(bytes(100_000))
    daglane.wait([large])
    with pytest.raises(exceptions.CapacityError):
        graph.execute(1)
    assert len(large.get()) == 100_000
    assert graph.execute(1).get() == 1


def test_running_out_of_shared_memory_fails_one_execution(start_daemon, sockets):
    daglane.init(start_daemon(f"--listen=unix:{sockets}/d.sock", "--shm-budget=16MiB").address)
    graph = echoing_graph()
    with pytest.raises(exceptions.CapacityError):
        graph.execute(np.zeros(32 << 20, np.uint8)).get()
    assert graph.execute(1).get() == 1


def test_cancelled_and_late_executions_are_skipped(gate):
    graph = blocking_graph()
    started = graph.execute(gate.path)
    gate.await_entry()
    cancelled, late = graph.execute(""), graph.options(deadline=0).execute("")
    timely = graph.options(deadline=3600).execute("")
    cancelled.cancel()
    started.cancel()
    gate.open()
    assert daglane.get([started, timely]) == [gate.path, ""]
    with pytest.raises(exceptions.CancelledError) as raised:
        cancelled.get()
    assert not isinstance(raised.value, exceptions.DeadlineError)
    with pytest.raises(exceptions.DeadlineError):
        late.get()


def test_an_exception_reaches_only_the_outputs_that_depend_on_it(daemon):
    a, b, x = Worker.options(name="a").remote(), Worker.remote(), InputNode()
    graph = MultiOutputNode([b.append.bind(a.require_positive.bind(x)), a.echo.bind(x)]).compile()
    failed, unharmed = graph.execute(-1)
    with pytest.raises(exceptions.TaskError) as raised:
        failed.get()
    error = raised.value
    assert isinstance(error, RefusedError)
    assert (type(error.cause), error.cause.args) == (RefusedError, (-1,))
    assert (error.actor, error.node) == ("a", "n0")
    assert error.task in [task["name"] for task in graph.plan["tasks"]]
    assert "raise RefusedError(x)" in str(error)
    assert unharmed.get() == -1
    assert daglane.get(graph.execute(1)) == [[1], 1]


def test_a_death_fails_only_the_graphs_that_use_the_actor():
    graph, other = Worker.remote().exit_if.bind(InputNode()).compile(), echoing_graph()
    earlier = graph.execute(False)
    daglane.wait([earlier])
    with pytest.raises(exceptions.ActorDiedError):
        graph.execute(True).get()
    with pytest.raises(exceptions.ActorDiedError):
        graph.execute(False).get()
    await_exit(earlier.get())
    assert other.execute(1).get() == 1


def test_teardown_keeps_results_and_actors_and_fails_the_rest(gate):
    actor = Worker.remote()
    with actor.block.bind(InputNode()).compile() as graph:
        finished, blocked = graph.execute(""), graph.execute(gate.path)
        daglane.wait([finished])
        gate.await_entry()
    assert finished.get() == ""
    with pytest.raises(exceptions.GraphClosedError):
        blocked.get()
    with pytest.raises(exceptions.GraphClosedError):
        graph.execute("").get()
    gate.open()
    assert actor.echo.remote(1).get() == 1


def test_the_death_of_the_daemon_ends_executions_and_workers(daemon, gate):
    actor = Worker.remote()
    pid, graph = actor.pid.remote().get(), actor.block.bind(InputNode()).compile()
    blocked = graph.execute(gate.path)
    gate.await_entry()
    daemon.stop(signal.SIGKILL)
    with pytest.raises(exceptions.DaemonError):
        blocked.get()
    await_exit(pid)
