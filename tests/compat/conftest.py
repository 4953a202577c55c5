"""Gives each test a clean environment, and checks that it leaves nothing running."""

import contextlib
import os
import signal
import tempfile
import uuid
from pathlib import Path

import pytest
from harness.daemons import Cluster, Daemon
from harness.programs import MARK, TIMEOUT, Gate, eventually, marked_processes

import daglane

# A shell starts a background job with SIGINT ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def _affects_daglane(variable):
    return variable.startswith(("DAGLANE_", "SLURM")) or variable.lower().endswith(
        ("_num_threads", "_proxy")
    )


@pytest.fixture(autouse=True)
def time_limit():
    """Fails a test that hangs in a call of the Python package, which has no timeout of its own."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test has hung"))
    signal.alarm(3 * TIMEOUT)
    yield
    signal.alarm(0)


@pytest.fixture(autouse=True)
def sockets(monkeypatch, tmp_path):
    """Runs the test in `tmp_path`, and returns a folder whose path is short enough for sockets."""
    for variable in filter(_affects_daglane, list(os.environ)):
        monkeypatch.delenv(variable)
    monkeypatch.setenv(MARK, uuid.uuid4().hex)
    # The tests expect the same on every machine, so they hide its GPUs.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
        monkeypatch.setenv("TMPDIR", folder)
        try:
            yield Path(folder)
            daglane.shutdown()
            eventually(lambda: not marked_processes())
        finally:
            for pid in marked_processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@pytest.fixture
def start_daemon(sockets):
    """Returns a function that starts a daemon with the flags that it is given."""
    daemons = []

    def start(*flags, **options):
        daemons.append(Daemon(sockets / f"daemon{len(daemons)}", *flags, **options))
        return daemons[-1]

    yield start
    daglane.shutdown()
    for each in daemons:
        each.stop()


@pytest.fixture
def daemon(start_daemon, sockets, monkeypatch):
    """Starts a daemon on the node n0, and names it in DAGLANE_ADDRESS."""
    running = start_daemon(f"--listen=unix:{sockets}/daemon.sock", "--node=n0")
    monkeypatch.setenv("DAGLANE_ADDRESS", running.address)
    return running


@pytest.fixture
def start_cluster(start_daemon, sockets):
    """Returns a function that starts that many daemons as one cluster, each with those flags."""

    def start(size, *flags):
        cluster = Cluster(start_daemon, sockets, *flags)
        for _ in range(size):
            cluster.add_node()
        return cluster

    return start


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
