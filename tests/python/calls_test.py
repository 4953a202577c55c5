"""Ordinary calls, on each of the ways that they travel."""

import asyncio
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode
from tests.endurance.holdings import descriptors, mappings, resident_kib
from tests.support.actors import Probe
from tests.support.programs import PATIENCE, ROOT, Daemon, eventually, run, started

MIB = 1 << 20


def python(daemon, code, *args):
    """The command of another client."""
    prelude = f"import os, sys, daglane; daglane.init({daemon.address!r})\n"
    return sys.executable, "-c", prelude + code, *args


def test_values_of_every_size_arrive_whole_though_the_caller_changes_them(place):
    actor, rng = Probe.options(**place(0)).remote(), np.random.default_rng(0)
    sizes = [0, 1, 4000, 4090, 5000, 131_000, 132_000, 3 * MIB, 9 * MIB, 7]
    arrays = [rng.integers(256, size=size, dtype=np.uint8) for size in sizes]
    refs = []
    for array in arrays:
        scratch = array.copy()
        refs.append(actor.apply.remote(lambda a, *, b: [a, b], scratch, b=scratch[::-1]))
        scratch[:] = 0
    for array, (forwards, backwards) in zip(arrays, daglane.get(refs, PATIENCE), strict=True):
        assert np.array_equal(forwards, array)
        assert np.array_equal(backwards, array[::-1])


def test_a_result_is_as_it_was_when_the_method_returned():
    class Counter:
        def __init__(self):
            self.state = np.zeros(MIB, np.int64)

        def step(self):
            self.state += 1
            return self.state

    actor = daglane.remote(Counter).remote()
    results = daglane.get([actor.step.remote() for _ in range(4)])
    assert [set(np.unique(each)) for each in results] == [{1}, {2}, {3}, {4}]


def test_calls_need_no_daemon_once_they_are_connected(cluster):
    actors = [Probe.options(node=node).remote() for node in ("n0", "n1")]
    assert [actor.echo.remote(1).get() for actor in actors] == [1, 1]
    for node in (0, 1):
        cluster.signal(node, signal.SIGSTOP)
    try:
        assert [actor.echo.remote(2).get(PATIENCE) for actor in actors] == [2, 2]
    finally:
        for node in (0, 1):
            cluster.signal(node, signal.SIGCONT)


def test_calls_and_results_go_on_while_nobody_waits_for_them(place, tmp_path):
    actor = Probe.options(**place(0)).remote()
    actor.gate.remote(tmp_path / "gate")
    refs = [actor.echo.remote(bytes([number]) * 300_000) for number in range(150)]
    actor.apply.remote((tmp_path / "done").touch)
    (tmp_path / "gate").touch()
    eventually((tmp_path / "done").exists)
    assert [ref.get()[-1] for ref in refs] == list(range(150))


def test_a_large_result_arrives_while_the_actor_is_in_another_method(daemon, tmp_path):
    daglane.init(daemon.address)
    actor = Probe.options(name="shared").remote()
    code = """
ref = daglane.get_actor("shared").apply.remote(
    lambda pid: (os.kill(pid, 19), open(sys.argv[1], "w").close(), bytes(8 << 20))[2], os.getpid())
print(len(ref.get()))
""".replace("sys.argv[1]", repr(str(tmp_path / "called")))
    other = subprocess.Popen(python(daemon, code), stdout=subprocess.PIPE)
    eventually((tmp_path / "called").exists)
    # The other client is stopped, with most of its result unsent.
    assert actor.echo.remote(1).get(PATIENCE) == 1
    held = actor.gate.remote(tmp_path / "gate")
    eventually((tmp_path / "gate.waiting").exists)
    other.send_signal(signal.SIGCONT)
    assert int(other.communicate(timeout=PATIENCE)[0]) == 8 * MIB
    assert not held.ready()


