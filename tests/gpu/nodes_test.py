"""GPUs on several nodes. Each daemon lists the same three, so each node uses a different one."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode, MultiOutputNode
from tests.gpu.actors import SIZE, Stage
from tests.gpu.machine import REAL_GPUS, on_gpu
from tests.support.programs import write_graph


def stage(node):
    return Stage.options(node=f"n{node}", **on_gpu(node)).remote()


def places(number):
    return [("cuda", (SIZE,), {number}), ("cuda", (SIZE,), {1}), ("cpu", (SIZE,), {2})]


@pytest.mark.parametrize(("hint", "transport"), [("auto", "nccl"), ("shm", "tcp")])
def test_tensors_and_errors_cross_nodes(cluster, hint, transport):
    mixed = stage(1).mix.bind(InputNode()).with_tensor_transport(hint)
    graph = MultiOutputNode([stage(node).locate.bind(mixed) for node in (0, 2)]).compile()
    [listed] = cluster.listing()["graphs"]
    assert transport in cluster(2, "describe", listed["name"]).stdout
    with pytest.raises(KeyError):
        daglane.get(graph.execute(-1))
    for number in range(20):
        assert daglane.get(graph.execute(number)) == [places(number)] * 2


def test_losing_a_node_frees_the_ranks_on_the_others(cluster):
    first, second, lost = map(stage, range(3))

    def couple(reader):
        return reader.locate.bind(
            first.mix.bind(InputNode()).with_tensor_transport("nccl")
        ).compile()

    graph = couple(lost)
    assert graph.execute(1).get() == places(1)
    [frozen] = cluster.workers(2)
    os.kill(frozen, signal.SIGSTOP)
    ref = graph.execute(2)
    cluster.signal(2, signal.SIGSTOP)
    with pytest.raises(exceptions.DaemonError, match="lost node 'n2'"):
        ref.get()
    assert couple(second).execute(3).get() == places(3)


@pytest.mark.skipif(bool(REAL_GPUS), reason="it needs nine GPUs")
def test_daemons_that_are_asked_at_once_give_each_gpu_away_once(cluster, tmp_path):
    def submit(index):
        fields = {"inputs": [{"name": "x"}], "outputs": ["y"]}
        tasks = [{"name": "y", "actor": "a", "op": "identity", "args": ["x"]}]
        path = write_graph(
            tmp_path, f"g{index}", actors=[{"name": "a", "num_gpus": 1}], tasks=tasks, **fields
        )
        return ["submit", path]

    with ThreadPoolExecutor(9) as pool:
        list(pool.map(lambda index: cluster(index % 2, *submit(index)), range(9)))
    assert [len(cluster.workers(node)) for node in range(3)] == [3, 3, 3]
    assert "no node has room" in cluster(2, *submit(9), status=2).stderr
