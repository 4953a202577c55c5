"""Defining, running and waiting on graphs."""

import asyncio
import gc
import json
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import daglane
from daglane import exceptions, ops
from daglane.dag import InputNode, MultiOutputNode
from tests.support import programs
from tests.support.actors import Probe, graph_of
from tests.support.cluster import status_of
from tests.support.programs import PROBE, eventually, started


def test_parts_keywords_constants_and_several_results():
    a, b = Probe.remote(), Probe.remote()
    with InputNode() as x:
        quotient, remainder = a.apply.options(num_returns=2).bind(divmod, x[0], x[2])
        joined = b.apply.bind(dict, q=quotient, label=x.label, other=x["timeout"], fixed={1, 2})
        graph = MultiOutputNode([joined, remainder, joined]).compile()
    expected = {"q": 3, "label": "l", "other": 9, "fixed": {1, 2}}
    assert daglane.get(graph.execute(17, "unread", 5, timeout=9, label="l")) == [
        expected,
        2,
        expected,
    ]
    with pytest.raises(
        ValueError,
        match=r"takes \(arg0, arg1, arg2, label, timeout\), but was given \(_, lable=_\)",
    ):
        graph.execute(1, lable=2)
    assert daglane.get(MultiOutputNode([a.tick.bind()]).execute()) == [1]


def test_keyword_parts_can_be_taken_from_one_argument():
    graph = Probe.remote().echo.bind(InputNode().rate).compile()
    refs = [
        graph.execute(rate=1),
        graph.execute({"rate": 2}),
        graph.execute(SimpleNamespace(rate=3)),
    ]
    assert daglane.get(refs) == [1, 2, 3]


def test_a_wrong_number_of_results_fails_that_execution_alone():
    actor = Probe.remote()
    with InputNode() as x:
        graph = MultiOutputNode(actor.pair.bind(x)).compile()
    for wrong in ((1, 2, 3), 5):
        with pytest.raises(exceptions.TaskError, match="num_returns is 2"):
            daglane.get(graph.execute(wrong))
    assert (
        daglane.get(graph.execute([{1}, 2])) == daglane.get(actor.pair.remote(({1}, 2))) == [{1}, 2]
    )


def test_methods_run_in_the_order_bound():
    actor = Probe.remote()
    first, second = actor.tick.bind(), actor.tick.bind()
    assert daglane.get(MultiOutputNode([second, first]).execute()) == [2, 1]


def test_python_and_cpp_actors_and_built_in_ops_in_one_graph():
    python, cpp = Probe.remote(), daglane.cpp(PROBE).remote(k=1)
    weight = np.arange(6.0).reshape(2, 3)
    with InputNode() as x:
        turned = cpp.Transpose.bind(
            python.echo.bind(x).with_tensor_transport("auto", _static_shape=True)
        )
        scores = ops.softmax.bind(ops.linear.bind(turned, weight), dim=0)
        graph = MultiOutputNode(
            [
                python.echo.bind(ops.argmax.bind(scores, dim=0)),
                cpp.Init.bind(),
                cpp.Echo.bind((1, {2})),
            ]
        ).compile()
    best, init, carried = daglane.get(graph.execute(np.eye(3)))
    assert (best.tolist(), init, carried) == ([2, 2], {"k": 1}, (1, {2}))
    with pytest.raises(exceptions.TaskError, match="static_shape promises"):
        daglane.get(graph.execute(np.eye(2)))
    with pytest.raises(exceptions.TaskError, match="std::out_of_range: 0 is not positive"):
        cpp.Positive.remote(0).get()


def test_a_graph_that_cannot_work_is_refused():
    actor = Probe.remote()
    x = InputNode()
    cases = {
        "whole or by parts": lambda: actor.tick.bind(x, x[0]).compile(),
        "one InputNode": lambda: actor.tick.bind(x, InputNode()).compile(),
        "outputs must be results": lambda: x.compile(),
        "inside another argument": lambda: actor.echo.bind([x]),
        "missing a required argument": lambda: actor.echo.bind().compile(),
        "Did you mean 'echo'": lambda: (
            daglane.get_actor(repr(actor).split("'")[1]).ecko.bind(x).compile()
        ),
        "Use 'transport: auto'": lambda: actor.echo.bind(x).with_tensor_transport("nccl").compile(),
        "no transport 'rdma'": lambda: actor.echo.bind(x).with_tensor_transport("rdma").compile(),
        "max_inflight must be from 1": lambda: actor.echo.bind(x).compile(max_inflight=0),
    }
    for message, attempt in cases.items():
        with pytest.raises(exceptions.CompileError, match=message):
            attempt()


class Picky(LookupError):
    def __init__(self, key, *, detail):
        super().__init__(f"no {key}")
        self.detail = detail


