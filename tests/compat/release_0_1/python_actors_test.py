"""Uses actors and ordinary calls from Python."""

import contextlib
import gc
import os
import re
import socket
import sys

import numpy as np
import pytest
from harness.programs import await_exit, cli, cli_json, eventually

import daglane
from daglane.dag import InputNode
from daglane.exceptions import ActorDiedError, DaemonError, InvalidArgumentError, TaskError
from release_0_1.actors import RefusedError, Worker


def test_the_first_use_starts_a_private_daemon_and_shutdown_ends_its_actors():
    assert not daglane.is_initialized()
    actor = Worker.remote(3)
    assert isinstance(Worker, daglane.ActorClass)
    assert isinstance(actor, daglane.ActorHandle)
    assert daglane.is_initialized()
    assert actor.scale.remote(2, offset=1).get() == 7
    pid = daglane.get(actor.pid.remote())
    assert pid != os.getpid()
    daglane.shutdown()
    assert not daglane.is_initialized()
    await_exit(pid)


def test_init_connects_once(daemon, monkeypatch):
    monkeypatch.delenv("DAGLANE_ADDRESS")
    daglane.init(address=daemon.address)
    [node] = daglane.nodes()
    assert (node["name"], node["host"], node["gpus"]) == ("n0", socket.gethostname(), [])
    context = daglane.get_runtime_context()
    assert (context.node, context.actor_name, context.execution) == ("n0", None, None)
    with pytest.raises(InvalidArgumentError):
        daglane.init(daemon.address)
    daglane.init(daemon.address, ignore_reinit_error=True)


def test_a_daemon_that_is_not_there_raises(sockets):
    with pytest.raises(DaemonError):
        daglane.init(f"unix:{sockets}/absent.sock")


def test_remote_returns_before_the_constructor_has_run(gate):
    actor = Worker.remote(gain=2, gate=gate.path)
    gate.await_entry()
    ref = actor.scale.remote(4)
    assert not ref.ready()
    gate.open()
    assert ref.get() == 8


def test_a_constructor_that_fails_is_a_death():
    with pytest.raises(ActorDiedError, match="the constructor refused"):
        Worker.remote(fails=True).pid.remote().get()


def test_options_reach_the_process(daemon, tmp_path):
    (tmp_path / "work").mkdir()
    cpu = max(os.sched_getaffinity(0))
    environment = {
        "py_executable": sys.executable,
        "working_dir": tmp_path / "work",
        "env_vars": {"COLOUR": "red"},
    }
    configured = Worker.options(name="w", node="n0", num_gpus=0, gpu_ids=[], cpu_ids=[cpu])
    actor, plain = configured.options(num_cpus=2, runtime_env=environment).remote(), Worker.remote()

    process = actor.process.remote().get()
    assert (process["folder"], process["cpus"]) == (str(tmp_path / "work"), [cpu])
    assert (process["variables"]["COLOUR"], process["variables"]["OMP_NUM_THREADS"]) == ("red", "2")
    assert actor.context.remote().get() == {
        "node": ["n0", "n0"],
        "name": ["w", "w"],
        "host": socket.gethostname(),
        "gpus": [],
        "execution": None,
    }
    process = plain.process.remote().get()
    assert (process["folder"], process["python"]) == (str(tmp_path), sys.executable)
    assert process["variables"]["OMP_NUM_THREADS"] == "1"


def test_the_decorator_takes_options_and_a_local_class():
    @daglane.remote(name="local", max_restarts=-1)
    class Local:
        def answer(self):
            return 42

    actor = Local.remote()
    assert daglane.get_actor("local").answer.remote().get() == 42
    assert daglane.get_actor("local") == actor


def test_names_that_are_unknown_or_taken_raise():
    actor = Worker.options(name="taken").remote()
    with pytest.raises(InvalidArgumentError):
        Worker.options(name="taken").remote()
    with pytest.raises(InvalidArgumentError):
        daglane.get_actor("unknown")
    assert actor.echo.remote(1).get() == 1


def test_calls_from_one_process_run_in_order_though_their_refs_and_handles_are_dropped():
    actor = Worker.options(name="log").remote()
    for item in range(0, 40, 2):
        actor.append.remote(item)
        daglane.get_actor("log").append.remote(item + 1)
    assert actor.append.remote(40).get() == list(range(41))


def test_calls_take_refs_and_give_several_results():
    actor = Worker.options(name="w").remote(10)
    assert actor.scale.remote(actor.echo.remote(2), offset=actor.echo.remote(1)).get() == 21
    assert daglane.get(actor.divide.remote(7, 2)) == [3, 1]
    first, second = daglane.get_actor("w").echo.options(num_returns=2).remote(("a", "b"))
    assert (first.get(), second.get()) == ("a", "b")


