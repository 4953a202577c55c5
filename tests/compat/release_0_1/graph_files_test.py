"""Runs the frozen graph files."""

import json
import math
import os
import sys

import numpy as np
import pytest
from harness.json_output import assert_includes
from harness.programs import cli, cli_json, cli_lines, inputs

import daglane
from release_0_1.actors import Worker

FAILED = {"error": str}


def run_lines(graph, lines, **options):
    """Runs one execution for each object of inputs, and returns the outputs of each."""
    text = "".join(json.dumps(line) + "\n" for line in lines)
    return cli_lines("run", graph, "--inputs", "-", input=text, **options)


def test_a_cpp_actor_feeds_built_in_ops(graphs, actor_library):
    outputs = cli_json("run", graphs / "classify.yaml", *inputs(images=[[1, 2], [3, -4]]))
    assert outputs == {"logits": [[2, 4, 6], [6, -8, -2]], "digit": [2, 0]}


def test_python_actors_are_found_and_constructed(daemon, graphs):
    expected = {
        "keywords": [[1, "two"], {"gain": 3, "label": "text"}],
        "positional": [[[4, 5]], {"gain": 1}],
        "process": {"folder": str(graphs / "work"), "colour": "red", "node": "n0"},
        "note": "This file is in the working directory.\n",
    }
    assert_includes(cli_json("run", graphs / "actors.yaml"), expected)


