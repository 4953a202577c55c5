"""What a reader holds when its graph ends, however and whenever that happens."""

import os
import signal
import sys
import time

import pytest

import daglane
from daglane.collective import allreduce
from daglane.dag import InputNode, MultiOutputNode
from daglane.exceptions import ActorDiedError
from tests.gpu.machine import REAL_GPUS, probe, reader_gpu
from tests.support.programs import PATIENCE, ROOT, eventually, run

SIZE, NUMBER = 100_000, 7
# Long enough that whatever ends the graph has happened by then, unless the execution waits.
HOLD_MS = 1200

every_way = pytest.mark.parametrize("way", ["cuda_ipc", "nccl", "all_reduce"])


def kept_by(reader, writer, way, hold):
    """The node at which the reader keeps a tensor full of NUMBER, made after the writer's hold."""
    made = writer.FillWith.bind(SIZE, NUMBER, hold)
    if way == "all_reduce":
        return reader.Keep.bind(allreduce.bind([made, reader.FillWith.bind(SIZE, 0, None)])[1])
    return reader.Keep.bind(made.with_tensor_transport(way))


def kept(reader):
    return reader.KeptBytes.remote().get()


def settle(*actors):
    """Returns once each in turn has done all that it can with what has reached it."""
    for actor in actors * 2:
        actor.Pid.remote().get()


class Gate:
    """Holds a stream until it is opened."""

    def __init__(self, folder):
        self.file = folder / "gate"
        self.path = str(self.file)

    def await_stream(self):
        eventually(self.file.with_suffix(".waiting").exists)

    def open(self):
        self.file.touch()


@every_way
@pytest.mark.parametrize("ending", ["teardown", "restart"])
def test_a_finished_execution_stays_right(way, ending):
    writer, reader = probe(0, max_restarts=1), probe(reader_gpu(way))
    graph = kept_by(reader, writer, way, InputNode()).compile()
    assert graph.execute(HOLD_MS).get() == 1
    if ending == "teardown":
        graph.teardown()
    else:
        daglane.kill(writer, no_restart=False)
    assert kept(reader) == [[NUMBER]]


@pytest.mark.parametrize("way", ["nccl", "all_reduce"])
def test_it_stays_right_when_the_writers_daemon_drains(cluster, way):
    writer, reader = probe(0, node="n1"), probe(1, node="n0")
    graph = kept_by(reader, writer, way, InputNode()).compile()
    assert graph.execute(HOLD_MS).get() == 1
    cluster.signal(1, signal.SIGTERM)
    cluster.daemons[1].process.wait()
    assert kept(reader) == [[NUMBER]]


CLIENT = """
import os, sys
import daglane
from tests.gpu.endings_test import HOLD_MS, InputNode, kept_by, probe

daglane.init(sys.argv[1])
graph = kept_by(daglane.get_actor("reader"), probe(0), sys.argv[2], InputNode()).compile()
graph.execute(HOLD_MS).get()
os._exit(0)
"""


@every_way
def test_it_stays_right_when_its_client_exits(daemon, way):
    daglane.init(daemon.address)
    reader = probe(reader_gpu(way), name="reader", lifetime="detached")
    run(sys.executable, "-c", CLIENT, daemon.address, way, cwd=ROOT)
    assert kept(reader) == [[NUMBER]]


@every_way
def test_a_reader_never_gets_a_dead_writers_unfinished_tensor_and_goes_on(way, tmp_path):
    writer, reader, gate = probe(0, max_restarts=1), probe(reader_gpu(way)), Gate(tmp_path)
    graph = kept_by(reader, writer, way, InputNode()).compile()
    ref = graph.execute(gate.path)
    gate.await_stream()
    # In a collective, both are waiting for the GPU by now, and take no calls.
    if way != "all_reduce":
        settle(writer, reader)
    daglane.kill(writer, no_restart=False)
    with pytest.raises(ActorDiedError):
        ref.get()
    assert kept(reader) == []
    assert graph.execute(None).get() == 1
    assert kept(reader) == [[NUMBER]]


