"""Collectives on GPUs."""

import json

import pytest

import daglane
from daglane.collective import accumulate, allreduce, together
from daglane.dag import InputNode, MultiOutputNode
from tests.gpu.actors import SIZE, Stage
from tests.gpu.machine import REAL_GPUS, on_gpu
from tests.support import programs
from tests.support.cases import cases_graph


@pytest.fixture
def four_gpus(monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "4")
    return [on_gpu(gpu) for gpu in range(4)]


def test_the_worked_cases(four_gpus, tmp_path):
    command, expected = cases_graph(tmp_path, four_gpus, {"device": "gpu"})
    assert programs.json_lines(programs.daglane(*command)) == expected
    tasks = json.loads(programs.daglane("plan", command[1], "--json").stdout)["tasks"]
    reasons = {
        task["group"]["reason"].split(",")[0]
        for task in tasks
        if task.get("group", {}).get("backend") == "shm"
    }
    assert reasons == {
        "There is one rank",
        "NCCL lacks the reduction 'and'",
        "NCCL lacks the reduction 'or'",
    }


@pytest.mark.skipif(bool(REAL_GPUS), reason="it needs a fault of the stand-ins")
def test_the_worked_cases_do_go_through_nccl(four_gpus, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "blank_collectives")
    command, expected = cases_graph(tmp_path, four_gpus, {"device": "gpu"})
    assert programs.json_lines(programs.daglane(*command))[0]["c0.0"] != expected[0]["c0.0"]


def test_collectives_and_edges_mix_on_streams_of_the_actors_own():
    a, b, c = (
        Stage.options(**on_gpu(gpu)).remote(own_stream=True, slow=gpu == 1) for gpu in range(3)
    )
    number = InputNode()
    first, second = allreduce.bind([a.fill.bind(number), b.fill.bind(number)])
    sent = first.with_tensor_transport("nccl")
    doubled = together([b.sum_in_place.bind(second), c.sum_in_place.bind(sent)])
    total = accumulate.bind(doubled, "max")
    graph = MultiOutputNode(
        [b.look.bind(doubled[0]), c.look.bind(doubled[1]), b.look.bind(total)]
    ).compile()
    for each in range(1, 20):
        on_the_gpu = "cuda", (SIZE,), {4 * each}
        assert daglane.get(graph.execute(each)) == [
            on_the_gpu,
            on_the_gpu,
            ("cpu", (SIZE,), {4 * each}),
        ]


def test_a_collective_in_a_method_can_scale():
    stages = [Stage.options(**on_gpu(gpu)).remote() for gpu in range(2)]
    sums = together([each.sum_and_triple.bind(each.fill.bind(1)) for each in stages])
    assert daglane.get(MultiOutputNode(sums).execute()) == [("cuda", (SIZE,), {6})] * 2
