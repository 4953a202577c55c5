"""Large values on a link so slow that they wait for seconds, and callers that freeze."""

import signal
import subprocess
import sys

import pytest

from tests.support import network as namespaces
from tests.support.cluster import certificate
from tests.support.programs import PATIENCE, eventually, run

pytestmark = pytest.mark.skipif(
    not namespaces.available(), reason="this user may not make network namespaces"
)

# With these, each value takes three times the timeout, and so does a queue of the kernel's.
TIMEOUT, RATE, SIZE = 1, "8mbit", 3 << 20

CLIENT = f"""
import sys, daglane
from daglane.dag import InputNode

@daglane.remote
class Probe:
    def __init__(self, weights=None): pass
    def echo(self, x): return x

daglane.init(sys.argv[1])
far = Probe.options(node="n1")
called, other = far.remote(), far.remote().echo.bind(InputNode()).compile()
assert called.echo.remote(1).get() == other.execute(1).get() == 1
print(flush=True)
input()
assert called.echo.remote(bytes({SIZE})).get() == bytes({SIZE})
assert far.remote(bytes({SIZE})).echo.remote(2).get() == 2
assert other.execute(3).get() == 3
"""


@pytest.fixture
def start_client(network, start_cluster, tmp_path, monkeypatch):
    """Starts two nodes that use TLS, and then a client."""
    cert, key = certificate(tmp_path, "node", network.hosts)
    monkeypatch.setenv("DAGLANE_PEER_TIMEOUT", str(TIMEOUT))
    monkeypatch.setenv("DAGLANE_TLS_CA", str(cert))
    cluster = start_cluster(2, f"--tls-cert={cert}", f"--tls-key={key}", network=network)
    monkeypatch.setenv("DAGLANE_TOKEN_FILE", str(cluster.token_file))
    (tmp_path / "main.py").write_text(CLIENT)
    clients = []

    def start(machine):
        address = cluster.socket(0) if machine == 0 else cluster.daemons[1].address
        command = [*network.within(machine), sys.executable, tmp_path / "main.py", address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        clients.append(subprocess.Popen(command, **pipes))
        assert clients[-1].stdout.readline() == "\n"
        return cluster, clients[-1]

    yield start
    for client in clients:
        client.kill()
        client.communicate()


@pytest.mark.parametrize("machine", [0, 3], ids=["between daemons", "from a remote client"])
def test_large_values_cost_no_connection_and_no_graph(network, start_client, machine):
    _, client = start_client(machine)
    for each in (machine, 1):
        run(*network.within(each), "ip", "link", "set", "wire", "mtu", "1500")
        shape = f"qdisc replace dev wire root tbf rate {RATE} burst 32kb latency 50ms"
        run(*network.within(each), "tc", *shape.split())
    client.communicate("\n", timeout=PATIENCE)
    assert client.returncode == 0


def test_the_session_of_a_remote_client_that_freezes_ends_within_the_timeout(start_client):
    cluster, client = start_client(3)
    assert len(cluster.workers(1)) == 2
    client.send_signal(signal.SIGSTOP)
    # The connection's own pings would take twelve times the timeout.
    eventually(lambda: not cluster.workers(1), patience=8 * TIMEOUT)
