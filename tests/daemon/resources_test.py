"""What graphs, actors and streams cost the daemon and its clients."""

import os
import shutil
import subprocess

import numpy as np
import pytest

import daglane
from tests.endurance.holdings import descriptors, resident_kib, threads
from tests.support.actors import Probe
from tests.support.programs import PATIENCE, PROBE, Daemon, eventually, one_call


def echo_on(actor, **options):
    return actor.Echo.bind(daglane.dag.InputNode()).compile(**options)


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


@pytest.mark.measures_memory
def test_the_daemon_returns_memory_after_a_burst(daemon):
    daglane.init(daemon.address)
    probe = Probe.remote()
    probe.echo.remote(0).get(PATIENCE)
    before = resident_kib(daemon.process.pid)
    for size in (10 << 20, 1 << 20, 50_000):
        refs = [probe.echo.remote(bytes(size)) for _ in range((300 << 20) // max(size, 1 << 17))]
        assert {len(ref.get(PATIENCE)) for ref in refs} == {size}
    eventually(lambda: resident_kib(daemon.process.pid) < before + 20_000)


@pytest.mark.measures_memory
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="it changes user")
def test_a_shortage_of_threads_fails_only_what_needed_one(sockets, tmp_path):
    # The limit counts all of a user's threads, so the daemon gets a user to itself.
    user = [
        *("setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"),
        *("--securebits=+no_setuid_fixup", "--inh-caps=+dac_override"),
        "--ambient-caps=+dac_override",
    ]
    path = one_call(tmp_path, "Echo")
    outcomes = set()
    for limit in range(1, 80):
        command = ["prlimit", f"--nproc={limit}", *user, "daglaned", "--exit-with-stdin"]
        address = f"unix:{sockets}/{limit}.sock"
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*command, "--listen", address], **pipes) as daemon:
            if "is listening" not in (said := daemon.stderr.readline()):
                assert (daemon.wait(PATIENCE), "`ulimit -u`" in said) == (1, True), said
                outcomes.add("the daemon refused to start")
                continue
            run = ["daglane", "run", path, "--input", "x=1", "--address", address]
            done = subprocess.run(
                run, capture_output=True, text=True, timeout=PATIENCE, check=False
            )
            assert done.stdout == "y = 1\n" or "`ulimit -u`" in done.stderr, done.stderr
            outcomes.add("the request failed" if done.returncode else "it worked")
            daemon.stdin.close()
            assert daemon.wait(PATIENCE) == 0
        if done.returncode == 0:
            break
    assert outcomes == {"the daemon refused to start", "the request failed", "it worked"}
