"""Starting and watching processes where there is no pidfd and no close_range."""

import os
import signal
import subprocess
import sys
import time

import pytest

import daglane
from daglane.exceptions import ActorDiedError
from tests.support.actors import Probe
from tests.support.programs import BUILT, ROOT, Daemon, eventually, one_call, run, started

OLD_KERNEL = BUILT / "tests/support/old_kernel"


@pytest.fixture
def old_daemon(sockets):
    running = Daemon(sockets, within=[OLD_KERNEL])
    yield running
    assert running.stop() == 0


def test_the_filter_does_hide_pidfd():
    program = "import ctypes, os; print(ctypes.CDLL(None).syscall(434, os.getpid(), 0))"
    assert run(OLD_KERNEL, sys.executable, "-c", program).stdout == "-1\n"


def test_a_graph_runs_on_a_private_daemon(tmp_path):
    done = run(OLD_KERNEL, "daglane", "run", one_call(tmp_path, "Echo"), "--input=x=7", "--json")
    assert done.stdout == '{"y": 7}\n'


def fork_a_sleeper():
    """The child holds every descriptor, so that no socket's end tells of this process's."""
    if os.fork() == 0:
        time.sleep(1000)


def test_a_death_is_seen_and_the_actor_is_restarted(old_daemon):
    daglane.init(old_daemon.address)
    actor = Probe.options(max_restarts=1).remote()
    graph = actor.apply.bind(daglane.dag.InputNode(), signal.SIGABRT).compile()
    first = actor.pid.remote().get()
    actor.apply.remote(fork_a_sleeper).get()
    with pytest.raises(ActorDiedError, match=r"signal 6 \(SIGABRT\)"):
        graph.execute(signal.raise_signal).get()
    assert graph.execute(int).get() == signal.SIGABRT
    assert actor.pid.remote().get() != first


def test_a_frozen_actor_can_be_killed(old_daemon):
    daglane.init(old_daemon.address)
    actor = Probe.remote()
    os.kill(pid := actor.pid.remote().get(), signal.SIGSTOP)
    daglane.kill(actor)
    eventually(lambda: pid not in started())


def open_files():
    return [os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")]


def test_a_worker_inherits_no_other_descriptor(sockets, tmp_path):
    with (tmp_path / "leaked").open("w") as leaked:
        daemon = Daemon(sockets, within=[OLD_KERNEL], pass_fds=[leaked.fileno()])
    daglane.init(daemon.address)
    assert leaked.name not in Probe.remote().apply.remote(open_files).get()
    daemon.stop()


OWNER = """
import os, sys, time
import daglane
from tests.support.actors import Probe

daglane.init(sys.argv[1] or None)
actor = Probe.remote()
worker = actor.pid.remote().get()
# The child keeps the owner's sockets open.
if (child := os.fork()) != 0:
    print(worker, child, flush=True)
time.sleep(1000)
"""


@pytest.mark.parametrize("private", [True, False])
def test_a_worker_ends_with_its_owner(old_daemon, private):
    command = [OLD_KERNEL, sys.executable, "-c", OWNER, "" if private else old_daemon.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as owner:
        worker, child = map(int, owner.stdout.readline().split())
        owner.kill()
        eventually(lambda: worker not in started())
    os.kill(child, signal.SIGKILL)
