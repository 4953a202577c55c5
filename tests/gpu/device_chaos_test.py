"""Faults at random moments, on graphs with GPUs. `./dev chaos` runs it for long."""

from collections import Counter

from tests.endurance.chaos import FAULTS, NODES, PEER_TIMEOUT, Chaos


def test_faults_cause_no_hang_and_no_wrong_tensor(start_cluster, tmp_path):
    cluster = start_cluster(len(NODES), f"--peer-timeout={PEER_TIMEOUT}")
    chaos = Chaos(cluster, tmp_path, "tests.gpu.chaos_client")
    chaos.run()
    events = Counter((tmp_path / "events").read_text().splitlines())
    print(f"The clients' own faults and checks were {events}.")
    assert chaos.checked > FAULTS
    assert set(events) == {"device fault", "teardown in flight", "kept tensor"}