@pytest.mark.parametrize("named_by", ["file", "environment"])
def test_an_actor_gets_its_interpreter_and_cpus(graphs, tmp_path, monkeypatch, named_by):
    wrapper, cpu = tmp_path / "interpreter", max(os.sched_getaffinity(0))
    wrapper.write_text(f'#!/bin/sh\nCOLOUR=wrapped exec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    actor = {"name": "a", "python": f"{graphs}/stages.py:Stage", "cpu_ids": [cpu]}
    if named_by == "file":
        actor["runtime_env"] = {"py_executable": str(wrapper)}
    else:
        monkeypatch.setenv("DAGLANE_PYTHON", str(wrapper))
    tasks = [{"name": "y", "actor": "a", "method": "process"}]
    (tmp_path / "g.json").write_text(
        json.dumps({"actors": [actor], "tasks": tasks, "outputs": ["y"]})
    )
    assert_includes(cli_json("run", "g.json"), {"y": {"colour": "wrapped", "cpus": [cpu]}})


def test_a_file_that_the_release_saved_from_python(graphs):
    outputs = cli_json("run", graphs / "saved.yaml", *inputs(value=10))
    assert list(outputs.values()) == [[31, 32], [62, 64]]


def test_an_existing_actor_is_used_and_not_owned(daemon, graphs):
    actor = Worker.options(name="kept").remote()
    assert cli_json("run", graphs / "existing.yaml", *inputs(x=1)) == {"y": [1]}
    assert actor.append.remote(2).get() == [1, 2]


def test_an_actor_is_restarted_as_often_as_it_may_be(daemon, graphs):
    cli("submit", graphs / "restarting.yaml")
    first = cli_json("exec", "restarting", *inputs(x=False))["y"]
    cli("exec", "restarting", *inputs(x=True), status=1)
    assert cli_json("exec", "restarting", *inputs(x=False))["y"] != first
    cli("exec", "restarting", *inputs(x=True), status=1)
    cli("exec", "restarting", *inputs(x=False), status=1)


def test_tasks_take_keywords_give_several_results_and_run_in_order(graphs):
    lines = [{"x": 7, "vector": [1, 2]}, {"x": 9, "vector": [1, 2, 3]}]
    assert_includes(
        run_lines(graphs / "tasks.yaml", lines, status=1),
        [
            {"first": [7], "second": [7, 2], "scaled": 72, "t.0": 3, "t.1": 1, "typed": [1, 2]},
            {"first": [7, 2, 9], "second": [7, 2, 9, 2], "typed": FAILED},
        ],
    )


def test_values_and_names_are_spelled_plainly(graphs):
    plain, two, tensor = daglane.get(daglane.load_graph(graphs / "spelling.yaml").execute())
    expected = {"integer": 2, "float": 2.0, "string": "2", "bytes": b"hi"}
    assert repr(plain) == repr(expected | {"list": [True, None, "text"]})
    assert (two, tensor.dtype, tensor.tolist()) == (2, np.int16, [[1, 2], [3, 4]])


def test_every_dtype_has_its_name(graphs, tmp_path):
    outputs = cli_json("run", graphs / "dtypes.yaml", "--output-dir", tmp_path)
    assert len(outputs) == 17
    for name, printed in outputs.items():
        assert printed == ([[0, 0], [1, 0]] if name.startswith("complex") else [0, 1])
        dtype = "float32" if name.startswith(("bfloat", "float8")) else name
        expected = np.array([0, 1], dtype)
        np.testing.assert_array_equal(np.load(f"{name}.npy"), expected, strict=True)


def test_constants_come_from_npy_and_safetensors_files(graphs):
    assert cli_json("run", graphs / "constant_files.yaml") == {
        "plain": [10, 20, 30],
        "big_endian": [[0, 1, 2], [3, 4, 5]],
        "column_major": [[0, 1, 2], [3, 4, 5]],
        "by_key": [[1, 0], [0, 1], [1, 1]],
        "only": [4, 5],
    }


def test_built_in_ops_agree_with_numpy(graphs, tmp_path):
    x = np.array([[-1, 0.5, 2], [3, -2, 1]], np.float32)
    weight = np.array([[1, 0, 2], [0, -1, 1]], np.float32)
    expected = {
        "identity": x,
        "add": x + np.array([1, 2, 3], np.int32),
        "sub": x - [1.5, 2, 3],
        "mul": x * 0.5,
        "relu": np.maximum(x * 0.5, 0),
        "gelu": x * (1 + np.vectorize(math.erf, [np.float32])(x / math.sqrt(2))) / 2,
        "softmax": np.exp(x) / np.exp(x).sum(1, keepdims=True),
        "softmax_0": np.exp(x) / np.exp(x).sum(0),
        "argmax": np.array(3),
        "argmax_1": np.array([2, 0]),
        "linear": x @ weight.T,
        "biased": x @ weight.T + np.array([10, 20], np.float32),
    }
    cli("run", graphs / "ops.yaml", *inputs(x=x.tolist()), "--output-dir", tmp_path)
    for name, value in expected.items():
        np.testing.assert_allclose(np.load(f"{name}.npy"), value, 1e-5, 1e-6, strict=True)


def test_a_broken_hint_fails_that_execution_alone(graphs):
    graph, one = daglane.load_graph(graphs / "hints.yaml"), np.ones(1)
    assert [each.tolist() for each in daglane.get(graph.execute([1, 2], one))] == [[1, 2], [1]]
    for ref in graph.execute([1, 2, 3], "text"):
        with pytest.raises(daglane.exceptions.TaskError):
            ref.get()
    assert [each.tolist() for each in daglane.get(graph.execute([3, 4], one))] == [[3, 4], [1]]


def test_collectives(graphs):
    p, q, r = np.array([[1, 2], [3, 4]]), np.array([[10, 20], [30, 40]]), np.full((2, 2), 5)
    expected = {
        **dict.fromkeys(["sum.0", "sum.1", "mean.0"], (p + q) / 2),
        "mul.0": p * q,
        "min.1": p,
        "max.0": q,
        "and.0": [True, False, False],
        "or.1": [True, True, False],
        "scatter.0": [[22], [66]],
        "scatter.1": [[44], [88]],
        "gather.1": np.hstack([p, q]),
        "exchange.0": [[1, 2, 10, 20]],
        "exchange.1": [[3, 4, 30, 40]],
        "broadcast.0": q,
        "permute.0": 0 * p,
        "permute.1": p,
        "apart.0": np.vstack([r, p]),
        "apart.3": np.vstack([q, r]),
    }
    assert cli_json("run", graphs / "collectives.yaml") == {
        name: np.array(value).tolist() for name, value in expected.items()
    }


def test_a_group(graphs):
    assert cli_json("run", graphs / "group.yaml", *inputs(x=[1, 2])) == {
        "p": [11, 22],
        "q": [11, 22],
    }


def test_folds(graphs):
    lines = [
        {"x0": 1, "x1": 5, "t0": 4, "t1": 6},
        {"x0": 3, "x1": 3, "t0": 9, "t1": None},
        {"x0": 1, "x1": 2, "t0": 2, "t1": None},
    ]
    assert run_lines(graphs / "folds.yaml", lines) == [
        {"sum": 6, "min": 1, "max": 5, "mean": 3, "top": [5, 1], "counts": [1, 1], "low": 4},
        {"sum": 6, "min": 3, "max": 5, "mean": 3, "top": [5, 3, 3], "counts": [1, 3], "low": 6},
        {"sum": 3, "min": 1, "max": 5, "mean": 2.5, "top": [5, 3, 3], "counts": [2, 4], "low": 2},
    ]


def test_a_mesh_gives_the_result_of_the_whole(graphs, tmp_path):
    x = np.random.default_rng(1).integers(-2, 3, (64, 256)).astype(np.float32)
    np.save("x.npy", x)
    cli("run", graphs / "mesh.yaml", "--input", "x=x.npy", "--output-dir", tmp_path)
    expected = np.maximum(x @ np.load(graphs / "w1.npy").T, 0) @ np.load(graphs / "w2.npy").T
    np.testing.assert_array_equal(np.load("down.npy"), expected, strict=True)


def test_layouts_and_methods_on_a_mesh(graphs):
    assert cli_json("run", graphs / "layouts.yaml", *inputs(x=[[1, 2], [3, 4]])) == {
        "columns.0": [[1], [3]],
        "columns.1": [[4], [8]],
        "rows": [[1, 2], [30, 40]],
        "terms": [[11, 22], [33, 44]],
    }
