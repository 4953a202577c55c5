"""The "daglane" backend of torch.distributed: its operations, and how they fail."""

import gc
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import daglane
from daglane.collective import together
from daglane.dag import InputNode, MultiOutputNode
from daglane.exceptions import ActorDiedError, InvalidArgumentError
from tests.support.cluster import certificate
from tests.support.manual import blocks
from tests.support.programs import PATIENCE, eventually, run
from tests.torch.operations import check_all, transfers
from tests.torch.ranks import Rank, on_each, place, start_ranks

NODES = {"one node": ["n0", "n0", "n0"], "two nodes": ["n1", "n0", "n1"]}


@pytest.fixture(autouse=True)
def gloo_on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.fixture
def two_nodes(start_cluster):
    running = start_cluster(2)
    daglane.init(running.socket(0))
    return running


@pytest.fixture(params=NODES)
def ranks(request, two_nodes):
    return start_ranks(NODES[request.param])


def total(value=1.0, shape=()):
    dist.all_reduce(tensor := torch.full(shape, value))
    return tensor.sum().item()


def fail():
    raise KeyError("no such sample")


def receive_from(source, shape=(1,)):
    dist.recv(tensor := torch.empty(shape), source)
    return tensor.tolist()


def error_of(ref):
    with pytest.raises(dist.DistBackendError) as raised:
        ref.get(timeout=PATIENCE)
    return str(raised.value.cause)


def waiting_of(cluster, actor):
    return json.loads(cluster(0, "describe", actor._client.name, "--json").stdout)["waiting"]


def test_every_operation_gives_the_right_values(ranks):
    assert on_each(ranks, check_all) == [0, 1, 2]


def disagree(case):
    rank, size = place()
    odd = rank == 2
    if case == "shape":
        dist.all_reduce(torch.ones(3 if odd else 2))
    elif case == "dtype":
        dist.broadcast(torch.ones(2, dtype=torch.int32 if odd else torch.float32), 0)
    elif case == "op":
        dist.barrier() if odd else dist.all_reduce(torch.ones(2), dist.ReduceOp.MAX)
    elif case == "root":
        dist.reduce(torch.ones(2), 1 if odd else 0)
    else:
        dist.all_gather([torch.ones(2) for _ in range(size)], torch.ones(3 if odd else 2))


def check_disagreements(ranks):
    for case, both in {
        "shape": r"rank 2 .* all_reduce of float32\[3\] by sum, but rank 0 .* of float32\[2\]",
        "dtype": r"rank 2 .* broadcast of int32\[2\] from rank 0, but rank 0 .* of float32\[2\]",
        "op": r"rank 2 .* calls barrier, but rank 0 .* calls all_reduce of float32\[2\] by max",
        "root": r"rank 2 .* calls reduce to rank 1 of .*, but rank 0 .* calls reduce to rank 0",
        "list": r"rank 2 .* sends float32\[3\] to rank 0 .*, which expects float32\[2\]",
    }.items():
        for ref in [each.run.remote(disagree, case) for each in ranks]:
            with pytest.raises(dist.DistBackendError, match=both):
                ref.get(timeout=PATIENCE)
        assert on_each(ranks, total) == [3] * 3


def check_raises(ranks):
    # A method that raises on every rank leaves them in step.
    for ref in [each.run.remote(fail) for each in ranks for _ in range(20)]:
        with pytest.raises(KeyError):
            ref.get()
    assert on_each(ranks, total) == [3] * 3

    # Rank 1's next call must not pair with the call that it left, and rank 2 is never called.
    waiting = ranks[0].run.remote(total)
    ranks[1].run.remote(fail)
    for ref in (waiting, ranks[1].run.remote(total, 100.0), ranks[2].run.remote(total)):
        assert "rank 1 (actor 'Rank@" in error_of(ref)
        assert "has raised in 'run': KeyError: 'no such sample'" in error_of(ref)

    for blocked in (receive_from, lambda peer: dist.send(torch.ones(10**7), peer), dist.new_group):
        daglane.torch.init_process_group(ranks)
        waiting = ranks[0].run.remote(blocked, [0, 1] if blocked is dist.new_group else 1)
        ranks[1].run.remote(fail)
        assert "has raised in 'run': KeyError" in error_of(waiting)

    daglane.torch.init_process_group(ranks)
    for each in ranks:
        (each.other if each is ranks[1] else each.run).remote(fail)
    for ref in [each.run.remote(total) for each in ranks]:
        assert "has raised in" in error_of(ref)


def check_raises_in_different_calls(ranks):
    def train(fails_before, fails_after):
        return (fails_before and fail(), total(), fails_after and fail())[1]

    daglane.torch.init_process_group(ranks)
    first, *others = ranks
    first.run.remote(train, False, True)
    stranded = first.run.remote(train, False, False)
    for each in others:
        for fails_before in (False, True, False):
            each.run.remote(train, fails_before, False)
    assert "has raised in 'run'" in error_of(stranded)