@pytest.mark.unsanitized
def test_waiting_calls_are_in_the_callers_memory(place, tmp_path):
    actor = Probe.options(**place(0)).remote()
    actor.echo.remote(np.ones(1)).get()
    pids = started()
    before = sum(map(resident_kib, pids))
    actor.gate.remote(tmp_path / "gate")
    refs = [actor.apply.remote(len, np.ones(8 * MIB, np.uint8)) for _ in range(60)]
    with pytest.raises(TimeoutError):
        refs[0].get(timeout=1)
    assert sum(map(resident_kib, pids)) - before < 160 << 10
    (tmp_path / "gate").touch()
    assert daglane.get(refs, PATIENCE) == [8 * MIB] * 60


def test_a_full_budget_fails_no_call(sockets):
    daemon = Daemon(sockets, "--shm-budget=1MiB")
    daglane.init(daemon.address)
    assert len(Probe.remote().echo.remote(bytes(16 * MIB)).get()) == 16 * MIB
    daemon.stop()


@pytest.mark.parametrize(("count", "ending"), [(2000, ""), (1, "os._exit(0)")])
def test_calls_to_an_actor_that_lives_on_outlast_their_caller(daemon, count, ending):
    daglane.init(daemon.address)
    actor = Probe.options(name="keeper").remote()
    actor.echo.remote(0).get()
    code = f"""
keeper = daglane.get_actor("keeper")
for _ in range({count}):
    keeper.tick.remote(bytes(2000))
{ending}"""
    run(*python(daemon, code))
    eventually(lambda: actor.state.remote("count").get() == count)


def leave_calls_behind_a_gate(daemon, gate, last):
    """Another client calls a busy actor 100 times, has it run `last`, and exits."""
    daglane.init(daemon.address)
    Probe.options(name="keeper", lifetime="detached").remote().echo.remote(0).get()
    daglane.shutdown()
    code = f"""
from pathlib import Path
keeper = daglane.get_actor("keeper")
keeper.gate.remote(Path({str(gate)!r}))
for _ in range(100):
    keeper.tick.remote()
keeper.apply.remote(Path({str(last)!r}).touch)
"""
    run(*python(daemon, code))
    eventually(gate.with_suffix(".waiting").exists)


def test_a_later_client_sees_the_calls_of_one_that_has_exited(daemon, tmp_path):
    leave_calls_behind_a_gate(daemon, tmp_path / "gate", tmp_path / "done")
    daglane.init(daemon.address)
    count = daglane.get_actor("keeper").state.remote("count")
    (tmp_path / "gate").touch()
    assert count.get(PATIENCE) == 100


def test_a_daemon_that_is_stopping_waits_for_the_calls_of_a_client_that_has_exited(
    daemon, tmp_path
):
    leave_calls_behind_a_gate(daemon, tmp_path / "gate", tmp_path / "done")
    daemon.process.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        daemon.process.wait(2)
    (tmp_path / "gate").touch()
    assert daemon.process.wait(PATIENCE) == 0
    assert (tmp_path / "done").exists()


def test_a_caller_that_goes_leaves_nothing_behind(daemon):
    daglane.init(daemon.address)
    actor = Probe.options(name="keeper").remote()
    pids = [actor.pid.remote().get(), daemon.process.pid]

    def holdings():
        return [(descriptors(pid).total(), len(mappings(pid))) for pid in pids]

    before = holdings()
    call = 'ref = daglane.get_actor("keeper").echo.remote(bytes(32 << 20))\n'
    run(*python(daemon, call + "ref.get()"))
    run(*python(daemon, call + "os.kill(os.getpid(), 9)"), status=-signal.SIGKILL)
    eventually(lambda: holdings() == before)
    assert actor.echo.remote(1).get() == 1


