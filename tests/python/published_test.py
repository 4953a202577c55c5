"""Published graphs, as clients on their daemon's node reach them: through shared memory."""

import json
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode, MultiOutputNode
from tests.endurance.holdings import descriptors, mappings, resident_kib
from tests.support.actors import Probe, in_channel
from tests.support.programs import PATIENCE, ROOT, Daemon, await_stillness, eventually


def detached_probe():
    return Probe.options(name="probe", lifetime="detached").remote()


def described(daemon):
    return json.loads(daemon("describe", "g", "--json").stdout)["stats"]


def publish(node, **settings):
    return node.compile(name="g", lifetime="detached", **settings)


@pytest.fixture
def start_client(daemon):
    """Runs a program that has the graph `g` as `graph`, and returns once it has printed a line."""
    daglane.init(daemon.address)
    clients = []

    def start(program):
        preamble = (
            f"import daglane\ndaglane.init({daemon.address!r})\ngraph = daglane.get_graph('g')\n"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        clients.append(
            subprocess.Popen([sys.executable, "-c", preamble + program], cwd=ROOT, **pipes)
        )
        assert clients[-1].stdout.readline() == "\n"
        return clients[-1]

    yield start
    for client in clients:
        client.kill()
        client.communicate()


def test_results_lie_in_shared_memory_and_may_be_kept():
    graph = publish(detached_probe().echo.bind(InputNode()), max_inflight=2)
    kept = [graph.execute(np.full(100_000, number)).get() for number in range(20)]
    assert in_channel(kept[0])
    graph.teardown()
    assert [set(array.tolist()) for array in kept] == [{number} for number in range(20)]


@pytest.mark.parametrize("seed", range(3))
def test_each_handle_gets_its_own_outputs_in_any_order_of_fetching(seed):
    rng, given, actor = random.Random(seed), InputNode(), detached_probe()
    publish(MultiOutputNode([actor.echo.bind(given[key]) for key in range(3)]), max_inflight=3)
    handles, pending = [daglane.get_graph("g") for _ in range(4)], []
    for number in range(300):
        inputs = [(number, key, bytes(rng.choice([0, 0, 300, 70_000]))) for key in range(3)]
        pending += zip(rng.choice(handles).execute(*inputs), inputs, strict=True)
        rng.shuffle(pending)
        while len(pending) > rng.randrange(40):
            ref, expected = pending.pop()
            assert ref.get(PATIENCE) == expected


def test_a_graph_with_no_input():
    graph = publish(detached_probe().tick.bind())
    assert [graph.execute().get(PATIENCE) for _ in range(3)] == [1, 2, 3]


def test_clients_take_turns(tmp_path):
    actor = detached_probe()
    first = publish(actor.keep.bind(actor.gate.bind(InputNode())), max_inflight=4)
    second, third = daglane.get_graph("g"), daglane.get_graph("g")
    refs = [first.execute(tmp_path / "gate"), *map(first.execute, "aaa")]
    eventually((tmp_path / "gate.waiting").exists)
    refs += [*map(second.execute, "bbbb"), *map(third.execute, "cccc")]
    (tmp_path / "gate").touch()
    daglane.get(refs, PATIENCE)
    ran = "".join(actor.state.remote("kept").get()[1:]).replace("a", "")
    assert ran.index("c") <= 2
    assert ran.rindex("b") >= 5


FLOOD = """
import itertools
print(flush=True)
for number in itertools.count():
    refs = [graph.execute((number, bytes(size))) for size in (0, 3_000_000, 300)]
    assert [ref.get()[0] for ref in refs] == [number] * 3
"""


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL])
def test_a_client_that_stalls_or_dies_at_any_moment_affects_no_other(start_client, daemon, fault):
    graph = publish(detached_probe().echo.bind(InputNode()), max_inflight=2)
    assert graph.execute(bytes(3_000_000)).get(PATIENCE)
    pid, rng = daemon.process.pid, random.Random(0)
    before = descriptors(pid)
    clients = []
    for _ in range(4):
        clients.append(start_client(FLOOD))
        time.sleep(rng.random() / 20)
        clients[-1].send_signal(fault)
        assert [graph.execute(number).get(PATIENCE) for number in range(50)] == list(range(50))
    if fault == signal.SIGSTOP:
        await_stillness([pid], "daglane-data")
        clients[0].send_signal(signal.SIGCONT)
        with pytest.raises(subprocess.TimeoutExpired):
            clients[0].wait(0.3)
    for client in clients:
        client.kill()
    eventually(lambda: descriptors(pid) <= before)


OVERDUE = """
import pathlib
folder, second = pathlib.Path(input()), daglane.get_actor("probe")
second.gate.remote(folder / "gate")
second.tick.remote(bytes(8 << 20))
try:
    graph.execute(folder / "started").get()
except daglane.exceptions.CancelledError as error:
    print(error, flush=True)
"""


