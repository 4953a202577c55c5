"""Under TLS, values cross the network encrypted and authenticated."""

import numpy as np
import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode
from tests.cluster.chains import chain, on
from tests.cluster.network_test import compare_random_graphs, needs_namespaces
from tests.support.cluster import certificate
from tests.support.programs import PATIENCE, eventually

SECRET = b"a secret that is long enough not to occur by chance"


@pytest.fixture
def start_with_tls(start_cluster, tmp_path, monkeypatch):
    def start(size, network=None):
        cert, key = certificate(tmp_path, "cluster", network.hosts if network else ["127.0.0.1"])
        monkeypatch.setenv("DAGLANE_TLS_CA", str(cert))
        return start_cluster(size, f"--tls-cert={cert}", f"--tls-key={key}", network=network)

    return start


@pytest.mark.parametrize(("count", "cases"), [(15, "random graphs*"), (0, "collectives*")])
def test_results_are_as_without_it(start_with_tls, count, cases):
    compare_random_graphs(start_with_tls(3), 0, count, cases)


def test_values_of_many_sizes_pass_through_graphs_and_calls(start_with_tls):
    daglane.init(start_with_tls(2).socket(0))
    far = on(1)
    graph, chance = chain(far, on(0), far), np.random.default_rng(0)
    # They lie around the size of a record, and past what one key may protect.
    for size in (0, 1, 16000, 16384, 16385, 1 << 17, 40 << 20, 5):
        value = chance.integers(0, 256, size, np.uint8)
        for ref in [graph.execute(value), far.echo.remote(value), graph.execute(value)]:
            assert np.array_equal(ref.get(PATIENCE), value)


def test_a_call_that_waits_for_its_turn_holds_up_no_other_clients(start_with_tls, tmp_path):
    daglane.init(start_with_tls(2).socket(0))
    near, far = on(0), on(1)

    def ask_far(gate):
        eventually(gate.exists)
        return far.echo.remote("asked").get()

    graph = far.keep.bind(near.apply.bind(ask_far, InputNode())).compile(order="client")
    graph.execute(tmp_path / "gate")
    checkpoint = far.state.remote("kept")
    with pytest.raises(TimeoutError):
        checkpoint.get(timeout=0.2)
    (tmp_path / "gate").touch()
    assert checkpoint.get(PATIENCE) == ["asked"]


@needs_namespaces
@pytest.mark.parametrize("has_tls", [True, False])
def test_the_network_sees_no_value(network, start_cluster, start_with_tls, has_tls):
    packets = []
    network.tap = lambda packet: packets.append(packet) or packet
    daglane.init((start_with_tls if has_tls else start_cluster)(2, network=network).socket(0))
    near, far = on(0), on(1)
    for value in (SECRET, SECRET * 10_000):
        assert chain(near, far, near).execute(value).get(PATIENCE) == value
        assert near.apply.remote(lambda x: far.echo.remote(x).get(), value).get(PATIENCE) == value
    assert any(SECRET in each for each in packets) == (not has_tls)


@needs_namespaces
def test_a_changed_value_fails_the_graph(network, start_with_tls):
    def swap_two_words(packet):
        """That leaves TCP's checksum right."""
        if len(packet) < 10_000:
            return packet
        return packet[:5000] + packet[5002:5004] + packet[5000:5002] + packet[5004:]

    daglane.init(start_with_tls(2, network=network).socket(0))
    graph = chain(on(0), on(1), on(0))
    value = np.arange(100_000, dtype=np.int16)
    assert np.array_equal(graph.execute(value).get(PATIENCE), value)
    network.tap = swap_two_words
    with pytest.raises(exceptions.DaglaneError, match="connection"):
        graph.execute(value).get(PATIENCE)