def check_leaving(ranks):
    def send_and_leave():
        dist.isend(torch.ones(2_000_000), 0)
        dist.destroy_process_group()
        gc.collect()

    daglane.torch.init_process_group(ranks)
    ranks[1].run.remote(send_and_leave).get()
    assert ranks[0].run.remote(receive_from, 1, (2_000_000,)).get() == [1] * 2_000_000
    ranks[2].run.remote(dist.send, torch.ones(2), 0)
    assert "sends float32[2] to rank 0" in error_of(ranks[0].run.remote(receive_from, None))
    daglane.torch.init_process_group(ranks)
    ranks[1].run.remote(dist.destroy_process_group).get()
    assert "has destroyed the process group" in error_of(ranks[0].run.remote(total))


# Those that a rank has kept.
groups = []


def use_old_group():
    groups.pop().allreduce([torch.ones(1)]).get_future().wait()


def pair_up():
    store = dist.group.WORLD._store
    if dist.get_rank() == 0:
        store.wait(["left"])
    pair = dist.new_group([0, 1])
    if dist.get_rank() == 2:
        dist.destroy_process_group()
        store.set("left", "")
    else:
        dist.all_reduce(torch.ones(1), group=pair, async_op=True).wait()
        groups.append(pair)


def check_destroyed_groups(ranks):
    daglane.torch.init_process_group(ranks)
    on_each(ranks, pair_up)
    daglane.torch.init_process_group(ranks)
    with pytest.raises(RuntimeError, match="has aborted the process group"):
        ranks[0].run.remote(use_old_group).get(timeout=PATIENCE)


def check_timeouts(ranks):
    for blocked, name in ((total, "all_reduce"), (lambda: receive_from(2), "recv")):
        daglane.torch.init_process_group(ranks)
        on_each(ranks, lambda: dist.group.WORLD.set_timeout(timedelta(seconds=0.3)))
        assert f"timed out after 0.3 s, while its {name} waits for rank" in error_of(
            ranks[0].run.remote(blocked)
        )
    daglane.torch.init_process_group(ranks)
    waiting = ranks[0].run.remote(lambda: dist.barrier(timeout=timedelta(seconds=0.2)))
    assert "timed out after 0.2 s" in error_of(waiting)


def test_failures_name_their_rank(ranks, two_nodes):
    check_disagreements(ranks)
    check_raises(ranks)
    check_leaving(ranks)
    check_raises_in_different_calls(ranks)
    check_destroyed_groups(ranks)
    check_timeouts(ranks)

    daglane.torch.init_process_group(ranks)
    waiting = [ranks[0].run.remote(total), ranks[2].run.remote(receive_from, 0)]
    names = [f"rank {rank} (actor '{each._client.name}')" for rank, each in enumerate(ranks)]
    expected = f"all_reduce waits for {names[1]} and {names[2]}"
    eventually(lambda: waiting_of(two_nodes, ranks[0]) == expected)
    eventually(lambda: waiting_of(two_nodes, ranks[2]) == f"recv waits for {names[0]}")
    with pytest.raises(ActorDiedError):
        ranks[1].run.remote(lambda: os.kill(os.getpid(), signal.SIGKILL)).get()
    for ref in waiting:
        assert "rank 1 (actor" in error_of(ref)
        assert "has died: its worker was killed by signal 9" in error_of(ref)
    assert waiting_of(two_nodes, ranks[0]) == ""


def step(bad, number):
    """Execution `number` gives 3 * number, unless a rank raises before, between or after."""
    rank, _ = place()
    sums = []
    for stage in range(3):
        if (rank, stage) in bad:
            fail()
        sums += [total(float(number), (3000,)) / 3000] if stage < 2 else []
    return sums


def test_a_raise_in_a_graph_fails_only_its_execution(ranks):
    x = InputNode()
    calls = [each.run.bind(step, x[0], x[1]) for each in ranks]
    faults = [[], [(1, 0)], [(1, 0)], [(0, 1), (2, 1)], [], [(2, 2)], [(0, 0), (1, 0), (2, 0)], []]
    for outputs in (calls, together([each.run.bind(step, x[0], x[1]) for each in ranks])):
        with MultiOutputNode(outputs).compile() as graph:
            runs = [(bad, n, graph.execute(bad, n)) for n, bad in enumerate(faults * 10)]
            for bad, number, refs in runs:
                for rank, ref in enumerate(refs):
                    if any(who == rank or stage < 2 for who, stage in bad):
                        with pytest.raises(daglane.exceptions.TaskError, match="no such sample"):
                            ref.get(timeout=PATIENCE)
                    else:
                        assert ref.get(timeout=PATIENCE) == [3 * number] * 2
        assert on_each(ranks, total) == [3] * 3