def test_an_exception_is_a_task_error_and_of_its_own_class():
    def fail(how):
        if how == "picky":
            raise Picky("k", detail=[1])
        if how == "exit":
            raise SystemExit(3)
        return open(how).close()

    graph = graph_of(fail, "echo")
    with pytest.raises(Picky) as caught:
        graph.execute("picky").get()
    error = caught.value
    assert isinstance(error, exceptions.TaskError)
    assert (error.detail, error.args, error.task, type(error.cause)) == (
        [1],
        ("no k",),
        "apply",
        Picky,
    )
    assert error.actor.startswith("Probe@")
    assert 'raise Picky("k", detail=[1])' in str(error)
    with pytest.raises(FileNotFoundError) as caught:
        graph.execute("/none").get()
    assert (caught.value.errno, caught.value.filename) == (2, "/none")
    with pytest.raises(exceptions.TaskError, match="SystemExit"):
        graph.execute("exit").get()
    assert graph.execute("/dev/null").get() is None


def test_a_timed_out_fetch_keeps_its_result(tmp_path):
    ref = graph_of("gate").execute(tmp_path / "gate")
    for timeout in (0, 0.05):
        with pytest.raises(TimeoutError, match="waiting for task 'gate'"):
            daglane.get([ref], timeout=timeout)
    gc.collect()
    (tmp_path / "gate").touch()
    assert ref.get() == daglane.get(ref, timeout=0) == tmp_path / "gate"


@pytest.mark.parametrize("timeout", [None, 0.2, 1000])
def test_get_raises_a_later_failure_while_an_earlier_ref_is_stuck(tmp_path, timeout):
    stuck, failed = graph_of("gate").execute(tmp_path / "gate"), graph_of(len).execute(1)
    daglane.wait([failed])
    with pytest.raises(TypeError, match="has no len"):
        daglane.get([stuck, failed], timeout=timeout)
    (tmp_path / "gate").touch()
    assert stuck.get() == tmp_path / "gate"


def test_get_raises_the_first_failure_in_the_list(tmp_path):
    stuck = graph_of("gate").execute(tmp_path / "gate")
    first, second = graph_of(len).execute(1), graph_of(int).execute("x")
    daglane.wait([first, second], num_returns=2)
    with pytest.raises(ValueError, match="invalid literal"):
        daglane.get([stuck, second, first])
    (tmp_path / "gate").touch()


def test_a_long_wait_says_what_it_is_waiting_for(tmp_path, capfd):
    ref = graph_of("gate", long_wait_seconds=0.1).execute(tmp_path / "gate")
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(ref.get, timeout=-1)
        try:
            eventually(lambda: "from task 'gate' on actor 'Probe@" in capfd.readouterr().err)
        finally:
            (tmp_path / "gate").touch()
        assert fetching.result() == tmp_path / "gate"


def test_dropped_refs_use_up_nothing():
    graph = graph_of("tick", max_inflight=2, max_unfetched_bytes=100)
    for _ in range(1000):
        graph.execute(0)
    assert graph.execute(0).get() == 1001


def test_limits_take_effect(tmp_path):
    graph = graph_of(
        "gate", _max_inflight_executions=2, _submit_timeout=0.01, max_unfetched_bytes=50_000
    )
    refs = [graph.execute(tmp_path / "gate"), graph.execute(b"x" * 60_000)]
    for impatient in (graph, graph.options(submit_timeout=0)):
        with pytest.raises(exceptions.CapacityError, match="no room"):
            impatient.execute(0)
    (tmp_path / "gate").touch()
    daglane.wait(refs, num_returns=2)
    with pytest.raises(exceptions.CapacityError, match="neither fetched nor dropped"):
        graph.execute(0)
    daglane.get(refs)
    assert graph.execute(0).get() == 0


@pytest.mark.parametrize("lifetime", [None, "detached"])
def test_fetching_after_teardown(tmp_path, lifetime):
    actor = Probe.options(name="a", lifetime=lifetime).remote()
    with actor.gate.bind(InputNode()).compile(name="g", lifetime=lifetime) as graph:
        finished, stuck = graph.execute(np.ones(1000)), graph.execute(tmp_path / "gate")
        daglane.wait([finished])
    assert finished.get().sum() == 1000
    for attempt in (stuck.get, lambda: graph.execute(0)):
        with pytest.raises(exceptions.GraphClosedError):
            attempt()
    (tmp_path / "gate").touch()
    assert actor.tick.remote().get() == 1


