"""A Communicator over a real torch.distributed group."""

import ctypes
import os
import signal
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import daglane
from daglane import collective
from daglane.dag import InputNode, MultiOutputNode
from daglane.exceptions import ActorDiedError, ChannelError, CompileError, TaskError
from tests.support.actors import Probe
from tests.support.programs import eventually

# What the communicators in this process have done.
calls = []


class Gloo(daglane.Communicator):
    def __init__(self, actors):
        self.actors = actors

    def initialize(self, rank):
        assert rank == dist.get_rank()
        calls.append("initialize")

    def get_actor_handles(self):
        return self.actors

    def get_rank(self, actor):
        return self.actors.index(actor)

    def send(self, value, peer_rank):
        calls.append("send")
        dist.send(value, peer_rank)

    def recv(self, shape, dtype, peer_rank, allocator=None):
        calls.append("recv")
        dist.recv(tensor := allocator(shape, dtype), peer_rank)
        return tensor

    def destroy(self):
        calls.append("destroy")


class Unjoinable(Gloo):
    def initialize(self, rank):
        if rank == 1:
            raise OSError("no route")


class Garbling(Gloo):
    def recv(self, *args):
        return super().recv(*args)[1:]


def join(store, rank, size):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)


def calls_here():
    return calls


def calls_of(actor):
    return actor.apply.remote(calls_here).get()


@pytest.fixture
def group(tmp_path):
    def start(size, nodes=None):
        actors = [Probe.options(node=node).remote() for node in nodes or [None] * size]
        store = tmp_path / "store"
        daglane.get([each.apply.remote(join, store, i, size) for i, each in enumerate(actors)])
        return actors

    return start


def ramp(size):
    return {"ramp": torch.arange(size), "also": [torch.ones(2, 3).T, "text"]}


@pytest.mark.parametrize("nodes", [None, ["n1", "n2", "n0"]])
def test_tensors_and_errors_cross_and_every_member_starts_and_ends(group, nodes, request):
    if nodes:
        request.getfixturevalue("cluster")
    a, b, idle = actors = group(3, nodes)
    made = a.apply.bind(ramp, InputNode()).with_tensor_transport(transport=Gloo(actors))
    with b.echo.bind(made).compile() as graph:
        for size in (0, 5, 300_000):
            with pytest.raises(RuntimeError):
                graph.execute(-1).get()
            got = graph.execute(size).get()
            assert torch.equal(got["ramp"], torch.arange(size))
            assert (got["also"][0].shape, got["also"][1]) == ((3, 2), "text")
    assert calls_of(a) == ["initialize", *["send"] * 6, "destroy"]
    assert calls_of(b) == ["initialize", *["recv"] * 6, "destroy"]
    assert calls_of(idle) == ["initialize", "destroy"]


def exchange(a, b, communicator):
    """Each sends to the other before it receives, which only a planned order survives."""
    x = InputNode()
    there, back = (each.echo.bind(x).with_tensor_transport("nccl") for each in (a, b))
    outputs = MultiOutputNode([b.apply.bind(torch.neg, there), a.apply.bind(torch.abs, back)])
    return outputs.compile(_default_communicator=communicator)


def test_a_teardown_in_mid_flight_leaves_the_group_in_step(group):
    actors = group(2)
    for round_number in range(1, 6):
        with exchange(*actors, Gloo(actors)) as graph:
            x = torch.full((50_000,), round_number)
            negated, same = daglane.get(graph.execute(x))
            assert torch.equal(negated, -x)
            assert torch.equal(same, x)
            for _ in range(8):
                graph.execute(torch.zeros(50_000, dtype=torch.int64))


def test_a_members_death_frees_the_other(group, tmp_path):
    a, b = actors = group(2)
    gate = tmp_path / "gate"
    x = InputNode()
    waited = b.gate.bind(x[0])
    sent = a.echo.bind(x[1]).with_tensor_transport(Gloo(actors))
    refs = MultiOutputNode([waited, b.echo.bind(sent)]).execute(gate, torch.ones(3))
    eventually(gate.with_suffix(".waiting").exists)
    daglane.kill(b)
    with pytest.raises(ActorDiedError):
        refs[1].get()
    eventually(lambda: calls_of(a)[-1] == "destroy")