@pytest.mark.parametrize("order", ["graph", "none"])
def test_an_execution_whose_calls_stop_coming_is_skipped(start_client, daemon, tmp_path, order):
    first = Probe.options(lifetime="detached", name="first").remote()
    touched = first.apply.bind(lambda path: path.touch(), InputNode())
    graph = publish(detached_probe().tick.bind(touched), order=order)
    client = start_client("print(flush=True)" + OVERDUE)
    print(tmp_path, file=client.stdin, flush=True)
    eventually((tmp_path / "started").exists)
    client.send_signal(signal.SIGSTOP)
    (tmp_path / "gate").touch()
    assert graph.execute(tmp_path / "other").get(PATIENCE) == 1
    # Under `none`, that one has overtaken it.
    eventually(lambda: all(each["executions"] == 2 for each in described(daemon)["actors"]))
    client.send_signal(signal.SIGCONT)
    assert "follow calls from the same client, which stopped arriving" in client.stdout.readline()


def test_requests_wait_in_their_clients_channel(start_client, daemon, tmp_path):
    actor = detached_probe()
    graph = publish(
        actor.apply.bind(lambda x: len(str(x)[:1]), actor.gate.bind(InputNode())), max_inflight=8
    )
    held = [graph.execute(tmp_path / "gate") for _ in range(8)]
    eventually((tmp_path / "gate.waiting").exists)
    before = resident_kib(daemon.process.pid)
    client = start_client(
        "import numpy\nrefs = [graph.execute(numpy.ones(1 << 20)) for _ in range(8)]\n"
        "print(flush=True)\nprint(daglane.get(refs))"
    )
    await_stillness([daemon.process.pid], "daglane-data")
    assert resident_kib(daemon.process.pid) - before < 20 << 10
    (tmp_path / "gate").touch()
    assert client.stdout.readline() == f"{[1] * 8}\n"
    assert daglane.get(held, PATIENCE) == [1] * len(held)


def test_what_a_client_submits_just_before_it_exits_still_runs(start_client):
    actor = detached_probe()
    publish(actor.keep.bind(InputNode()))
    start_client("import os\nprint(flush=True)\ngraph.execute('last')\nos._exit(0)").wait(PATIENCE)
    eventually(lambda: actor.state.remote("kept").get() == ["last"])


def test_a_full_budget_fails_no_execution_that_fits_the_graphs_own_channels(sockets):
    daemon = Daemon(sockets, "--listen", f"unix:{sockets}/d.sock", "--shm-budget=8MiB")
    daglane.init(daemon.address)
    publish(detached_probe().apply.bind(len, InputNode()), max_inflight=1)
    handles = [daglane.get_graph("g") for _ in range(4)]
    assert [each.execute(bytes(3 << 20)).get(PATIENCE) for each in handles] == [3 << 20] * 4
    daglane.shutdown()
    daemon.stop()


def test_the_end_of_the_graph_is_the_result_of_every_later_execution(daemon, tmp_path):
    daglane.init(daemon.address)
    publish(detached_probe().gate.bind(InputNode()), max_inflight=2)
    graph = daglane.get_graph("g")
    done, held = graph.execute(1), graph.execute(tmp_path / "gate")
    eventually((tmp_path / "gate.waiting").exists)
    daemon("teardown", "g")
    (tmp_path / "gate").touch()
    for ref in [held, *map(graph.execute, range(10))]:
        with pytest.raises(exceptions.GraphClosedError, match="'g' was torn down"):
            ref.get(PATIENCE)
    assert done.get() == 1
    eventually(lambda: not any("channel" in line for line in mappings(daemon.process.pid)))


def test_a_daemon_that_dies_fails_what_is_in_flight(daemon, tmp_path):
    daglane.init(daemon.address)
    graph = publish(detached_probe().gate.bind(InputNode()))
    held = graph.execute(tmp_path / "gate")
    eventually((tmp_path / "gate.waiting").exists)
    daemon.process.kill()
    for ref in (held, graph.execute(1)):
        with pytest.raises(exceptions.DaemonError):
            ref.get(PATIENCE)


def test_a_daemon_that_was_given_up_on_gives_no_late_result_to_another_execution(
    start_cluster, monkeypatch
):
    monkeypatch.setenv("DAGLANE_PEER_TIMEOUT", "1")
    cluster = start_cluster(1)
    daglane.init(cluster.daemons[0].address, token_file=cluster.token_file)
    graph = publish(detached_probe().echo.bind(InputNode()))
    assert in_channel(graph.execute(np.ones(1000)).get(PATIENCE))
    cluster.signal(0, signal.SIGSTOP)
    with pytest.raises(exceptions.DaemonError, match="stopped answering"):
        graph.execute("first").get(PATIENCE)
    cluster.signal(0, signal.SIGCONT)
    await_stillness([cluster.daemons[0].process.pid], "daglane-data")
    with pytest.raises(exceptions.DaemonError):
        graph.execute("second").get(PATIENCE)


def test_a_handle_costs_its_client_three_descriptors():
    publish(detached_probe().echo.bind(InputNode()))
    before = descriptors(os.getpid()).total()
    handles = [daglane.get_graph("g") for _ in range(20)]
    assert [each.execute(1).get() for each in handles] == [1] * 20
    assert descriptors(os.getpid()).total() - before <= 3 * 20 + 1
