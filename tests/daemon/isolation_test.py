"""One client, actor or graph that misbehaves, or merely is large, harms no other."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import daglane
from daglane.exceptions import ActorDiedError
from tests.endurance.holdings import resident_kib
from tests.support.actors import Probe
from tests.support.programs import (
    PATIENCE,
    ROOT,
    eventually,
    json_lines,
    one_call,
    started,
    write_graph,
)
from tests.support.programs import daglane as cli


def client(daemon, code, **options):
    header = "import sys, daglane\nfrom tests.support.actors import Probe, graph_of\n"
    return subprocess.Popen(
        [sys.executable, "-c", header + code],
        cwd=ROOT,
        env=os.environ | {"DAGLANE_ADDRESS": daemon.address},
        text=True,
        **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | options,
    )


def test_a_death_in_the_middle_of_a_result_is_reported_while_a_forked_child_lives(daemon):
    def fork():
        multiprocessing.get_context("fork").Process(target=time.sleep, args=(1000,)).start()
        return os.getpid()

    daglane.init(daemon.address)
    probe = Probe.remote()
    pid = probe.apply.remote(fork).get(PATIENCE)
    before = resident_kib(daemon.process.pid)
    ref = probe.apply.remote(np.ones, 400 << 20, np.uint8)
    while resident_kib(daemon.process.pid) < before + 20_000 and not ref.ready():
        pass
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(ActorDiedError, match="SIGKILL"):
        probe.echo.remote(1).get(PATIENCE)


def test_a_graph_compiles_while_another_graphs_actors_are_being_started(daemon, tmp_path):
    tasks = [
        {"name": f"t{i}", "actor": f"a{i}", "op": "identity", "args": ["x"]} for i in range(250)
    ]
    path = write_graph(
        tmp_path,
        actors=[{"name": task["actor"]} for task in tasks],
        inputs=[{"name": "x"}],
        tasks=tasks,
        outputs=[task["name"] for task in tasks],
    )
    daglane.init(daemon.address)
    probe = Probe.remote()
    probe.pid.remote().get(PATIENCE)
    children = Path(f"/proc/{daemon.process.pid}/task")

    def num_workers():
        return sum(len((thread / "children").read_text().split()) for thread in children.iterdir())

    with subprocess.Popen(["daglane", "submit", path, "--address", daemon.address]) as large:
        eventually(lambda: num_workers() > 1)
        graph = probe.echo.bind(daglane.dag.InputNode()).compile()
        assert num_workers() < 251
        assert graph.execute(5).get(PATIENCE) == 5
    assert large.returncode == 0


def test_callers_of_a_full_graph_are_served_in_the_order_in_which_they_came(daemon, tmp_path):
    daglane.init(daemon.address)
    probe = Probe.options(name="probe", lifetime="detached").remote()
    with daglane.dag.InputNode() as x:
        output = probe.keep.bind(probe.gate.bind(x))
    output.compile(name="g", lifetime="detached", max_inflight=1)
    first = daglane.get_graph("g").execute(tmp_path / "open")
    eventually((tmp_path / "open.waiting").exists)
    refs = []
    for number in range(64):
        refs.append(daglane.get_graph("g").execute(number))
        # The daemon has read the request by the time that it has dealt with a call after it.
        for _ in range(3):
            daglane.nodes()
    (tmp_path / "open").touch()
    assert daglane.get([first, *refs], timeout=PATIENCE)[1:] == list(range(64))
    served = probe.state.remote("kept").get(PATIENCE)[1:]
    # Requests on different streams may still pass each other on their way to the queue.
    assert max(abs(number - position) for position, number in enumerate(served)) <= 4


PAUSED = """
shared = daglane.get_actor("shared")
graphs = [shared.echo.bind(daglane.dag.InputNode()).compile() for _ in range(40)]
print(flush=True)
sys.stdin.readline()
for graph in graphs:
    try:
        graph.execute(0).get(60)
    except daglane.exceptions.ActorDiedError:
        pass
print([graph.execute(7).get(60) for graph in graphs] == [7] * 40)
"""


def test_a_paused_client_delays_nobody_and_its_graphs_outlast_restarts(daemon):
    daglane.init(daemon.address)
    shared = Probe.options(name="shared", max_restarts=-1).remote()
    graph = shared.apply.bind(daglane.dag.InputNode()).compile()
    with client(daemon, PAUSED) as paused:
        paused.stdout.readline()
        paused.send_signal(signal.SIGSTOP)
        try:
            for _ in range(4):
                with pytest.raises(ActorDiedError):
                    graph.execute(os.abort).get(PATIENCE)
            assert graph.execute(int).get(PATIENCE) == 0
        finally:
            paused.send_signal(signal.SIGCONT)
        assert paused.communicate("\n", PATIENCE)[0] == "True\n"


def test_a_client_that_is_paused_at_any_point_of_compiling_goes_on(daemon):
    code = """
