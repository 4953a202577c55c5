"""A published graph is replaced while it serves."""

import contextlib
import itertools
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode
from tests.service.versions import health, probes
from tests.serving.stages import Stage, await_holding, get
from tests.support.programs import PATIENCE, eventually, json_lines, one_call, started


def describe(daemon, name="model"):
    return json.loads(daemon("describe", name, "--json").stdout)


def call_from_handle(is_over):
    """Keeps several executions in flight, and gives the outputs of each."""
    graph, answers, numbers = daglane.get_graph("model"), [], itertools.count()
    while not is_over.is_set():
        answers += map(get, [graph.execute(next(numbers)) for _ in range(6)])
    return answers


def call_from_command(is_over, *flags):
    """The same through `daglane exec`, which a TCP address makes use gRPC."""
    command = ["daglane", "exec", "model", "--inputs", "-", "--json", *flags]
    answers = []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as caller:
        while not is_over.is_set():
            caller.stdin.writelines(f'{{"x": {len(answers) + i}}}\n' for i in range(6))
            answers += (list(json.loads(caller.stdout.readline()).values()) for _ in range(6))
        caller.stdin.close()
    assert caller.returncode == 0
    return answers


@pytest.mark.parametrize("nodes", [("n0", "n0"), ("n1", "n0")], ids=["one node", "two nodes"])
def test_no_request_fails_and_each_runs_on_one_version(start_cluster, tmp_path, nodes):
    cluster = start_cluster(len(set(nodes)))
    daglane.init(cluster.socket(0))
    cluster(0, "submit", probes(tmp_path, 1, nodes=nodes))
    is_over, last = threading.Event(), 8
    remote = f"--address={cluster.daemons[-1].address}", f"--token-file={cluster.token_file}"
    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call_from_handle, is_over) for _ in range(2)]
        callers.append(pool.submit(call_from_command, is_over, *remote))
        try:
            for version in range(2, last + 1):
                # Any daemon takes it, and the actors change places.
                path = probes(tmp_path, version, nodes=nodes[:: (-1) ** version])
                done = cluster(
                    version % len(cluster.daemons), "submit", path, "--replace", "--json"
                )
                assert json_lines(done) == [{"name": "model", "version": version}]
                assert get(daglane.get_graph("model").execute(0)) == [0, version, version]
        finally:
            is_over.set()
        for caller in callers:
            numbers, firsts, seconds = zip(*caller.result(PATIENCE), strict=True)
            assert numbers == tuple(range(len(numbers)))
            assert firsts == seconds == tuple(sorted(firsts))
            assert len(set(firsts)) > 1
    eventually(lambda: len(started("daglane-worker")) == 2)
    assert "drain cut short" not in cluster.log(0)


def test_the_old_version_finishes_its_requests_while_the_new_one_serves(daemon, tmp_path):
    daglane.init(daemon.address)
    daemon("submit", probes(tmp_path, 1))
    gate = tmp_path / "gate"
    held = daglane.get_graph("model").execute(str(gate))
    await_holding(gate)
    daemon("submit", probes(tmp_path, 2), "--replace")
    assert get(daglane.get_graph("model").execute(0)) == [0, 2, 2]
    assert "version 2, and 1 draining" in daemon("list").stdout
    gate.touch()
    assert get(held)[1:] == [1, 1]
    eventually(lambda: describe(daemon)["draining_versions"] == 0)
    assert [each["name"] for each in describe(daemon)["actors"]] == ["model:v2/a", "model:v2/b"]


def test_the_old_version_ends_when_its_time_is_up(daemon, tmp_path):
    daglane.init(daemon.address)
    daemon("submit", probes(tmp_path, 1))
    graph, gate = daglane.get_graph("model"), tmp_path / "gate"
    held = graph.execute(str(gate))
    await_holding(gate)
    daemon("submit", probes(tmp_path, 2), "--replace", "--drain=50ms")
    with pytest.raises(exceptions.DaglaneError, match="its time to drain ran out"):
        get(held)
    assert get(graph.execute(0)) == [0, 2, 2]
    eventually(lambda: len(started("daglane-worker")) == 2)


def test_a_stream_stays_on_its_version(place):
    def publish(step):
        actor = Stage.options(name=f"step{step}", lifetime="detached", **place(0)).remote()
        with InputNode() as n:
            total = actor.apply.bind(lambda n: n + step, n)
            done = actor.apply.bind(lambda n: n >= 1000, total)
        node = total.repeat(feed={n: total}, until=done)
        return node.compile(name="counter", lifetime="detached", replace=True)

    graph = publish(1)
    old = graph.stream(0)
    assert next(old) == 1
    publish(10)
    assert list(graph.stream(0)) == list(range(10, 1001, 10))
    assert list(old) == list(range(2, 1001))


@pytest.mark.parametrize("init", [{"throw": "no weights"}, {"crash": True}])
def test_a_version_that_does_not_start_changes_nothing(daemon, tmp_path, init):
    daglane.init(daemon.address)
    daemon("submit", probes(tmp_path, 1))
    graph, before = daglane.get_graph("model"), describe(daemon)["actors"]
    refusal = daemon("submit", probes(tmp_path, 2, init=init), "--replace", status=1).stderr
    assert "'b'" in refusal or "/b'" in refusal
    assert get(graph.execute(0)) == [0, 1, 1]
    assert describe(daemon)["actors"] == before
    assert len(started("daglane-worker")) == 2


