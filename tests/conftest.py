import os
import signal
import tempfile
import uuid
from pathlib import Path

import pytest

import daglane
from tests.support import network
from tests.support.cluster import Cluster
from tests.support.programs import PRODUCT, Daemon, eventually, started

# A shell starts a background job with Ctrl-C ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def sockets(monkeypatch, tmp_path_factory):
    """Gives each test a short folder for sockets, and checks that it leaves nothing running."""
    monkeypatch.setenv("DAGLANE_TEST_MARK", uuid.uuid4().hex)
    monkeypatch.setenv("PATH", f"{PRODUCT}/bin", prepend=os.pathsep)
    for name in ("ADDRESS", "TOKEN_FILE", "TLS_CA", "SHARED_FOLDERS", "PEER_TIMEOUT", "PYTHON"):
        monkeypatch.delenv(f"DAGLANE_{name}", raising=False)
    monkeypatch.delenv("SLURM_STEP_NUM_NODES", raising=False)
    # It must be chosen before TMPDIR is, since it outlasts this test.
    tmp_path_factory.getbasetemp()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
        monkeypatch.setenv("TMPDIR", folder)
        try:
            yield Path(folder)
            daglane.shutdown()
            eventually(lambda: not started())
        finally:
            daglane.shutdown()
            for pid in started():
                os.kill(pid, signal.SIGKILL)


@pytest.fixture
def daemon(sockets):
    running = Daemon(sockets, "--listen", f"unix:{sockets}/d.sock", "--node", "n0")
    yield running
    running.stop()


@pytest.fixture
def start_cluster(sockets):
    """Takes a Cluster's arguments, but for the folder."""
    clusters = []

    def start(*args, **options):
        clusters.append(Cluster(sockets, *args, **options))
        return clusters[-1]

    yield start
    daglane.shutdown()
    for each in clusters:
        each.stop()


@pytest.fixture
def cluster(start_cluster):
    """Three nodes on loopback, with this process as a client on n0."""
    running = start_cluster(3)
    daglane.init(running.socket(0))
    return running


@pytest.fixture(params=["one node", "two nodes", "through gRPC"])
def place(request, sockets, start_cluster):
    """Connects this process in each way that decides how its calls travel.

    It gives the options for the actor with a given number. Of two nodes, actor 0 is on the far one.
    """
    if request.param == "two nodes":
        daglane.init(start_cluster(2).socket(0))
        yield lambda index: {"node": f"n{(index + 1) % 2}"}
        return
    if request.param == "through gRPC" and not network.available():
        pytest.skip("this user may not make a network namespace")
    # A client cannot attach to a daemon in another network namespace.
    within = network.UNSHARE if request.param == "through gRPC" else ()
    running = Daemon(sockets, "--listen", f"unix:{sockets}/d.sock", within=within)
    daglane.init(running.address)
    yield lambda _index: {}
    daglane.shutdown()
    running.stop()
