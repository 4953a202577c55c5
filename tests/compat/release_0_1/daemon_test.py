"""Starts and stops `daglaned` with each of its flags for one node."""

import http.client
import json
import re
import signal
import socket
import subprocess

import pytest
from harness.daemons import free_ports
from harness.grpcurl import Stub
from harness.programs import TIMEOUT, cli, cli_json, eventually, inputs, run, start

import daglane
from release_0_1.files import PROTOS

NOT_SERVING = {"status": "NOT_SERVING"}


def test_a_plain_daemon_is_found_at_the_default_address(start_daemon, sockets, graphs):
    daemon = start_daemon()
    path = sockets / "daglane/daemon.sock"
    assert daemon.address == f"unix:{path}"
    assert path.stat().st_mode & 0o077 == 0
    cli("submit", graphs / "echo.yaml")
    assert cli_json("exec", "echo", "--address", "default", *inputs(x=1)) == {"y": 1}
    assert socket.gethostname().startswith(cli_json("nodes")["nodes"][0]["name"])
    daglane.init("default")
    assert daglane.get_graph("echo").execute(2).get() == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_and_its_address_file_goes(daemon, graphs, number):
    cli("submit", graphs / "echo.yaml")
    assert daemon.stop(number) == 0
    assert not daemon.address_file.exists()
    cli("ping", status=1)


def test_it_refuses_a_live_daemons_socket_and_replaces_a_dead_ones(daemon, start_daemon):
    assert run("daglaned", "--listen", daemon.address, status=None).returncode != 0
    cli("ping")
    daemon.stop(signal.SIGKILL)
    start_daemon("--listen", daemon.address)
    cli("ping")


def test_it_can_stop_when_its_standard_input_closes(start_daemon):
    daemon = start_daemon("--exit-with-stdin", stdin=subprocess.PIPE)
    cli("ping")
    daemon.process.stdin.close()
    assert daemon.process.wait(TIMEOUT) == 0


def test_sigterm_refuses_new_work_and_lets_what_is_in_flight_finish(start_daemon, graphs, gate):
    daemon = start_daemon("--grace", 3600)
    stub = Stub(PROTOS, daemon.address)
    cli("submit", graphs / "blocking.yaml")
    command = start("daglane", "exec", "blocking", "--json", *inputs(x=gate.path))
    gate.await_entry()
    daemon.process.terminate()
    eventually(lambda: stub.call("grpc.health.v1.Health/Check") == NOT_SERVING)
    new_work = ["run", graphs / "echo.yaml", "--address", daemon.address, *inputs(x=1)]
    eventually(lambda: cli(*new_work, status=None).returncode == 1)
    gate.open()
    assert json.loads(command.communicate(timeout=TIMEOUT)[0]) == {"y": gate.path}
    assert daemon.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize(("grace", "number"), [(0, signal.SIGTERM), (3600, signal.SIGINT)])
def test_it_stops_with_work_in_flight(start_daemon, graphs, gate, grace, number):
    daemon = start_daemon("--grace", grace)
    cli("submit", graphs / "blocking.yaml")
    command = start("daglane", "exec", "blocking", *inputs(x=gate.path))
    gate.await_entry()
    daemon.stop(number)
    command.communicate(timeout=TIMEOUT)
    assert command.returncode == 1


@pytest.mark.parametrize(
    ("flags", "budget"),
    [([], 64 << 20), (["--shm-budget=50MB"], 50_000_000), (["--shm-budget=40000000"], 40_000_000)],
)
def test_the_budget_comes_from_the_flag_or_the_environment(
    start_daemon, monkeypatch, flags, budget
):
    monkeypatch.setenv("DAGLANE_SHM_BUDGET", "64MiB")
    start_daemon(*flags)
    [node] = cli_json("top", "--count", 1, "--interval", 0.01)["nodes"]
    assert node["shm_budget_bytes"] == budget


def test_metrics_are_served_for_prometheus(start_daemon, graphs):
    [port] = free_ports(1)
    start_daemon("--metrics", f"127.0.0.1:{port}")
    cli("submit", graphs / "echo.yaml")
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)
    connection.request("GET", "/metrics")
    page = connection.getresponse().read().decode()
    connection.close()
    assert '"echo"' in page
    explained = set(re.findall(r"^# HELP (\w+) ", page, re.MULTILINE))
    for name in re.findall(r"^\w+", page, re.MULTILINE):
        assert {name, re.sub("_(bucket|count|sum)$", "", name)} & explained