@pytest.mark.parametrize("way", ["nccl", "all_reduce"])
def test_nor_does_a_reader_that_has_not_heard_of_the_writers_abort(start_cluster, way, tmp_path):
    cluster = start_cluster(2, "--peer-timeout=60")
    daglane.init(cluster.socket(0))
    writer, bystander, reader = probe(0, node="n0"), probe(0, node="n0"), probe(1, node="n1")
    gate = Gate(tmp_path)
    outputs = [kept_by(reader, writer, way, InputNode()), bystander.Pid.bind()]
    refs = MultiOutputNode(outputs).compile().execute(gate.path)
    gate.await_stream()
    cluster.signal(1, signal.SIGSTOP)
    daglane.kill(bystander)
    with pytest.raises(ActorDiedError):
        refs[0].get()
    # Nothing shows when the writer has begun to abort, or when the reader has seen the receive end.
    time.sleep(1)
    gate.open()
    settle(writer)
    time.sleep(0.2)
    cluster.signal(1, signal.SIGCONT)
    assert kept(reader) == []


@pytest.mark.parametrize("way", ["cuda_ipc", "nccl"])
def test_a_reader_that_waits_for_a_tensor_serves_its_other_graphs(way, tmp_path):
    writer, reader, gate = probe(0), probe(reader_gpu(way)), Gate(tmp_path)
    other = reader.Bytes.bind(reader.FillWith.bind(SIZE, InputNode(), None)).compile()
    ref = kept_by(reader, writer, way, InputNode()).compile().execute(gate.path)
    gate.await_stream()
    settle(writer, reader)
    assert other.execute(3).get() == [3]
    gate.open()
    assert ref.get() == 1


def test_a_writer_goes_on_when_its_reader_dies_with_work_on_every_slot(tmp_path):
    writer, reader, gate = probe(0), probe(0), Gate(tmp_path)
    sent = writer.FillWith.bind(SIZE, NUMBER, None).with_tensor_transport("cuda_ipc")
    graph = reader.Collect.bind(sent, InputNode()).compile(max_inflight=2)
    daglane.get([graph.execute(gate.path) for _ in range(2)], timeout=PATIENCE)
    ref = graph.execute(gate.path)
    settle(writer, reader)
    daglane.kill(reader)
    with pytest.raises(ActorDiedError):
        ref.get()
    assert writer.Bytes.bind(writer.FillWith.bind(SIZE, 5, None)).execute().get() == [5]


def test_a_borrowed_slot_is_sent_while_the_readers_stream_has_another(tmp_path):
    writer, reader, gate = probe(0), probe(0), Gate(tmp_path)
    sent = writer.FillWith.bind(SIZE, NUMBER, None).with_tensor_transport("cuda_ipc")
    graph = reader.Collect.bind(sent, InputNode()).compile(max_inflight=2)
    assert [graph.execute(gate.path).get(timeout=PATIENCE) for _ in range(2)] == [1, 2]
    gate.open()
    assert kept(reader) == [[NUMBER]] * 2


@pytest.mark.parametrize("way", ["cuda_ipc", "nccl"])
def test_a_tensor_that_is_dropped_during_a_capture_stays_right_and_stops_nothing(way):
    writer, reader = probe(0), probe(reader_gpu(way))
    sent = writer.FillWith.bind(SIZE, InputNode(), None).with_tensor_transport(way)
    graph = reader.CollectAndCapture.bind(sent, 50).compile(max_inflight=1)
    for number in range(6):
        graph.execute(number).get(timeout=PATIENCE)
    assert kept(reader) == [[number] for number in range(6)]


@pytest.mark.skipif(bool(REAL_GPUS), reason="only a stand-in can be told to misbehave")
@pytest.mark.parametrize("way", ["nccl", "all_reduce"])
def test_an_actor_is_restarted_though_nccl_sees_it_go_before_its_daemon_does(way, tmp_path):
    slow_exit = {"env_vars": {"STANDIN_FAULT": "slow_exit"}}
    writer, reader = probe(0, max_restarts=1), probe(1, runtime_env=slow_exit)
    graph = kept_by(reader, writer, way, InputNode()).compile()
    pid, gate = writer.Pid.remote().get(), Gate(tmp_path)
    ref = graph.execute(gate.path)
    gate.await_stream()
    os.kill(pid, signal.SIGSTOP)
    # The reader checks its communicator five times in this while.
    time.sleep(1)
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(ActorDiedError):
        ref.get()
    assert graph.execute(None).get() == 1
