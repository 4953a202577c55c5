"""describe, top, traces, metrics and doctor."""

import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from collections import Counter

import pytest

import daglane
from daglane import collective
from daglane.dag import InputNode, MultiOutputNode
from tests.cluster.chains import chain_file
from tests.support import programs
from tests.support.actors import Probe
from tests.support.programs import PATIENCE, PROBE, Daemon, eventually, one_call, write_graph

ODD = 'a"b\\n\n<b>{x}%'


@pytest.fixture
def cluster(start_cluster):
    started = start_cluster(2)
    daglane.init(started.socket(0))
    return started


def await_stats(cluster, graph, doing):
    """Through the daemon that does not hold the graph."""

    def read():
        stats = json.loads(cluster(1, "describe", graph.name, "--json").stdout)["stats"]
        return stats if [actor["doing"] for actor in stats["actors"]] == doing else None

    return eventually(read)


def test_describe_says_which_task_holds_up_the_graph(cluster, tmp_path):
    a, b, c = (
        Probe.options(name=name, node=f"n{node}").remote() for name, node in ("a0", "b1", "c0")
    )
    first = a.echo.bind(InputNode())
    counts = [a.tick.bind(first), b.tick.bind(b.gate.bind(first))]
    graph = MultiOutputNode([c.echo.bind(collective.allreduce.bind(counts)[0])]).compile()
    daglane.get(graph.execute(bytes(1000)))
    assert await_stats(cluster, graph, ["idle"] * 3)["holdup"] == ""

    refs = [graph.execute(each)[0] for each in (tmp_path / "gate", 1, 2)]
    doing = [
        "waiting for the other ranks of 'all_reduce.0'",
        "running 'gate'",
        "waiting for 'all_reduce.0' from 'a'",
    ]
    await_stats(cluster, graph, doing)
    time.sleep(0.1)
    stats = await_stats(cluster, graph, doing)
    assert stats["holdup"].startswith(
        "execution 1 waits for actor 'b' (node n1), which is running 'gate' (for "
    )
    assert stats["actors"][1]["seconds"] > 0.09
    assert stats["actors"][1]["busy_seconds"] > 0.09
    assert (stats["submitted"], stats["finished"]) == (4, 1)
    assert [(each["value"], each["values"], each["queued"]) for each in stats["channels"]] == [
        ("input", 4, 2),
        ("echo", 2, 0),
        ("all_reduce.0", 1, 0),
        ("echo_2", 1, 0),
    ]
    assert stats["channels"][0]["bytes"] > 1016
    assert "Now execution 1 waits for actor 'b'" in cluster(0, "describe", graph.name).stdout

    call = c.gate.remote(tmp_path / "call")
    eventually((tmp_path / "call.waiting").exists)
    (tmp_path / "gate").touch()
    stats = await_stats(cluster, graph, ["idle", "idle", "running an ordinary call of 'gate'"])
    assert "actor 'c'" in stats["holdup"]
    (tmp_path / "call").touch()
    assert daglane.get([call, *refs])[1:] == [4, 6, 8]


def test_describe_names_a_stopped_worker_and_a_silent_node(cluster):
    actor = Probe.options(node="n1").remote()
    graph, pid = actor.echo.bind(InputNode()).compile(), actor.pid.remote().get()
    os.kill(pid, signal.SIGSTOP)
    ref = graph.execute(1)
    assert "stopped" in await_stats(cluster, graph, ["stopped by a signal or a debugger"])["holdup"]
    cluster.signal(1, signal.SIGSTOP)
    assert "on a node that does not answer" in cluster(0, "describe", graph.name).stdout
    cluster.signal(1, signal.SIGCONT)
    os.kill(pid, signal.SIGCONT)
    assert ref.get() == 1