def test_a_death_fails_the_calls_before_it_and_none_after(place, tmp_path):
    actor = Probe.options(max_restarts=-1, **place(0)).remote()
    for turn in range(3):
        answered = actor.tick.remote()
        lost = [actor.gate.remote(tmp_path / f"gate{turn}"), actor.echo.remote(bytes(MIB))]
        eventually((tmp_path / f"gate{turn}.waiting").exists)
        if place(0) == {}:
            # A call that goes through gRPC counts as made once the daemon has it.
            daglane.wait(lost, timeout=0.2)
        daglane.kill(actor, no_restart=False)
        later = actor.echo.remote(turn)
        assert answered.get() == 1
        for ref in lost:
            with pytest.raises(exceptions.ActorDiedError, match="being restarted"):
                ref.get(PATIENCE)
        assert later.get(PATIENCE) == turn


def test_threads_share_an_actor(place):
    actor, wrong = Probe.options(**place(0)).remote(), []

    def call(me):
        for number in range(200):
            sent = (me, number, bytes(200_000 if number % 50 == 0 else 0))
            wrong.extend([sent[:2]] * (actor.echo.remote(sent).get(PATIENCE) != sent))

    threads = [threading.Thread(target=call, args=(me,)) for me in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []


def test_clients_take_turns(daemon, tmp_path):
    daglane.init(daemon.address)
    actor, other = Probe.options(name="shared").remote(), Probe.remote()
    other.apply.remote(lambda: actor.echo.remote(0).get()).get()
    actor.gate.remote(tmp_path / "gate")
    eventually((tmp_path / "gate.waiting").exists)
    mine = [actor.keep.remote("mine") for _ in range(50)]
    other.apply.remote(lambda: actor.keep.remote("other") and None).get()
    (tmp_path / "gate").touch()
    daglane.get(mine)
    assert actor.state.remote("kept").get().index("other") <= 2


def own_call():
    return daglane.get_actor("me").echo.remote(1)


async def awaited(ref):
    return await ref


@pytest.mark.parametrize(
    "wait",
    [
        lambda: own_call().get(),
        lambda: daglane.get([own_call()]),
        lambda: daglane.wait([own_call()]),
        lambda: asyncio.run(awaited(own_call())),
    ],
)
def test_an_actor_that_waits_for_its_own_call_gets_an_error(wait, monkeypatch):
    monkeypatch.chdir(ROOT)
    actor = Probe.options(name="me").remote()
    with pytest.raises(ValueError, match="'me' is waiting for its own call of 'echo'"):
        actor.apply.remote(wait).get(PATIENCE)


def test_an_actor_may_call_itself_and_fetch_the_result_later_or_on_another_thread():
    class Recursive:
        def start(self):
            me = daglane.get_actor("me")
            self.ref, self.fetched = me.pid.remote(), []
            threading.Thread(target=lambda: self.fetched.append(me.pid.remote().get())).start()

        def pid(self):
            return os.getpid()

        def results(self):
            return self.fetched and [self.ref.get(), *self.fetched]

    actor = daglane.remote(Recursive).options(name="me").remote()
    actor.start.remote().get()
    assert eventually(lambda: actor.results.remote().get()) == [actor.pid.remote().get()] * 2


def test_an_actor_cannot_compile_a_graph_on_itself():
    actor = Probe.options(name="me").remote()
    ref = actor.apply.remote(lambda: daglane.get_actor("me").echo.bind(InputNode()).compile())
    with pytest.raises(exceptions.DaglaneError, match="'me' cannot compile a graph that runs on"):
        ref.get(PATIENCE)


def test_messages_about_a_stalled_call_name_its_method(daemon, tmp_path):
    daglane.init(daemon.address)
    actor = Probe.remote()
    graph = actor.echo.bind(InputNode()).compile()
    stalled = actor.gate.remote(tmp_path / "gate")
    eventually((tmp_path / "gate.waiting").exists)
    graph.execute(1)
    with pytest.raises(TimeoutError, match="waiting for the call of 'gate' on node n0"):
        stalled.get(timeout=0.01)
    assert "running an ordinary call of 'gate'" in daemon("describe", graph.name).stdout