def test_wait_spans_graphs_and_calls(tmp_path):
    gates = [tmp_path / name for name in "abc"]
    refs = [
        graph_of("gate").execute(gates[0]),
        Probe.remote().gate.remote(gates[1]),
        graph_of("gate").execute(gates[2]),
    ]
    assert daglane.wait(refs, timeout=0.01) == ([], refs)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(daglane.wait, refs, num_returns=2)
        gates[2].touch()
        gates[1].touch()
        assert waiting.result() == (refs[1:], refs[:1])
    assert daglane.wait(refs) == (refs[1:2], refs[::2])


def test_many_threads_and_waiting_lets_them_run(tmp_path):
    graph, held = graph_of("echo", max_inflight=3), graph_of("gate").execute(tmp_path / "gate")

    def work(who):
        return all(graph.execute((who, i)).get() == (who, i) for i in range(2000))

    with ThreadPoolExecutor(8) as pool:
        waiters = [pool.submit(held.get) for _ in range(2)]
        assert all(pool.map(work, range(6)))
        (tmp_path / "gate").touch()
        assert waiters[0].result() is waiters[1].result()


def test_asyncio(tmp_path):
    graph, actor = graph_of("gate", max_inflight=2, enable_asyncio=True), Probe.remote()

    async def round_trip(x):
        return await (await graph.execute_async(x))

    async def main():
        held = await graph.execute_async(tmp_path / "gate")
        others = asyncio.gather(*map(round_trip, range(200)))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(held, 0.05)
        with pytest.raises(exceptions.CapacityError):
            await graph.options(submit_timeout=0.01).execute_async(0)
        with pytest.raises(ZeroDivisionError):
            await actor.apply.remote(divmod, 1, 0)
        (tmp_path / "gate").touch()
        assert await others == list(range(200))
        assert await held == tmp_path / "gate"

        stuck = asyncio.ensure_future(round_trip(tmp_path / "never"))
        await asyncio.sleep(0.01)
        graph.teardown()
        with pytest.raises(exceptions.GraphClosedError):
            await stuck

    asyncio.run(main())


def test_an_idle_graph_never_wakes():
    graph = graph_of("echo", "echo")
    graph.execute(0).get()
    workers = started("python")
    assert len(workers) == 2

    programs.await_stillness(workers)


def test_an_actor_that_spins_for_longer_does_not_sleep():
    actors = [Probe.options(spin_seconds=seconds).remote() for seconds in (3600, 0)]
    spinner, sleeper = daglane.get([actor.pid.remote() for actor in actors])
    programs.await_stillness([sleeper])

    # It does sleep if other processes need its core, so it is given fresh work to wait after.
    def is_seen_awake():
        actors[0].pid.remote().get()
        time.sleep(0.02)
        return status_of(spinner, "State").startswith("R")

    programs.eventually(is_seen_awake)


def test_visualize(tmp_path):
    graph = graph_of("echo")
    assert graph.visualize().startswith("digraph")
    assert "<svg" in graph.visualize()._repr_mimebundle_()["image/svg+xml"]
    assert "input<br>shm (1)" in graph.visualize(format="mermaid")
    assert "8 slots of 16 KiB" in graph.visualize(channel_details=True)
    assert "slots" not in graph.visualize()
    graph.visualize(tmp_path / "plan")
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


def test_a_saved_graph_runs_from_the_cli_and_from_python(tmp_path):
    a, b, cpp = (
        Probe.remote(1, k=[2.0]),
        Probe.options(num_cpus=2).remote(),
        daglane.cpp(PROBE).remote(),
    )
    with InputNode() as x:
        scaled = ops.mul.bind(b.echo.bind(cpp.Add.bind(x.n, 1)), np.array([1.0, 2.0]))
        node = MultiOutputNode([scaled, a.state.bind("arguments")])
    node.save(tmp_path / "saved.yaml", max_inflight=3)
    assert [
        actor["name"] for actor in json.loads((tmp_path / "saved.yaml").read_text())["actors"]
    ] == ["Probe", "Probe_2", "Probe_3"]
    done = programs.daglane("run", tmp_path / "saved.yaml", "--input", "n=2", "--json", cwd="/")
    assert programs.json_lines(done) == [{"mul": [3.0, 6.0], "state": [[1], {"k": [2.0]}]}]
    assert daglane.load_graph(tmp_path / "saved.yaml").execute(n=0)[0].get().tolist() == [1, 2]

    @daglane.remote
    class Local:
        def run(self):
            pass

    for unsaveable, message in (
        (Local.remote().run.bind(), "cannot import"),
        (Probe.remote({1}).tick.bind(), "cannot spell the arguments"),
        (a.echo.bind({1}), "constant of type set"),
    ):
        with pytest.raises(exceptions.CompileError, match=message):
            unsaveable.save(tmp_path / "other.yaml")
    assert not (tmp_path / "other.yaml").exists()
