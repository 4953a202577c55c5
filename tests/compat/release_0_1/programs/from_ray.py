"""A program for Ray Compiled Graph in which only the imports have been changed."""

import asyncio

import numpy as np

import daglane.compat.ray as ray
from daglane.collective import allreduce
from daglane.compat.ray import ReduceOp
from daglane.compat.ray.exceptions import RayTaskError
from daglane.dag import InputNode, MultiOutputNode


@ray.remote
class Shard:
    def __init__(self, gain):
        self.gain = gain

    def forward(self, x):
        return x * self.gain

    @ray.method(num_returns=2)
    def bounds(self, x):
        return int(x.min()), int(x.max())


async def fetch(graph, x):
    return await asyncio.gather(*await graph.execute_async(x))


ray.init(ignore_reinit_error=True)
shards = [Shard.remote(2), Shard.options(name="second").remote(4)]
ref = ray.get_actor("second").forward.remote(1)
print(isinstance(ref, ray.ObjectRef), ray.get(ray.wait([ref])[0]))

with ray.dag.InputNode() as x:
    parts = [shard.forward.bind(x) for shard in shards]
    for part in parts:
        part.with_tensor_transport(transport="auto", _static_shape=True, _direct_return=True)
    ops = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MAX, ReduceOp.MIN, ReduceOp.AVG]
    dag = ray.dag.MultiOutputNode([allreduce.bind(parts, op, "nccl")[0] for op in ops])
graph = dag.experimental_compile(
    _max_inflight_executions=2,
    _buffer_size_bytes=1e4,
    _submit_timeout=60,
    _overlap_gpu_communication=True,
    _default_communicator="create",
)
print(isinstance(graph, ray.dag.CompiledDAG), np.hstack(ray.get(graph.execute(np.ones(1)))))
graph.teardown()

with InputNode() as x:
    graph = MultiOutputNode(shards[0].bounds.bind(x)).experimental_compile(enable_asyncio=True)
print(asyncio.run(fetch(graph, np.arange(5))))
try:
    ray.get(graph.execute(None))
except RayTaskError as error:
    print(isinstance(error, AttributeError))

ray.kill(shards[0])
try:
    ray.get(shards[0].forward.remote(1))
except ray.exceptions.RayActorError:
    print(len(ray.nodes()), ray.cluster_resources()["CPU"] >= 1)
ray.shutdown()
print(ray.is_initialized())