def test_a_task_that_one_rank_skips_is_never_paired_with_a_later_one(two_nodes):
    a, b = start_ranks(["n0", "n0"])
    x = InputNode()
    checked = Rank.options(node="n0").remote().run.bind(lambda n: 1.0 / n, x)
    graph = MultiOutputNode([a.run.bind(total, checked), b.run.bind(total, x)]).compile()
    assert daglane.get(graph.execute(1.0)) == [2, 2]
    _, stranded = graph.execute(0.0)
    eventually(lambda: "waits for rank 0" in waiting_of(two_nodes, b))
    graph.execute(1.0)
    assert "are in different executions of a graph" in error_of(stranded)
    graph.teardown()

    daglane.torch.init_process_group([a, b])
    sent = b.run.bind(lambda n: dist.send(torch.tensor([n]), 0), x)
    graph = MultiOutputNode([a.run.bind(lambda _: receive_from(1), checked), sent]).compile()
    assert graph.execute(1.0)[0].get() == [1]
    graph.execute(0.0)
    assert "are in different executions of a graph" in error_of(graph.execute(2.0)[0])
    graph.teardown()

    # A thread of the actor's own does not say which execution it works for.
    def on_a_thread(number, fails):
        return fail() if fails else ThreadPoolExecutor().submit(total, number).result()

    daglane.torch.init_process_group([a, b])
    parts = InputNode()
    calls = [a.run.bind(on_a_thread, parts[0], False), b.run.bind(on_a_thread, parts[0], parts[1])]
    graph = MultiOutputNode(calls).compile()
    assert daglane.get(graph.execute(1.0, False)) == [2, 2]
    for ref in [graph.execute(2.0, True)[0], *graph.execute(3.0, False)]:
        assert "has raised in" in error_of(ref)


@daglane.remote
class Joiner:
    def __init__(self, store, rank, size, backend="daglane", seconds=PATIENCE):
        timeout = timedelta(seconds=seconds)
        dist.init_process_group(backend, f"file://{store}", timeout, size, rank)
        self.total = total(rank + 1.0)

    def result(self):
        return self.total


def test_constructors_can_join_with_pytorchs_own_call(two_nodes, tmp_path):
    backend = "cpu:daglane,cuda:nccl"
    joiners = [
        Joiner.options(node=f"n{rank}").remote(tmp_path / "store", rank, 2, backend)
        for rank in range(2)
    ]
    assert daglane.get([each.result.remote() for each in joiners]) == [3, 3]

    lonely = Joiner.remote(tmp_path / "lonely", 0, 2, seconds=0.2)
    with pytest.raises(ActorDiedError, match=r"rank 0 timed out after 0\.2 s, while it waited"):
        lonely.result.remote().get()
    for each in [Joiner.remote(tmp_path / "sizes", rank, rank + 2) for rank in range(2)]:
        with pytest.raises(ActorDiedError, match=r"gives its size as \d, but rank"):
            each.result.remote().get()


@pytest.mark.parametrize("lost", [0, 1])
def test_a_lost_node_is_named(two_nodes, lost):
    ranks = start_ranks(["n1" if rank == lost else "n0" for rank in range(2)])
    waiting = ranks[1 - lost].run.remote(total)
    eventually(lambda: waiting_of(two_nodes, ranks[1 - lost]))
    two_nodes.signal(1, signal.SIGKILL)
    assert f"rank {lost} " in error_of(waiting)
    assert "has been lost with its node" in error_of(waiting)


def test_it_works_under_tls_and_leaves_nothing_behind(start_cluster, sockets):
    cert, key = certificate(sockets, "node")
    cluster = start_cluster(2, f"--tls-cert={cert}", f"--tls-key={key}")
    daglane.init(cluster.socket(0))
    ranks = start_ranks(["n0", "n1"])
    on_each(ranks, transfers)
    assert on_each(ranks, total, 1.0, (10**6,)) == [2e6] * 2
    on_each(ranks, dist.destroy_process_group)

    def channels():
        with open("/proc/self/maps") as maps:
            return maps.read().count("daglane-channel")

    eventually(lambda: on_each(ranks, channels) == [0, 0])


def test_bad_lists_of_actors_are_refused(two_nodes):
    actor, several = Rank.remote(), Rank.options(replicas=2).remote()
    for actors, message in [
        ([], "at least one actor"),
        ([actor, actor], "listed twice"),
        ([several], "Pass daglane.replicas"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            daglane.torch.init_process_group(actors)


@pytest.mark.parametrize("imports", ["daglane, torch", "torch, daglane"])
def test_outside_an_actor_it_says_what_to_do(imports):
    program = f"""
import {imports}
dist = torch.distributed
dist.init_process_group("daglane", store=dist.HashStore(), rank=0, world_size=1)
"""
    assert "only inside Daglane actors" in run(sys.executable, "-c", program, status=1).stderr


def test_the_manuals_example():
    assert run(sys.executable, "-c", blocks("pytorch.md", "python")[0]).stdout == "[3.0, 3.0]\n"
