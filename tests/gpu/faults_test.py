"""Kernels that fault, and leave their process with no working context."""

import time

import pytest

import daglane
from daglane.collective import allreduce
from daglane.dag import InputNode, MultiOutputNode
from daglane.exceptions import ActorDiedError
from tests.gpu.actors import SIZE, Stage, facts
from tests.gpu.endings_test import Gate
from tests.gpu.machine import on_gpu, probe, reader_gpu
from tests.support.programs import PATIENCE, eventually

# So that the method has returned, and its result has been sent, when the kernel runs.
HOLD_MS = 100


@pytest.mark.parametrize("way", ["cuda_ipc", "nccl", "shm", "all_reduce"])
def test_an_illegal_address_fails_the_graph_and_the_actor_is_restarted(way):
    writer, reader = probe(0, name="writer", max_restarts=1), probe(reader_gpu(way))
    made = writer.FillWith.bind(writer.Fault.bind(SIZE, InputNode(), HOLD_MS), 7, None)
    if way == "all_reduce":
        arrived = allreduce.bind([made, reader.FillWith.bind(SIZE, 0, None)])[1]
    else:
        arrived = made.with_tensor_transport(way)
    graph = reader.Bytes.bind(arrived).compile()
    with pytest.raises(ActorDiedError, match=r"'writer'.*CUDA error 700: an illegal memory access"):
        graph.execute(True).get(timeout=PATIENCE)
    assert graph.execute(False).get() == [7]


def test_so_does_a_fault_that_a_collective_is_the_first_to_meet(tmp_path):
    ranks, gate = [probe(0, max_restarts=1), probe(1)], Gate(tmp_path)
    first, second = (rank.FillWith.bind(SIZE, 1, None) for rank in ranks)
    before = [ranks[0].Fault.bind(SIZE, True, None), ranks[0].Gate.bind(gate.path)]
    sums = allreduce.bind([ranks[0].Echo.bind(first), second])
    refs = MultiOutputNode([sums[1], *before]).compile().execute()
    gate.await_stream()
    # Nothing shows when the kernel has run.
    time.sleep(0.01)
    gate.open()
    with pytest.raises(ActorDiedError, match="illegal memory access"):
        refs[0].get(timeout=PATIENCE)


def test_an_assert_in_pytorch_does_the_same():
    writer = Stage.options(**on_gpu(0), max_restarts=1).remote()
    sent = writer.fill_unless_zero.bind(InputNode()).with_tensor_transport()
    graph = Stage.options(**on_gpu(0)).remote().look.bind(sent).compile()
    with pytest.raises(ActorDiedError, match="device-side assert triggered"):
        graph.execute(0).get(timeout=PATIENCE)
    assert graph.execute(3).get() == ("cuda", (SIZE,), {3})


def test_it_does_so_in_an_actor_that_is_in_no_graph():
    actor = Stage.options(**on_gpu(0), max_restarts=1).remote()
    with pytest.raises(ActorDiedError, match="device-side assert triggered"):
        actor.fill_unless_zero.remote(0).get()
    assert facts(actor.fill_unless_zero.remote(3).get()) == ("cpu", (SIZE,), {3})


def test_a_fault_that_nothing_waits_for_is_found_too(daemon):
    daglane.init(daemon.address)
    actor = probe(0)
    assert actor.Fault.remote(1, True, HOLD_MS).get() == 1
    failure = eventually(lambda: daemon.listing()["actors"][0].get("failure"))
    assert "illegal memory access" in failure


def test_looking_for_faults_does_not_spoil_the_capture_of_a_cuda_graph():
    actor = Stage.options(**on_gpu(0)).remote()
    graph = actor.capture.bind(actor.fill.bind(0), seconds=0.6).compile()
    assert graph.execute().get() == "captured"