def test_a_communicators_faults_are_named(group):
    a, b = actors = group(2)
    with pytest.raises(ChannelError, match="cannot join its communicator: OSError: no route"):
        exchange(a, b, Unjoinable(actors))
    with pytest.raises(ChannelError, match=r"recv was asked for \(\(3,\)"):
        daglane.get(exchange(a, b, Garbling(actors)).execute(torch.ones(3)))
    with pytest.raises(CompileError, match="the communicator 'Gloo' has no rank for"):
        exchange(a, Probe.remote(), Gloo(actors))
    with pytest.raises(TypeError, match="has no destroy"):
        InputNode().with_tensor_transport(object())


class Collecting(Gloo):
    def allreduce(self, send_buf, recv_buf, op):
        calls.append(f"allreduce {op.name}")
        dist.all_reduce(recv_buf.copy_(send_buf), getattr(dist.ReduceOp, op.name))

    def allgather(self, send_buf, recv_buf):
        calls.append("allgather")
        dist.all_gather_single(recv_buf, send_buf)

    def reducescatter(self, send_buf, recv_buf, op):
        calls.append(f"reducescatter {op.name}")
        dist.reduce_scatter_single(recv_buf, send_buf, getattr(dist.ReduceOp, op.name))


def test_it_runs_collectives_beside_its_edges(group):
    a, b = actors = group(2)
    mine, x = Collecting(actors), InputNode()
    parts = [a.apply.bind(torch.neg, x[0]), b.echo.bind(x[1])]
    largest = collective.allreduce.bind(parts, collective.ReduceOp.MAX, transport=mine)
    gathered = collective.allgather.bind(largest, transport=mine)
    first, second = collective.reducescatter.bind(gathered, transport=mine)
    outputs = MultiOutputNode([b.echo.bind(first.with_tensor_transport(mine)), second])
    with outputs.compile() as graph:
        with pytest.raises(TaskError, match=r"of float32\[3\] by max, but .* of float32\[2\]"):
            daglane.get(graph.execute(torch.ones(2), torch.ones(3)))
        results = daglane.get(graph.execute(torch.tensor([-5.0, 1]), torch.tensor([2.0, 3])))
        assert [each.tolist() for each in results] == [[10, 6]] * 2
    used = ["initialize", "allreduce MAX", "allgather", "reducescatter SUM"]
    assert calls_of(a) == [*used, "send", "destroy"]

    with pytest.raises((TaskError, ChannelError), match=r"Gloo has no allreduce\(\)"):
        collective.allreduce.bind(parts, transport=Gloo(actors))[0].execute(
            x := torch.ones(1), x
        ).get()
    for make, message in [
        (lambda: collective.allreduce.bind(parts[:1], transport=mine), "exactly the actors"),
        (lambda: collective.allgather.bind(parts[::-1], transport=mine), "must be in the order"),
        (lambda: collective.broadcast.bind(parts, transport=mine), "can run only all_reduce"),
        (lambda: collective.allreduce.bind(parts, transport=mine, scale=2), "takes no scale"),
    ]:
        with pytest.raises(CompileError, match=message):
            make()[0].compile()


def delay_commands():
    """Has the worker's thread that reads the daemon's commands sleep for a second."""
    libc, threads = ctypes.CDLL(None), Path("/proc/self/task").iterdir()
    (reader,) = (each for each in threads if (each / "comm").read_text() == "daglane-control\n")
    # A handler's argument is the signal's number, and this signal's is 1.
    libc.signal(signal.SIGHUP, libc.sleep)
    assert libc.tgkill(os.getpid(), int(reader.name), signal.SIGHUP) == 0


@pytest.mark.parametrize("nodes", [None, ["n1", "n0"]])
def test_a_call_after_a_teardown_finds_the_communicator_destroyed(group, nodes, request):
    if nodes:
        request.getfixturevalue("cluster")
    a, b = actors = group(2, nodes)
    with exchange(a, b, Gloo(actors)):
        a.apply.remote(delay_commands).get()
    assert calls_of(a) == ["initialize", "destroy"]
