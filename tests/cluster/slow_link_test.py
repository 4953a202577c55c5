"""Large values on a link that is slow or drops their packets, and callers that freeze."""

import signal
import subprocess
import sys
import time

import pytest

from tests.support import network as namespaces
from tests.support.cluster import certificate
from tests.support.programs import PATIENCE, eventually, run

pytestmark = pytest.mark.skipif(
    not namespaces.available(), reason="this user may not make network namespaces"
)

# With these, each value takes longer than the default peer timeout.
RATE, SIZE = "4mbit", 3 << 20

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
    monkeypatch.setenv("DAGLANE_TLS_CA", str(cert))
    (tmp_path / "main.py").write_text(CLIENT)
    clients = []

    def start(machine, timeout=None):
        if timeout:
            monkeypatch.setenv("DAGLANE_PEER_TIMEOUT", str(timeout))
        cluster = start_cluster(2, f"--tls-cert={cert}", f"--tls-key={key}", network=network)
        monkeypatch.setenv("DAGLANE_TOKEN_FILE", str(cluster.token_file))
        address = cluster.socket(0) if machine == 0 else cluster.daemons[1].address
        command = [*network.within(machine), sys.executable, tmp_path / "main.py", address]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        clients.append(subprocess.Popen(command, text=True, **pipes))
        assert clients[-1].stdout.readline() == "\n"
        return cluster, clients[-1]

    yield start
    for client in clients:
        client.kill()
        client.communicate()


def finish(client):
    _, errors = client.communicate("\n", timeout=PATIENCE)
    assert client.returncode == 0, errors


from_each_kind_of_caller = pytest.mark.parametrize(
    "machine", [0, 3], ids=["between daemons", "from a remote client"]
)


@from_each_kind_of_caller
def test_large_values_cost_no_connection_and_no_graph(network, start_client, machine):
    _, client = start_client(machine)
    for each in (machine, 1):
        run(*network.within(each), "ip", "link", "set", "wire", "mtu", "1500")
        shape = f"qdisc replace dev wire root tbf rate {RATE} burst 32kb latency 50ms"
        run(*network.within(each), "tc", *shape.split())
    finish(client)


@from_each_kind_of_caller
def test_a_request_whose_packets_are_lost_for_a_while_still_arrives(network, start_client, machine):
    cluster, client = start_client(machine, timeout=2)
    port = int(cluster.daemons[1].address.rpartition(":")[2]).to_bytes(2, "big")
    losses = []

    def lose_large_packets(packet):
        """A full queue still has room for small ones, so the peer is never silent."""
        if packet[22:24] != port or len(packet) < 1000:
            return packet
        if losses and time.monotonic() - losses[0] > 2:
            return packet
        losses.append(time.monotonic())
        return None

    network.tap = lose_large_packets
    finish(client)
    assert losses


def test_the_session_of_a_remote_client_that_freezes_ends_within_the_timeout(start_client):
    cluster, client = start_client(3, timeout=1)
    assert len(cluster.workers(1)) == 2
    client.send_signal(signal.SIGSTOP)
    # The connection's own pings would take twelve times the timeout.
    eventually(lambda: not cluster.workers(1), patience=8)