def test_top_shows_rates_and_percentiles(cluster):
    graph = Probe.options(node="n1").remote().apply.bind(time.sleep, InputNode()).compile(name=ODD)
    command = [
        "daglane",
        "top",
        "--count=2",
        "--interval=0.5",
        "--json",
        "--address",
        cluster.socket(1),
    ]
    top = subprocess.Popen(command, stdout=subprocess.PIPE)
    while top.poll() is None:
        graph.execute(0.01).get()
    screen = json.loads(top.stdout.readlines()[1])
    assert [node["name"] for node in screen["nodes"]] == ["n0", "n1"]
    [shown] = screen["graphs"]
    assert shown["name"] == graph.name
    stats, [actor] = shown["stats"], shown["stats"]["actors"]
    # A sleep is never shorter than it was asked to be.
    assert 0 < stats["rate"] < 110
    assert 0.01 <= actor["p50"] <= actor["p99"]
    assert 0.01 <= stats["p50"] <= stats["p99"]
    assert 0.007 * actor["rate"] < actor["busy_share"] < 1.1
    assert stats["channels"][0]["byte_rate"] == pytest.approx(8 * stats["rate"], abs=50)
    text = cluster(0, "top", graph.name, "--count=1", "--interval=0.01").stdout
    assert "\n<b>" not in text
    assert re.search(r"ACTOR +NODE +EXECUTIONS +P50 +P99 +BUSY", text)


def read_trace(path):
    """By thread, its slices; and for each arrow, the names of the threads at its ends."""
    events = json.loads(path.read_text())["traceEvents"]
    threads = {
        each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"
    }
    slices, ends = {name: [] for name in threads.values()}, {}
    for each in events:
        if each["ph"] == "X":
            own = slices[threads[each["tid"]]]
            assert not own or own[-1]["ts"] + own[-1]["dur"] <= each["ts"] + 0.01
            own.append(each)
        elif each["ph"] in "sf":
            assert slices[threads[each["tid"]]][-1]["ts"] == each["ts"]
            ends.setdefault(each["id"], {})[each["ph"]] = threads[each["tid"]]
    return slices, Counter((each.get("s"), each.get("f")) for each in ends.values())


def test_a_trace_follows_each_execution_across_nodes(cluster, tmp_path):
    cluster(
        0,
        "run",
        chain_file(tmp_path, "01"),
        "--input=x=1",
        "--repeat=50",
        "--trace",
        tmp_path / "t.json",
    )
    slices, arrows = read_trace(tmp_path / "t.json")
    assert arrows == {("client", "a0"): 50, ("a0", "a1"): 50, ("a1", "client"): 50}
    steps = [
        (each["cat"], each["name"], each["args"]["execution"])
        for each in slices["a1"]
        if each["cat"] != "waiting"
    ]
    one = [("transfer", "receive t0"), ("computing", "y"), ("transfer", "send y")]
    assert steps == [(*step, number) for number in range(50) for step in one]


def test_tracing_a_running_graph(cluster, tmp_path):
    graph = (
        Probe.options(name=ODD, node="n1").remote().apply.bind(time.sleep, InputNode()).compile()
    )
    graph.execute(0).get()
    with graph.trace(tmp_path / "t.json"):
        assert (
            "being traced already"
            in cluster(1, "trace", graph.name, tmp_path / "u", status=1).stderr
        )
        for _ in range(2):
            graph.execute(0.02).get()
            time.sleep(0.01)
    slices, _ = read_trace(tmp_path / "t.json")
    assert [each["dur"] >= 20_000 for each in slices[ODD] if each["cat"] == "computing"] == [
        True
    ] * 2
    assert any(each["name"] == "wait for input" and each["dur"] >= 9000 for each in slices[ODD])

    command = [
        "daglane",
        "trace",
        graph.name,
        tmp_path / "u.json",
        "--seconds=1000",
        "--address",
        cluster.socket(1),
    ]
    tracer = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert "tracing" in tracer.stderr.readline()
    graph.execute(0).get()
    tracer.send_signal(signal.SIGINT)
    assert tracer.wait(PATIENCE) == 0
    assert read_trace(tmp_path / "u.json")[1] == {("client", ODD): 1, (ODD, "client"): 1}
    with pytest.raises(ValueError, match="cannot write"), graph.trace(tmp_path / "no/such"):
        pass


def test_a_trace_keeps_what_led_up_to_a_crash(tmp_path):
    lines = '{"x": 1}\n{"x": "crash"}\n'
    programs.daglane(
        "run",
        one_call(tmp_path, "Crash"),
        "--inputs=-",
        "--trace",
        tmp_path / "t",
        input=lines,
        status=1,
    )
    last = read_trace(tmp_path / "t")[0]["probe"][-1]
    assert (last["name"], last["args"]["execution"]) == ("receive x", 1)


