"""Runs graphs across daemons that talk over TCP on the loopback interface."""

import signal
import socket
import string
import sys

import pytest
from harness.daemons import free_ports, write_certificate, write_token
from harness.grpcurl import Stub
from harness.json_output import assert_includes, by_name
from harness.programs import await_exit, cli, cli_json, inputs, run

import daglane
from daglane.exceptions import DaglaneError
from release_0_1.files import CLUSTERS, PROGRAMS, PROTOS

UNAUTHENTICATED = 16


def test_daemons_listen_where_the_cluster_file_says(start_daemon, graphs, tmp_path, monkeypatch):
    first, second, data = free_ports(3)
    template = string.Template((CLUSTERS / "loopback.yaml").read_text())
    (tmp_path / "c.yaml").write_text(template.substitute(first_port=first, second_port=second))
    monkeypatch.setenv("DAGLANE_TOKEN_FILE", str(write_token(tmp_path / "token")))
    start_daemon("--cluster", "c.yaml", "--node", "n0", "--listen", "default", "--allow-plaintext")
    assert_includes(cli_json("nodes"), {"nodes": [{"name": "n0"}, {"unreachable": str}]})
    cli("nodes", "--wait", 0.01, status=1)

    start_daemon("--cluster", "c.yaml", "--node", "n1", "--data-port", data)
    monkeypatch.setenv("DAGLANE_ADDRESS", f"127.0.0.1:{first}")
    nodes = [{"name": "n0"}, {"name": "n1", "address": f"127.0.0.1:{second}", "gpus": []}]
    assert_includes(cli_json("nodes", "--wait", 60), {"nodes": nodes})
    # The data port is open, and it drops what is not a peer's.
    with socket.create_connection(("127.0.0.1", data)) as connection:
        connection.sendall(b"junk")
    assert cli_json("run", graphs / "far.yaml", *inputs(x=1)) == {"y": 1}


def test_code_and_weights_are_sent_to_the_node_that_needs_them(
    start_cluster, graphs, actor_library
):
    cluster = start_cluster(2, "--cache-size=1GiB")
    command = ["run", graphs / "two_nodes.yaml", "--address", cluster.socket(0)]
    outputs = cli_json(*command, *inputs(x=[1, -2, 3]))
    expected = {
        "r": [40, 40, 120],
        "both.0": [41, 40, 123],
        "total": [61, 60, 183],
        "note": "This file is in the working directory.\n",
        "process": {"node": "n1"},
    }
    assert_includes(outputs, expected)
    assert outputs["process"]["folder"] != str(graphs / "work")
    assert any(path.is_file() for path in cluster.daemons[1].cache.rglob("*"))


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_cache_that_is_too_small_refuses_all_but_shared_folders(
    start_cluster, graphs, actor_library, monkeypatch, is_shared
):
    if is_shared:
        monkeypatch.setenv("DAGLANE_SHARED_FOLDERS", f"/absent:{graphs}")
    cluster = start_cluster(2, "--cache-size=1000")
    command = ["run", graphs / "two_nodes.yaml", "--address", cluster.socket(0)]
    done = cli(*command, *inputs(x=[1, 2, 3]), status=None)
    assert (done.returncode == 0) == is_shared, done.stderr


def test_any_daemon_answers_for_the_cluster_and_nodes_can_be_added(start_cluster, graphs):
    cluster = start_cluster(2)
    cli("submit", graphs / "far.yaml", "--address", cluster.socket(0))
    cluster.add_node()
    third = ["--address", cluster.daemons[2].address, "--token-file", cluster.token_file]
    assert cli_json("exec", "far", *third, *inputs(x=1)) == {"y": 1}
    assert_includes(by_name(cli_json("list", *third)["actors"]), {"far/a": {"node": "n1"}})
    cli("teardown", "far", *third)
    assert cli_json("list", "--address", cluster.socket(0))["graphs"] == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_loss_of_a_node_fails_only_its_graphs(start_cluster, graphs, monkeypatch, number):
    monkeypatch.setenv("DAGLANE_PEER_TIMEOUT", "2")
    cluster = start_cluster(2, "--peer-timeout=2")
    daglane.init(cluster.socket(0))
    far, near = (daglane.load_graph(graphs / name) for name in ("far.yaml", "echo.yaml"))
    assert far.execute(1).get() == 1
    [worker] = [
        actor["pid"]
        for actor in cli_json("list", "--address", cluster.socket(0))["actors"]
        if actor["node"] == "n1"
    ]
    cluster.daemons[1].process.send_signal(number)

    def execute_until_it_fails():
        while True:
            far.execute(1).get()

    try:
        with pytest.raises(DaglaneError, match="n1"):
            execute_until_it_fails()
    finally:
        cluster.daemons[1].stop(signal.SIGKILL)
    await_exit(worker)
    assert near.execute(2).get() == 2


def test_tcp_needs_the_token_for_all_but_a_health_check(start_daemon, tmp_path):
    token, wrong = write_token(tmp_path / "token"), write_token(tmp_path / "wrong")
    assert run("daglaned", "--listen=127.0.0.1:0", status=None).returncode != 0
    address = start_daemon("--listen=127.0.0.1:0", "--token-file", token).address
    cli("list", "--address", address, "--token-file", token)
    cli("list", "--address", address, "--token-file", wrong, status=1)

    stub = Stub(PROTOS, address)
    assert stub.call("grpc.health.v1.Health/Check") == {"status": "SERVING"}
    assert stub.status("List") == UNAUTHENTICATED
    header = f"-H=authorization: Bearer {token.read_text().strip()}"
    assert Stub(PROTOS, address, "-plaintext", header).status("List") == 0


def test_daemons_and_clients_use_tls(start_cluster, tmp_path, monkeypatch):
    certificate, key = write_certificate(tmp_path)
    cluster = start_cluster(2, "--tls-cert", certificate, "--tls-key", key, "--tls-ca", certificate)
    address = cluster.daemons[0].address
    program = [PROGRAMS / "across_nodes.py", address, cluster.token_file, certificate]
    assert run(sys.executable, *program).stdout == "[1, 10]\n[22 44] [44 88]\n"

    ping = ["ping", "--address", address, "--token-file", cluster.token_file]
    cli(*ping, status=1)
    cli(*ping, "--tls-ca", certificate)
    monkeypatch.setenv("DAGLANE_TLS_CA", str(certificate))
    cli(*ping)


def test_a_daemon_finds_itself_among_its_peers(start_daemon, graphs, tmp_path, monkeypatch):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    monkeypatch.setenv("DAGLANE_TOKEN_FILE", str(write_token(tmp_path / "token")))
    monkeypatch.setenv("DAGLANE_ADDRESS", address)
    start_daemon("--peers", address, "--listen", address, "--node", "n1")
    assert_includes(cli_json("nodes", "--wait", 60), {"nodes": [{"name": "n1"}]})
    assert cli_json("run", graphs / "far.yaml", *inputs(x=1)) == {"y": 1}
