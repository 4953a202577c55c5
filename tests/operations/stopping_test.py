"""Draining, and running out of things."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode
from tests.support.actors import Probe, graph_of
from tests.support.cluster import status_of
from tests.support.programs import PATIENCE, Daemon, eventually, one_call, run, started

MIB = 1 << 20


def is_refused(graph):
    try:
        graph.options(submit_timeout=0).execute(0).get(timeout=0.01)
    except (exceptions.GraphClosedError, exceptions.DaemonError):
        return True
    except (exceptions.GetTimeoutError, exceptions.CapacityError):
        pass
    return False


@pytest.mark.filterwarnings("ignore:.*is not detached")
@pytest.mark.parametrize("lifetime", [None, "detached"])
@pytest.mark.parametrize("stopping", [0, 1])
def test_sigterm_lets_what_is_in_flight_finish(start_cluster, tmp_path, stopping, lifetime):
    cluster = start_cluster(2, "--grace=1000")
    daglane.init(cluster.socket(0))
    near, far, called = (Probe.options(node=f"n{node}").remote() for node in (0, 1, stopping))
    graph = far.echo.bind(near.gate.bind(InputNode())).compile(
        name="g", lifetime=lifetime, max_inflight=1000
    )
    refs = [
        graph.execute(tmp_path / "gate"),
        graph.execute(np.ones(MIB)),
        called.gate.remote(tmp_path / "call"),
    ]
    eventually(
        lambda: (
            json.loads(cluster(0, "describe", graph.name, "--json").stdout)["stats"]["submitted"]
            == 2
        )
    )
    eventually((tmp_path / "call.waiting").exists)
    cluster.signal(stopping, signal.SIGTERM)
    eventually(lambda: "NOT_SERVING" in str(health(cluster, stopping)))
    if lifetime is None:
        eventually(lambda: is_refused(graph))
    (tmp_path / "gate").touch()
    assert refs[0].get() == tmp_path / "gate"
    assert refs[1].get().sum() == MIB
    (tmp_path / "call").touch()
    assert refs[2].get() == tmp_path / "call"
    assert cluster.daemons[stopping].process.wait(PATIENCE) == 0
    assert "in flight" not in cluster.log(stopping)
    assert is_refused(graph)


def health(cluster, node):
    path = cluster.socket(node).removeprefix("unix:")
    return run("grpcurl", "-plaintext", f"unix://{path}", "grpc.health.v1.Health/Check").stdout


@pytest.mark.parametrize("again", [False, True])
def test_the_grace_ends_or_a_second_signal_ends_it(sockets, tmp_path, again):
    daemon = Daemon(sockets, f"--grace={1000 if again else 0.1}", stderr=subprocess.PIPE, text=True)
    daglane.init(daemon.address)
    ref = graph_of("gate").execute(tmp_path / "gate")
    eventually((tmp_path / "gate.waiting").exists)
    daemon.process.terminate()
    if again:
        eventually(lambda: "NOT_SERVING" in str(daemon.rpc("grpc.health.v1.Health/Check", {})))
        daemon.process.terminate()
    with pytest.raises(exceptions.GraphClosedError, match="its daemon is stopping"):
        ref.get()
    assert "with work still in flight" in daemon.process.communicate(timeout=PATIENCE)[1]
    assert not started("python")


def test_a_teardown_does_not_wait_for_a_method_that_never_returns(tmp_path):
    own = daglane.load_graph(one_call(tmp_path, "Gate"))
    borrowed = graph_of("gate")
    refs = own.execute(str(tmp_path / "a")), borrowed.execute(tmp_path / "b")
    eventually(lambda: len(list(tmp_path.glob("*.waiting"))) == 2)
    for graph, ref in zip((own, borrowed), refs, strict=True):
        graph.teardown()
        with pytest.raises(exceptions.GraphClosedError):
            ref.get()
    assert not started("daglane-worker")


def used(daemon):
    return json.loads(daemon("top", "--count=1", "--interval=0.001", "--json").stdout)["nodes"][0][
        "shm_bytes"
    ]


def test_the_budget_fails_only_what_exceeds_it(sockets):
    daemon = Daemon(sockets, "--shm-budget=32MiB")
    daglane.init(daemon.address)
    modest = graph_of("echo")
    assert len(modest.execute(bytes(4 * MIB)).get()) == 4 * MIB
    before = used(daemon)
    assert 8 * MIB < before < 9 * MIB
    with pytest.raises(exceptions.CapacityError, match=r"budget of 32 MiB.*--shm-budget"):
        graph_of("echo", slot_bytes=2 * MIB)
    with graph_of(bytes) as greedy:
        # In a worker, and in the client.
        for argument in (40 * MIB, bytes(40 * MIB)):
            with pytest.raises(exceptions.CapacityError, match="budget of 32 MiB"):
                greedy.execute(argument).get()
        assert len(greedy.execute(20 * MIB).get()) == 20 * MIB
        assert len(modest.execute(bytes(4 * MIB)).get()) == 4 * MIB
    assert used(daemon) == before
    daemon.stop()


def test_a_graph_keeps_its_share_of_the_budget_while_it_restarts(sockets, tmp_path):
    daemon = Daemon(sockets, "--shm-budget=32MiB")
    daglane.init(daemon.address)
    frail, slow = Probe.options(max_restarts=1).remote(), Probe.options(name="slow").remote()
    node = frail.echo.bind(slow.gate.bind(InputNode()))
    graph = node.compile(max_inflight=2, slot_bytes=2 * MIB)
    before = used(daemon)
    held = graph.execute(tmp_path / "gate")
    eventually((tmp_path / "gate.waiting").exists)
    daglane.kill(frail, no_restart=False)
    with pytest.raises(exceptions.ActorDiedError):
        held.get()
    holdup = "it waits for actor 'slow' (node"
    eventually(lambda: holdup in daemon("describe", graph.name).stdout)
    assert holdup in daemon("top", "--count=1", "--interval=0.001").stdout
    assert used(daemon) == before > 12 * MIB
    with pytest.raises(exceptions.CapacityError):
        graph_of("echo", max_inflight=2, slot_bytes=6 * MIB)
    (tmp_path / "gate").touch()
    assert graph.execute(1).get() == 1
    daglane.kill(frail)
    eventually(lambda: used(daemon) == 0)
    daemon.stop()


@pytest.mark.unsanitized
def test_a_worker_without_descriptors_fails_only_the_graph_that_asked():
    actor = Probe.remote()
    first = actor.echo.bind(InputNode()).compile()
    run("prlimit", "--pid", actor.pid.remote().get(), "--nofile=8")
    with pytest.raises(exceptions.CapacityError, match="ulimit -n"):
        actor.echo.bind(InputNode()).compile()
    assert first.execute(1).get() == 1


def test_a_log_keeps_its_end_however_much_is_printed(daemon):
    daglane.init(daemon.address)
    actor = Probe.options(name="loud", lifetime="detached").remote()
    actor.apply.remote(lambda: print(("x" * 999 + "\n") * 5000 + "the end")).get()

    def log():
        [only] = json.loads(daemon("logs", "loud", "--json").stdout)["logs"]
        return only if only["text"].endswith("the end\n") else None

    found = eventually(log)
    assert (len(found["text"]), found["dropped_bytes"]) == (MIB, 5_000_008 - MIB)


HOARDER = """
import os, signal, daglane
graph = daglane.get_graph("g")
refs = [graph.execute(bytes(1 << 20)) for _ in range(8)]
os.kill(os.getpid(), signal.SIGSTOP)
"""


def test_a_client_that_stops_reading_holds_up_no_other(daemon, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGLANE_ADDRESS", daemon.address)
    daemon("submit", one_call(tmp_path, "Echo"))
    hoarder = subprocess.Popen([sys.executable, "-c", HOARDER])
    eventually(lambda: status_of(hoarder.pid, "State").startswith("T"))
    assert daemon("exec", "g", "--input=x=1", "--repeat=100").stdout.count("y = 1") == 100
    daemon("teardown", "g")
    hoarder.kill()
    hoarder.wait()