@contextlib.contextmanager
def starting(daemon, tmp_path, version, *flags):
    """While the block runs, that version's second actor is in its constructor."""
    gate = tmp_path / f"constructed{version}"
    path = probes(tmp_path, version, init={"gate": str(gate)})
    command = ["daglane", "submit", path, "--address", daemon.address, *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as submit:
        await_holding(gate)
        try:
            yield submit
        finally:
            gate.touch()


def test_health_follows_a_graph(daemon, tmp_path):
    check = "grpc.health.v1.Health/Check"
    assert "NotFound" in daemon.rpc(check, {"service": "model"}, status=64 + 5)
    with starting(daemon, tmp_path, 1):
        assert health(daemon, "model") == "NOT_SERVING"
        assert health(daemon, "") == "SERVING"
        assert (
            "is still starting"
            in daemon("submit", probes(tmp_path, 2), "--replace", status=1).stderr
        )
    assert health(daemon, "model") == "SERVING"
    with starting(daemon, tmp_path, 2, "--replace"):
        assert health(daemon, "model") == "SERVING"
        again = daemon("submit", probes(tmp_path, 3), "--replace", status=1)
        assert "is being replaced already" in again.stderr
    daemon("teardown", "model")
    daemon.rpc(check, {"service": "model"}, status=64 + 5)


def test_watching_a_graphs_health(daemon, tmp_path):
    command = daemon.grpcurl_command("grpc.health.v1.Health/Watch")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as watcher:
        try:
            watcher.stdin.write('{"service": "model"}')
            watcher.stdin.close()
            statuses = (line.split('"')[3] for line in watcher.stdout if "status" in line)
            assert next(statuses) == "SERVICE_UNKNOWN"
            with starting(daemon, tmp_path, 1):
                assert next(statuses) == "NOT_SERVING"
            assert next(statuses) == "SERVING"
        finally:
            watcher.kill()


def test_a_teardown_ends_every_version(daemon, tmp_path):
    daglane.init(daemon.address)
    daemon("submit", probes(tmp_path, 1))
    held = daglane.get_graph("model").execute(str(tmp_path / "gate"))
    await_holding(tmp_path / "gate")
    daemon("submit", probes(tmp_path, 2), "--replace")
    with starting(daemon, tmp_path, 3, "--replace") as submit:
        daemon("teardown", "model")
        assert submit.wait(PATIENCE) == 1
    with pytest.raises(exceptions.DaglaneError, match="torn down"):
        get(held)
    assert daemon.listing()["graphs"] == []
    eventually(lambda: not started("daglane-worker"))


def test_a_handle_does_not_follow_to_other_inputs_or_outputs(daemon, tmp_path):
    daglane.init(daemon.address)
    graph = daglane.load_graph(probes(tmp_path, 1), lifetime="detached")
    other = one_call(tmp_path, "Add", inputs=("a", "b"), name="model")
    assert daglane.load_graph(other, lifetime="detached", replace=True).execute(1, 2).get() == 3
    with pytest.raises(exceptions.DaglaneError, match="Find it by its name again"):
        get(graph.execute(0))


def test_a_request_outlives_the_version_after_its_own(daemon, tmp_path):
    daglane.init(daemon.address)
    graph = daglane.load_graph(probes(tmp_path, 1), lifetime="detached")
    held = graph.execute(str(tmp_path / "gate"))
    await_holding(tmp_path / "gate")
    daemon("submit", probes(tmp_path, 2), "--replace")
    daemon("submit", one_call(tmp_path, "Echo", name="model"), "--replace")
    assert describe(daemon)["draining_versions"] == 2
    (tmp_path / "gate").touch()
    assert get(held)[1:] == [1, 1]
    eventually(lambda: describe(daemon)["draining_versions"] == 0)


def test_a_handle_keeps_its_order_with_calls_as_actors_come_and_go(daemon, tmp_path):
    def publish(first, second):
        node = second.run.bind(first.run.bind(InputNode()))
        return node.compile(name="model", lifetime="detached", replace=True)

    daglane.init(daemon.address)
    a, b, c = (Stage.options(name=name, lifetime="detached").remote() for name in "abc")
    graph = publish(a, b)
    publish(b, c)
    a.run.remote(tmp_path / "never")
    b.run.remote(tmp_path / "gate")
    b.run.remote("call")
    execution = graph.execute("execution")
    # After half a second, the client leaves the waiting to the actors.
    with pytest.raises(TimeoutError):
        execution.get(timeout=1)
    (tmp_path / "gate").touch()
    assert get(execution) == "execution"
    assert get(b.seen.remote()) == ["held", "call", "execution"]


def test_a_failed_graph_can_be_replaced(daemon, tmp_path):
    daglane.init(daemon.address)
    daemon("submit", probes(tmp_path, 1))
    daglane.kill(daglane.get_actor("model/a"))
    eventually(lambda: health(daemon, "model") == "NOT_SERVING")
    daemon("submit", probes(tmp_path, 2), "--replace")
    assert get(daglane.get_graph("model").execute(0)) == [0, 2, 2]


def test_names_and_misuse(daemon, tmp_path):
    daglane.init(daemon.address)
    path = probes(tmp_path, 1)
    assert daemon("submit", path, "--name", "other", "--replace").stdout == "other\n"
    assert "Replace it" in daemon("submit", path, "--name", "other", status=1).stderr
    assert "--replace" in daemon("submit", path, "--drain=1s", status=2).stderr
    with pytest.raises(exceptions.InvalidArgumentError, match="needs lifetime='detached'"):
        daglane.load_graph(path, replace=True)
