"""Gives inputs to `daglane run` and `daglane exec`, and reads their outputs and exit statuses."""

import json
from pathlib import Path

import numpy as np
import pytest
from harness.json_output import assert_includes, trace_mentions
from harness.programs import cli, cli_json, cli_lines, inputs

import daglane
from daglane.dag import InputNode
from release_0_1.actors import Worker


@pytest.fixture(params=["run", "exec"])
def command_for(request, graphs):
    """Returns a function that gives the words that execute a graph file, with either command."""

    def words(file):
        if request.param == "run":
            return ["run", graphs / file]
        request.getfixturevalue("daemon")
        return ["exec", cli("submit", graphs / file).stdout.strip()]

    return words


def test_an_input_is_json_or_a_npy_file(command_for):
    echo = command_for("echo.yaml")
    value = {"a": [1, 2.5, None, True], "b": "grün"}
    assert cli_json(*echo, *inputs(x=value)) == {"y": value}
    np.save("x.npy", np.arange(5000))
    assert cli_json(*echo, "--input", "x=x.npy") == {"y": list(range(5000))}
    assert "12345" in cli(*echo, "--input", "x=12345").stdout


def test_lines_of_inputs_are_repeated_and_saved(command_for):
    command = command_for("folds.yaml")
    Path("in.jsonl").write_text('{"x0": 1}\n{"x0": 2}\n')
    flags = ["--inputs", "in.jsonl", "--repeat", 2, "--output-dir", "out"]
    lines = cli_lines(*command, *flags, *inputs(x1=10, t0=0, t1=0))
    assert [line["sum"] for line in lines] == [11, 12, 11, 12]
    assert [np.load(f"out/sum.{execution}.npy") for execution in range(4)] == [11, 12, 11, 12]


def test_a_bad_line_stops_the_command_after_the_lines_before_it(command_for):
    text = '{"x": 1}\n{"x": 2}\nnot JSON\n{"x": 4}\n'
    lines = cli_lines(*command_for("echo.yaml"), "--inputs", "-", input=text, status=2)
    assert lines == [{"y": 1}, {"y": 2}]


def test_a_failed_output_is_an_object_and_the_status_is_1(daemon, command_for):
    error = {"type": "ValueError", "task": "checked", "actor": "a", "node": "n0"}
    outputs = cli_json(*command_for("checked.yaml"), *inputs(x=-1), status=1)
    assert_includes(outputs, {"y": error, "same": -1})
    assert "it is not positive" in outputs["y"]["error"]
    assert "require_positive" in outputs["y"]["traceback"]


def test_a_deadline_skips_the_tasks_that_start_late(command_for):
    echo = command_for("echo.yaml")
    assert cli_json(*echo, *inputs(x=1), "--deadline", 3600) == {"y": 1}
    assert_includes(cli_json(*echo, *inputs(x=1), "--deadline", 0, status=1), {"y": {"error": str}})


def test_a_trace_is_written(command_for):
    cli(*command_for("checked.yaml"), *inputs(x=1), "--trace", "trace.json")
    assert trace_mentions("trace.json", "checked")


def test_a_bad_call_has_the_status_2(command_for):
    command = command_for("ops.yaml")
    for flags in ([], inputs(x=[1]), inputs(unknown=1), ["--no-such-flag"]):
        assert cli(*command, *flags, status=2).stderr


def test_what_actors_print_goes_to_standard_error(graphs):
    done = cli("run", graphs / "checked.yaml", *inputs(x=12345), "--json")
    assert json.loads(done.stdout) == {"y": 12345, "same": 12345}
    assert "12345" in done.stderr


def test_json_spells_what_it_has_no_type_for(daemon):
    value = [b"hi", float("nan"), float("inf"), -float("inf"), np.array([1 + 2j]), np.eye(2)]
    node = daglane.ops.identity.bind(value, name="y")
    node.compile(name="g", lifetime="detached")
    assert cli_json("exec", "g") == {
        "y": ["aGk=", "NaN", "Infinity", "-Infinity", [[1, 2]], [[1, 0], [0, 1]]]
    }


def test_what_is_not_a_tensor_is_saved_as_json_under_an_escaped_name(tmp_path):
    name = ".a/b%"
    tasks = [{"name": name, "op": "identity", "args": ["x"]}]
    graph = {"inputs": [{"name": "x"}], "tasks": tasks, "outputs": [name]}
    (tmp_path / "g.json").write_text(json.dumps(graph))
    cli("run", "g.json", *inputs(x={"key": "text"}), "--output-dir", "out")
    [file] = (tmp_path / "out").iterdir()
    assert file.name.lower() == "%2ea%2fb%25.json"
    assert json.loads(file.read_text()) == {"key": "text"}


def test_a_graph_that_python_published_takes_its_inputs_by_name(daemon):
    actor = Worker.options(name="w", lifetime="detached").remote(3)
    actor.scale.bind(InputNode().value).compile(name="g", lifetime="detached")
    assert list(cli_json("exec", "g", *inputs(value=2)).values()) == [6]


def test_a_bad_graph_has_the_status_2(tmp_path):
    (tmp_path / "g.yaml").write_text("tasks: [{name: y, op: relu, args: [absent]}]\noutputs: [y]")
    for command in ("run", "plan"):
        assert cli(command, "g.yaml", status=2).stderr
        assert cli(command, "absent.yaml", status=2).stderr
