"""What graphs, actors and streams cost the daemon and its clients."""

import os
import shutil

import numpy as np
import pytest

import daglane
from tests.endurance.holdings import descriptors, resident_kib, threads
from tests.support.actors import Probe
from tests.support.programs import PATIENCE, PROBE, Daemon, eventually, one_call, run, started


def echo_on(actor, **options):
    return actor.Echo.bind(daglane.dag.InputNode()).compile(**options)


@pytest.mark.filterwarnings("ignore:.*is not detached")
@pytest.mark.parametrize("node", ["n0", "n1"])
def test_threads_do_not_grow_with_graphs_actors_or_streams(cluster, node):
    pids = [os.getpid(), *(daemon.process.pid for daemon in cluster.daemons[:2])]

    def add(numbers):
        actors = [daglane.cpp(PROBE).options(node=node).remote() for _ in numbers]
        graphs = [echo_on(actor) for actor in actors]
        for number, actor in zip(numbers, actors, strict=True):
            graphs.append(echo_on(actor, name=f"g{number}", lifetime="detached"))
        assert [graph.execute(1).get(PATIENCE) for graph in graphs] == [1] * len(graphs)
        assert [actor.Echo.remote(2).get(PATIENCE) for actor in actors] == [2] * len(actors)
        return actors, graphs

    kept = [add(range(1))]
    before = list(map(threads, pids))
    kept.append(add(range(1, 31)))
    assert max(np.subtract(list(map(threads, pids)), before)) <= 10


def test_a_graph_costs_its_client_three_descriptors(daemon):
    daglane.init(daemon.address)
    actor = daglane.cpp(PROBE).remote()
    graphs = [echo_on(actor)]
    before = descriptors(os.getpid()).total()
    graphs += [echo_on(actor) for _ in range(50)]
    assert [graph.execute(1).get(PATIENCE) for graph in graphs] == [1] * 51
    assert descriptors(os.getpid()).total() - before <= 3 * 50


def test_the_daemon_raises_a_soft_limit_on_file_size(sockets, tmp_path):
    daemon = Daemon(sockets, within=["prlimit", f"--fsize={1 << 20}:unlimited"])
    assert daemon("run", one_call(tmp_path, "Echo"), "--input", "x=1").stdout == "y = 1\n"
    assert daemon.stop() == 0


@pytest.mark.unsanitized
def test_the_daemon_returns_memory_after_a_burst(daemon):
    daglane.init(daemon.address)
    probe = Probe.remote()
    probe.echo.remote(0).get(PATIENCE)
    before = resident_kib(daemon.process.pid)
    for size in (10 << 20, 1 << 20, 50_000):
        refs = [probe.echo.remote(bytes(size)) for _ in range((300 << 20) // max(size, 1 << 17))]
        assert {len(ref.get(PATIENCE)) for ref in refs} == {size}
    eventually(lambda: resident_kib(daemon.process.pid) < before + 20_000)


# The limit counts all of a user's threads, so the daemon gets a user to itself.
AS_OWN_USER = [
    *("setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"),
    *("--securebits=+no_setuid_fixup", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
]
changes_user = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("setpriv"), reason="it changes user"
)


@pytest.mark.unsanitized
@changes_user
def test_a_daemon_that_is_short_of_threads_says_so_or_starts(sockets):
    for limit in range(1, 80):
        command = ["prlimit", f"--nproc={limit}", *AS_OWN_USER, "daglaned", "--exit-with-stdin"]
        done = run(*command, f"--listen=unix:{sockets}/d.sock", input="", status=None)
        if done.returncode == 0:
            break
        assert (done.returncode, "`ulimit -u`" in done.stderr) == (1, True), done.stderr
    assert (limit > 1, done.returncode) == (True, 0)


@pytest.mark.unsanitized
@changes_user
def test_a_shortage_of_threads_fails_only_the_request_that_needed_one(sockets, tmp_path):
    daemon = Daemon(sockets, f"--listen=unix:{sockets}/d.sock", within=AS_OWN_USER)
    daemon("submit", one_call(tmp_path, "Echo", name="kept"))
    pid, path = daemon.process.pid, one_call(tmp_path, "Echo")
    # Those of the daemon and the kept graph's worker.
    in_use = sum(threads(each) for each in started())
    failures = []
    for limit in range(in_use - 2, in_use + 20):
        run(*AS_OWN_USER, "prlimit", f"--pid={pid}", f"--nproc={limit}:")
        assert daemon("exec", "kept", "--input", "x=1").stdout == "y = 1\n"
        done = daemon("run", path, "--input", "x=1", status=None)
        if done.returncode == 0:
            break
        failures.append(done.stderr)
    assert done.stdout == "y = 1\n"
    assert failures
    assert all("`ulimit -u`" in each for each in failures), failures
    assert daemon.stop() == 0
