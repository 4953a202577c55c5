"""PyTorch's tensors on GPUs."""

import pytest

import daglane
from daglane import ops
from daglane.collective import together
from daglane.dag import InputNode, MultiOutputNode
from tests.gpu.actors import SIZE, Stage, facts, filled
from tests.gpu.machine import REAL_GPUS, on_gpu

every_way = pytest.mark.parametrize("transport", ["cuda_ipc", "nccl", "shm"])


def stage(gpu, **arguments):
    return Stage.options(**on_gpu(gpu)).remote(**arguments)


def reader_for(transport, **arguments):
    return stage(0 if transport == "cuda_ipc" else 1, **arguments)


def full_of(number, device="cuda"):
    return device, (SIZE,), {number}


@every_way
def test_nested_tensors_arrive_on_their_kind_of_device_and_errors_cross(transport):
    mixed = stage(0).mix.bind(InputNode()).with_tensor_transport(transport)
    graph = reader_for(transport).locate.bind(mixed).compile()
    with pytest.raises(KeyError):
        graph.execute(-1).get()
    assert graph.execute(7).get() == [full_of(7), full_of(1), full_of(2, "cpu")]


@pytest.mark.parametrize(("hint", "device"), [("cpu", "cpu"), ("gpu", "cuda")])
def test_the_hint_can_name_the_device(hint, device):
    mixed = stage(0).mix.bind(InputNode()).with_tensor_transport(device=hint)
    found = stage(0).locate.bind(mixed).execute(7).get()
    assert found == [full_of(number, device) for number in (7, 1, 2)]


def collected(writer, fill, transport, reader):
    """What the reader saw of 12 executions, in none of which a host waits for a GPU."""
    tensor = getattr(writer, fill).bind(InputNode()).with_tensor_transport(transport)
    with reader.collect.bind(tensor).compile(max_inflight=2) as graph:
        for number in range(12):
            graph.execute(number).get()
        return reader.look_at_kept.remote().get()[-12:]


@every_way
@pytest.mark.parametrize("slow", ["writer", "reader"])
def test_the_current_stream_is_honoured_on_both_ends(transport, slow):
    writer = stage(0, own_stream=True, slow=slow == "writer")
    reader = reader_for(transport, own_stream=True, slow=slow == "reader")
    for fill in ("fill", "fill_borrowed"):
        assert collected(writer, fill, transport, reader) == list(map(full_of, range(12)))


@every_way
def test_a_result_from_a_side_stream_is_not_reused_before_it_has_been_read(transport):
    writer = stage(0, slow=True)
    tensor = writer.fill_on_a_side_stream.bind(InputNode()).with_tensor_transport(transport)
    graph = reader_for(transport).look.bind(tensor).compile(max_inflight=8)
    refs = [graph.execute(number) for number in range(8)]
    assert daglane.get(refs) == list(map(full_of, range(8)))


@pytest.mark.parametrize("call", ["borrow_output", "all_reduce"])
def test_what_cannot_be_captured_in_a_cuda_graph_says_so(call):
    actors, given = (stage(0), stage(1)), InputNode()
    graph = MultiOutputNode(
        together([each.capture.bind(each.fill.bind(0), given) for each in actors])
    ).compile()
    with pytest.raises(RuntimeError, match="cannot be captured in a CUDA graph"):
        daglane.get(graph.execute(call))
    assert daglane.get(graph.execute(None)) == ["captured"] * 2


@pytest.mark.skipif(bool(REAL_GPUS), reason="only a stand-in can be told to misbehave")
def test_that_fails_if_the_writers_stream_is_not_waited_for():
    faulty = {"env_vars": {"STANDIN_FAULT": "no_local_waits"}}
    writer = Stage.options(**on_gpu(0), runtime_env=faulty).remote(own_stream=True, slow=True)
    try:
        seen = collected(writer, "fill", "cuda_ipc", stage(0))
    except daglane.exceptions.ActorDiedError as death:
        seen = str(death)
        assert "memory that does not exist at that point" in seen
    assert seen != list(map(full_of, range(12)))


@every_way
def test_kept_tensors_stay_and_no_reader_sees_anothers_change(transport):
    writer, spoiler, keeper = stage(0), reader_for(transport), reader_for(transport)
    tensor = writer.fill_borrowed.bind(InputNode()).with_tensor_transport(transport)
    readers = [writer.spoil.bind(tensor), spoiler.spoil.bind(tensor), keeper.keep.bind(tensor)]
    with MultiOutputNode(readers).compile(max_inflight=2) as graph:
        for number in range(10):
            assert daglane.get(graph.execute(number)) == [full_of(0), full_of(0), None]
    assert keeper.look_at_kept.remote().get() == list(map(full_of, range(10)))


def test_the_client_gets_host_tensors_and_can_send_them_to_a_gpu():
    actor = stage(0)
    assert facts(actor.fill.remote(3).get()) == full_of(3, "cpu")
    tensor = actor.fill.bind(InputNode())
    assert facts(ops.add.bind(tensor, tensor).execute(3).get()) == full_of(6, "cpu")
    look = actor.look.bind(InputNode().with_tensor_transport(device="cuda"))
    assert look.execute(filled(4, "cpu")).get() == full_of(4)