def test_a_trace_goes_on_across_restarts(cluster, tmp_path):
    actor = Probe.options(name="frail", node="n1", max_restarts=2).remote()
    graph = actor.apply.bind(lambda x: x or os.abort(), InputNode()).compile()
    with graph.trace(tmp_path / "t"):
        for life in range(3):
            assert daglane.get([graph.execute(1) for _ in range(5)]) == [1] * 5
            if life < 2:
                with pytest.raises(daglane.exceptions.ActorDiedError):
                    graph.execute(0).get()
    assert read_trace(tmp_path / "t")[1] == {("client", "frail"): 17, ("frail", "client"): 15}


def test_a_graph_without_counters(tmp_path):
    path = one_call(tmp_path, "Echo", options={"counters": False})
    assert programs.daglane("run", path, "--input=x=1", "--deadline=100").stdout == "y = 1\n"
    assert (
        "keeps no counters"
        in programs.daglane("run", path, "--input=x=1", "--trace", tmp_path / "t", status=2).stderr
    )


def test_metrics(sockets, tmp_path):
    daemon = Daemon(sockets, "--metrics=127.0.0.1:0", stderr=subprocess.PIPE, text=True)
    url = daemon.process.stderr.readline().split()[-1]
    fields = {"actors": [{"name": ODD, "cpp": PROBE}], "inputs": [{"name": "x"}], "outputs": ["y"]}
    tasks = [{"name": "y", "actor": ODD, "method": "Positive", "args": ["x"]}]
    daemon("submit", write_graph(tmp_path, tasks=tasks, **fields))
    daemon("exec", "g", "--inputs=-", input='{"x": 1}\n{"x": 2}\n{"x": 0}\n', status=1)
    port = int(re.search(r":(\d+)/", url)[1])
    # Callers that say nothing, or junk, hold up no other.
    idle = [socket.create_connection(("127.0.0.1", port)) for _ in range(40)]
    idle[-1].sendall(bytes(20_000))
    page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read().decode()

    label = r'(\w+)="((?:[^"\\\n]|\\["\\n])*)"'
    samples = {}
    for line in page.splitlines():
        if not line.startswith(("# ", "exposer_")):
            name, labels, *_, number = re.fullmatch(
                rf"daglane_(\w+)\{{((?:{label},?)+)\}} (\S+)", line
            ).groups()
            values = [json.loads(f'"{text}"') for _, text in re.findall(label, labels)]
            samples[(name, *values)] = float(number)
    assert samples["executions_finished_total", "g"] == 3
    assert samples["failed_outputs_total", "g"] == 1
    assert samples["channel_bytes_total", "g", "x", "0"] == 24
    assert ("actor_busy_seconds_total", "g", ODD) in samples
    assert (
        1
        <= samples["execution_seconds_count", "g"]
        == samples["execution_seconds_bucket", "g", "+Inf"]
    )
    for each in idle:
        each.close()
    assert daemon.stop() == 0


def findings(done):
    return {(each["node"], each["check"]): each for each in json.loads(done.stdout)["findings"]}


def test_doctor_finds_nothing_wrong_with_a_private_daemon():
    found = findings(programs.daglane("doctor", "--json"))
    wanted = ("workers", "OpenBLAS", "Python actors", "shared memory")
    assert [each["verdict"] for each in found.values() if each["check"] in wanted] == ["ok"] * 4


def test_doctor_says_how_to_mend_what_it_finds(start_cluster):
    cluster = start_cluster(3, "--shm-budget=1000TiB")
    programs.run("prlimit", "--pid", cluster.daemons[1].process.pid, "--nofile=300")
    assert findings(cluster(0, "doctor", "--json"))["n2", "data from n1"]["verdict"] == "ok"
    cluster.signal(2, signal.SIGKILL)
    cluster.daemons[2].process.wait()
    found = findings(cluster(0, "doctor", "--json", status=1))
    assert "Lower daglaned's --shm-budget" in found["n0", "shared memory"]["remedy"]
    assert "of 300 in use" in found["n1", "descriptors"]["found"]
    assert "ulimit" in found["n1", "descriptors"]["remedy"]
    assert found["n2", "daemon"]["verdict"] == "problem"
    assert "-> Start daglaned there" in cluster(0, "doctor", status=1).stdout
