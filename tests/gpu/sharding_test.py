"""Sharded layers on GPUs."""

import json

import pytest

from tests.gpu.machine import on_gpu
from tests.support import programs
from tests.support.sharding import linear_strategies


def matrix(rows, columns):
    return [[(row * 7 + column * 3) % 5 - 2 for column in range(columns)] for row in range(rows)]


@pytest.mark.parametrize("shape", [(2,), (2, 2)])
def test_every_strategy_equals_the_unsharded_layer(shape, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "4")
    actors = [{"name": f"a{gpu}", **on_gpu(gpu)} for gpu in range(2 ** len(shape))]
    x, weight, [bias] = matrix(4, 12), matrix(8, 12), matrix(1, 8)
    # So that the slices are taken on the GPU.
    tasks = [{"name": "h", "mesh": "m", "op": "relu", "args": ["x"], "layout": ["R", "R"]}]
    constants, strategies = [], linear_strategies(shape, 2)
    for name, pins in strategies.items():
        for stem, value, pin in (("w", weight, pins[1]), ("b", bias, pins[2])):
            constants.append(
                {"name": stem + name, "value": value, "dtype": "float32", "layout": pin}
            )
        args = ["h", f"w{name}", f"b{name}"]
        tasks.append({"name": name, "mesh": "m", "op": "linear", "args": args, "layout": pins[3]})
    path = programs.write_graph(
        tmp_path,
        actors=actors,
        meshes=[{"name": "m", "actors": [actor["name"] for actor in actors], "shape": shape}],
        inputs=[{"name": "x", "dtype": "float32", "shape": [4, 12]}],
        constants=constants,
        tasks=tasks,
        outputs=list(strategies),
    )
    [planned] = json.loads(programs.daglane("plan", path, "--json").stdout)["meshes"]
    assert [choice["strategy"] for choice in planned["choices"][1:]] == list(strategies)
    expected = [
        [
            sum(max(a, 0) * w for a, w in zip(row, column, strict=True)) + b
            for column, b in zip(weight, bias, strict=True)
        ]
        for row in x
    ]
    done = programs.daglane("run", path, "--input", f"x={x}", "--repeat=2", "--json")
    assert programs.json_lines(done) == [dict.fromkeys(strategies, expected)] * 2


def test_float16_terms_do_not_overflow_where_their_sum_does_not(tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "2")
    weight = {"value": [[300, 300, -300, -299]], "dtype": "float16", "layout": ["R", "S0"]}
    path = programs.write_graph(
        tmp_path,
        actors=[{"name": f"a{gpu}", **on_gpu(gpu)} for gpu in range(2)],
        meshes=[{"name": "m", "actors": ["a0", "a1"]}],
        inputs=[{"name": "x", "dtype": "float16", "shape": [1, 4]}],
        constants=[{"name": "w", **weight}],
        tasks=[{"name": "y", "mesh": "m", "op": "linear", "args": ["x", "w"]}],
        outputs=["y"],
    )
    [planned] = json.loads(programs.daglane("plan", path, "--json").stdout)["meshes"]
    assert planned["choices"][0]["strategy"] == "row"
    done = programs.daglane("run", path, "--input", f"x={[[300] * 4]}", "--json")
    assert programs.json_lines(done) == [{"y": [[300]]}]