node = Probe.remote().echo.bind(daglane.dag.InputNode())
print(flush=True)
for number in range(300):
    with node.compile() as graph:
        assert graph.execute(number).get(60) == number
"""
    with client(daemon, code) as paused:
        paused.stdout.readline()
        for pause in [0.001] * 100 + [1.2]:
            paused.send_signal(signal.SIGSTOP)
            time.sleep(pause)
            paused.send_signal(signal.SIGCONT)
            time.sleep(0.001)
        assert paused.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    "waiting",
    [
        "Probe.remote()",
        # Only an actor's first call needs the daemon.
        "uncalled.echo.remote(1).get()",
        "uncalled.echo.remote(bytes(50 << 20)).get()",
        "probe.echo.bind(daglane.dag.InputNode()).compile()",
        "graph.teardown()",
        "daglane.nodes()",
        "sys.stdin.read()",
    ],
)
def test_ctrl_c_ends_a_client_whose_daemon_is_frozen(daemon, waiting):
    code = f"""
probe, uncalled, graph = Probe.remote(), Probe.remote(), graph_of("echo")
print(probe.echo.remote(1).get(), flush=True)
sys.stdin.readline()
print(flush=True)
{waiting}
"""
    with client(daemon, code, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            print(file=process.stdin, flush=True)
            process.stdout.readline()
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            # A call's own time limit is 30 s, so that cannot be what ends it.
            assert process.wait(20) == -signal.SIGINT
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        assert process.stderr.read().endswith("KeyboardInterrupt\n")
    eventually(lambda: not any(daemon.listing().values()))


@pytest.mark.parametrize("stream", ["sys.stderr", "open(2, 'w', closefd=False)"])
def test_a_python_client_exits_though_its_standard_error_is_full(daemon, stream):
    code = f"sys.stderr = {stream}\n"
    code += "Probe.remote().apply.remote(print, 'line\\n' * 100_000).get(); daglane.shutdown()"
    with client(daemon, code, stderr=subprocess.PIPE) as process:
        assert process.wait(PATIENCE) == 0
        assert ") line\n" in process.stderr.read()


def test_the_command_line_exits_though_its_standard_error_is_full(tmp_path):
    (tmp_path / "inputs").write_text('{"x": "%s"}\n' % ("line\\n" * 100_000))
    command = ["daglane", "run", one_call(tmp_path, "Print"), "--inputs", tmp_path / "inputs"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        assert process.wait(PATIENCE) == 0
        assert b") line\n" in process.stderr.read()
    eventually(lambda: not started())


def test_inputs_come_from_a_standard_input_that_is_a_socket(tmp_path):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b'{"x": 1}\n{"x": 2}\n')
        threading.Timer(0.1, ours.shutdown, [socket.SHUT_WR]).start()
        done = cli("run", one_call(tmp_path, "Echo"), "--inputs=-", "--json", stdin=theirs)
    assert json_lines(done) == [{"y": 1}, {"y": 2}]


def test_a_stream_through_another_node_runs_no_further_ahead_than_max_inflight(cluster):
    probe = Probe.options(name="p", node="n1", lifetime="detached").remote()
    publish = """
with daglane.dag.InputNode() as x:
    p = daglane.get_actor("p")
    p.apply.bind(bytes, p.keep.bind(x)).compile(name="g", lifetime="detached", max_inflight=2)
"""
    with client(SimpleNamespace(address=cluster.socket(1)), publish) as publisher:
        assert publisher.wait(PATIENCE) == 0
    # Its output is never read, so it soon stops reading the responses.
    target = cluster.socket(0).replace("unix:", "unix://")
    command = ["grpcurl", "-plaintext", "-d", "@", target, "daglane.v1.Daglane/ExecuteStream"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as stalled:
        request = {"graph": "g", "inputs": {"input": {"int_value": 3 << 20}}}
        stalled.stdin.write(json.dumps(request).encode() * 100)
        stalled.stdin.close()
        eventually(lambda: probe.state.remote("kept").get(PATIENCE))
        counts = [len(probe.state.remote("kept").get(PATIENCE)) for _ in range(1000)]
        stalled.kill()
    assert counts[-1] < 20
