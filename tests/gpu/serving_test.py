"""Batches, streams, replicas and async methods, with tensors that stay on GPUs."""

import asyncio

import pytest

import daglane
from daglane.collective import together
from daglane.dag import InputNode, MultiOutputNode
from tests.gpu.actors import SIZE, Stage, facts, filled
from tests.gpu.machine import on_gpu, reader_gpu
from tests.support.programs import PATIENCE


@daglane.remote
class Layer(Stage):
    @daglane.method(batch=4)
    def fill_all(self, numbers):
        self.hold()
        return list(map(filled, numbers))

    @daglane.method(batch=4)
    def sum_all(self, tensors):
        return list(map(self.sum_in_place, tensors))

    @daglane.method(batch=4)
    def read_all(self, tensors):
        assert all(tensor.is_cuda for tensor in tensors)
        return [facts(tensor)[2].pop() for tensor in tensors]


@daglane.remote
class AsyncLayer(Stage):
    async def fill_later(self, number):
        await asyncio.sleep(0.001 * (number % 3))
        return self.fill(number)


@pytest.mark.parametrize("order", ["graph", "none"])
def test_a_tensor_and_pipeline_parallel_model_streams_in_batches(order):
    ranks = [Layer.options(**on_gpu(gpu)).remote(slow=gpu == 1) for gpu in range(2)]
    head = Layer.options(**on_gpu(2)).remote()
    with InputNode() as x:
        sums = together([rank.sum_all.bind(rank.fill_all.bind(x)) for rank in ranks])
        doubled = head.read_all.bind(sums[0].with_tensor_transport("nccl"))
        outputs = MultiOutputNode([doubled, ranks[1].read_all.bind(sums[1])])
    graph = outputs.repeat(feed={x: doubled}, max_steps=4).compile(order=order)
    streams = {number: graph.stream(number) for number in range(1, 15)}
    for number, stream in streams.items():
        assert list(stream) == [[number << step] * 2 for step in range(1, 5)]


@pytest.mark.parametrize("way", ["cuda_ipc", "nccl"])
@pytest.mark.parametrize("is_async", [False, True])
def test_replicas_stand_behind_a_gpu_edge(way, is_async):
    source = (AsyncLayer if is_async else Layer).options(**on_gpu(0)).remote(slow=True)
    readers = Layer.options(replicas=2, **on_gpu(reader_gpu(way))).remote()
    tensor = (source.fill_later if is_async else source.fill).bind(InputNode())
    graph = readers.look.bind(tensor.with_tensor_transport(way)).compile(max_inflight=12)
    seen = daglane.get([graph.execute(number) for number in range(40)], PATIENCE)
    assert seen == [("cuda", (SIZE,), {number}) for number in range(40)]