def test_a_call_that_raises_leaves_the_actor_alive():
    actor = Worker.remote()
    with pytest.raises(RefusedError) as raised:
        actor.require_positive.remote(-1).get()
    assert isinstance(raised.value, TaskError)
    assert actor.require_positive.remote(1).get() == 1


def test_an_actor_calls_others_through_its_own_daemon():
    caller, log = Worker.remote(), Worker.options(name="log").remote()
    assert caller.append_to.remote("log", 1).get() == [1]
    assert caller.append_to.remote(log, 2).get() == [1, 2]
    del log
    gc.collect()
    assert caller.append_to.remote("log", 3).get() == [1, 2, 3]


def test_an_actor_lives_while_a_handle_a_graph_or_a_ref_uses_it():
    assert Worker.remote(2).scale.remote(2).get() == 4
    graph = Worker.remote().pid.bind().compile()
    gc.collect()
    pid = graph.execute().get()
    del graph
    gc.collect()
    await_exit(pid)


def test_kill_fails_unfinished_calls_and_is_final(gate):
    actor = Worker.options(max_restarts=-1).remote()
    pid, blocked = actor.pid.remote().get(), actor.block.remote(gate.path)
    gate.await_entry()
    daglane.kill(actor)
    with pytest.raises(ActorDiedError):
        blocked.get()
    await_exit(pid)
    with pytest.raises(ActorDiedError):
        actor.pid.remote().get()


def test_a_restart_gives_new_state_to_the_same_handle_and_graph():
    actor = Worker.options(max_restarts=1).remote()
    graph = actor.context.bind().compile()
    assert [graph.execute().get()["execution"] for _ in range(2)] == [0, 1]
    assert actor.append.remote(1).get() == [1]
    with pytest.raises(ActorDiedError):
        actor.exit_if.remote(True).get()
    assert actor.append.remote(2).get() == [2]
    assert graph.execute().get()["execution"] == 0
    for _ in range(2):
        with pytest.raises(ActorDiedError):
            actor.exit_if.remote(True).get()


def test_kill_can_allow_a_restart():
    actor = Worker.options(max_restarts=-1).remote()
    pid = actor.pid.remote().get()
    daglane.kill(actor, no_restart=False)
    await_exit(pid)

    def new_pid():
        # A call that is made before the daemon hears of the death counts as in flight, and fails.
        with contextlib.suppress(ActorDiedError):
            return actor.pid.remote().get()

    assert eventually(new_pid) != pid


def test_detached_actors_and_graphs_outlive_their_maker(daemon):
    actor = Worker.options(name="kept", lifetime="detached").remote()
    graph = actor.append.bind(InputNode()).compile(name="g", lifetime="detached")
    assert (graph.name, graph.execute(1).get()) == ("g", [1])
    actor.say.remote("hello").get()
    daglane.shutdown()

    assert daglane.get_graph("g").execute(2).get() == [1, 2]
    assert daglane.get_actor("kept").append.remote(3).get() == [1, 2, 3]
    eventually(lambda: "err hello" in cli("logs", "kept").stdout)
    daglane.get_graph("g").teardown(kill_actors=True)
    assert cli_json("list")["actors"] == []
    with pytest.raises(InvalidArgumentError):
        daglane.get_graph("g")


def test_what_an_actor_prints_reaches_standard_error_after_its_name(capfd):
    actor = Worker.options(name="talker").remote()
    actor.say.remote("hello").get()
    lines = []

    def both_arrived():
        lines.append(capfd.readouterr().err)
        return all(text in "".join(lines) for text in ("out hello", "err hello"))

    eventually(both_arrived)
    assert re.search("talker.*out hello", "".join(lines))


def test_log_to_driver_can_be_turned_off(daemon, capfd):
    daglane.init(log_to_driver=False)
    actor = Worker.options(name="talker").remote()
    actor.say.remote("hello").get()
    eventually(lambda: "err hello" in cli("logs", "talker").stdout)
    daglane.shutdown()
    assert "hello" not in capfd.readouterr().err


def test_cpp_actors_are_used_in_the_same_way(actor_library):
    by_keywords = daglane.cpp(f"{actor_library}:Scale").remote(gain=2)
    by_value = daglane.cpp(f"{actor_library}:Scale").options(name="s").remote({"gain": 5})
    result = by_keywords.Run.remote(np.ones(2)).get()
    assert (type(result), result.tolist()) == (np.ndarray, [2, 2])
    graph = by_value.Run.bind(by_keywords.Run.bind(InputNode())).compile()
    assert graph.execute(np.ones(2)).get().tolist() == [10, 10]

    types = daglane.cpp(f"{actor_library}:Types").remote()
    assert types.Describe.remote(1, gain="g").get()["gain"] == "g"
    assert types.Lengths.remote([("a", "b"), []]).get() == [2, 0]
    with pytest.raises(TaskError):
        types.Not.remote("text").get()
