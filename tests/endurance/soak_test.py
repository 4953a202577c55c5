"""Memory and descriptors stay flat. `./dev soak` runs it for long."""

import os
import resource
import subprocess
import sys

import pytest

import daglane
from tests.endurance.holdings import descriptors, mappings, resident_kib, threads
from tests.support.programs import PATIENCE, PROBE, ROOT, eventually, one_call, started

EXECUTIONS = int(os.environ.get("DAGLANE_EXECUTIONS", "500000"))
ROUNDS = int(os.environ.get("DAGLANE_ROUNDS", "200"))
GRAPHS = int(os.environ.get("DAGLANE_GRAPHS", "100"))


def check_flat(what, work, amount):
    """Between the first fifth of the work and its end."""

    def holdings():
        pids = [os.getpid(), *sorted(started())]
        return [(descriptors(pid).total(), len(mappings(pid))) for pid in pids], list(
            map(resident_kib, pids)
        )

    work(amount // 5)
    before, memory_before = holdings()
    work(amount - amount // 5)
    eventually(lambda: all(now <= then for now, then in zip(holdings()[0], before, strict=True)))
    memory_after = holdings()[1]
    print(
        f"\n{amount} {what}: descriptors, mappings {before}; KiB {memory_before} to {memory_after}"
    )
    assert all(now < then + 2048 for now, then in zip(memory_after, memory_before, strict=True))


@pytest.mark.parametrize("lifetime", [None, "detached"])
def test_executions(tmp_path, lifetime):
    graph = daglane.load_graph(one_call(tmp_path, "Echo"), lifetime=lifetime)

    def execute(count):
        for first in range(0, count, 8):
            refs = list(map(graph.execute, range(first, first + 8)))
            assert [ref.get() for ref in refs] == list(range(first, first + 8))

    check_flat(f"executions ({lifetime or 'owned'})", execute, EXECUTIONS // (4 if lifetime else 1))


def test_calls():
    actor = daglane.cpp(PROBE).remote()

    def call(count):
        for first in range(0, count, 1000):
            sent = [*range(first, first + 999), bytes(200_000)]
            assert daglane.get(list(map(actor.Echo.remote, sent))) == sent

    check_flat("calls", call, EXECUTIONS // 2)


def test_compiling_and_tearing_down(tmp_path):
    lasting = daglane.remote(type("Lasting", (), {"echo": lambda self, x: x})).remote()
    path = one_call(tmp_path, "Echo")
    daglane.load_graph(path, lifetime="detached")

    def cycle(count):
        for number in range(count):
            shared = lasting.echo.bind(daglane.dag.InputNode())
            with daglane.load_graph(path) as own, shared.compile() as borrowed:
                assert own.execute(number).get() == number
                assert borrowed.execute(bytes(50_000)).get() == bytes(50_000)
            assert daglane.get_graph("g").execute(bytes(50_000)).get() == bytes(50_000)
        # It has dealt with the last teardown once it answers.
        lasting.echo.remote(0).get()

    check_flat("rounds", cycle, ROUNDS)


CROWD = """
import sys, daglane
from tests.support.programs import PROBE
me = int(sys.argv[1])
own = daglane.cpp(PROBE).remote().Echo.bind(daglane.dag.InputNode()).compile()
graphs = {number: daglane.get_graph(f"g{number}") for number in range(me % 4, 100, 4)}
print(flush=True)
sys.stdin.read()
for turn in range(10):
    refs = {number: graph.execute(1000 * me + turn) for number, graph in graphs.items()}
    assert all(ref.get() == 1000 * me + turn + 1_000_000 * number for number, ref in refs.items())
    assert own.execute(turn).get() == turn
"""


def test_100_graphs_and_32_clients_share_a_daemon(daemon, monkeypatch):
    monkeypatch.setenv("DAGLANE_ADDRESS", daemon.address)
    for number in range(100):
        node = daglane.ops.add.bind(daglane.dag.InputNode(), 1_000_000 * number)
        node.compile(name=f"g{number}", lifetime="detached")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    clients = [
        subprocess.Popen([sys.executable, "-c", CROWD, str(me)], **pipes) for me in range(32)
    ]
    assert [client.stdout.readline() for client in clients] == [b"\n"] * 32
    assert len(daemon.listing()["graphs"]) == 132
    for client in clients:
        client.stdin.close()
    assert [client.wait(PATIENCE) for client in clients] == [0] * 32


@pytest.mark.filterwarnings("ignore:.*is not detached")
@pytest.mark.parametrize("place", ["one node", "through gRPC"], indirect=True)
def test_many_graphs_actors_and_streams_need_no_more_threads(place):
    """Each handle has shared memory or a gRPC stream of its own."""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    daglane.ops.add.bind(daglane.dag.InputNode(), 1).compile().teardown()
    pids = [*started("daglaned"), os.getpid()]
    idle = list(map(threads, pids))
    actors = [daglane.cpp(PROBE).remote() for _ in range(GRAPHS // 5)]
    graphs = [
        actors[number % len(actors)]
        .Echo.bind(daglane.dag.InputNode())
        .compile(name=f"g{number}", lifetime="detached")
        for number in range(GRAPHS)
    ]
    most = idle
    for turn in range(10):
        refs = [graph.execute(turn + number) for number, graph in enumerate(graphs)]
        refs += [actor.Echo.remote(turn) for actor in actors]
        most = list(map(max, most, map(threads, pids)))
        expected = [*range(turn, turn + GRAPHS), *[turn] * len(actors)]
        assert daglane.get(refs, timeout=PATIENCE) == expected
    print(
        f"\n{GRAPHS} graphs and handles, {len(actors)} actors: the daemon's and the client's"
        f" threads {idle} to at most {most}; the daemon has {resident_kib(pids[0])} KiB"
    )
    assert all(now <= then + 10 for now, then in zip(most, idle, strict=True))
