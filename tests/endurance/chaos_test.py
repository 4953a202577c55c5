"""Faults at random moments, on graphs with no GPU. `./dev chaos` runs it for long."""

from tests.endurance.chaos import FAULTS, NODES, PEER_TIMEOUT, Chaos


def test_faults_cause_no_hang_no_wrong_result_and_no_leak(start_cluster, tmp_path):
    cluster = start_cluster(len(NODES), f"--peer-timeout={PEER_TIMEOUT}")
    chaos = Chaos(cluster, tmp_path, "tests.endurance.client")
    chaos.run()
    assert chaos.checked > FAULTS
