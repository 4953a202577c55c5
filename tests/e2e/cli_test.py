"""The commands of daglane."""

import json
import os
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support.programs import (
    PATIENCE,
    PROBE,
    Daemon,
    daglane,
    json_lines,
    one_call,
    run,
    write_graph,
)

COMMANDS = ["run", "plan", "submit", "exec", "teardown", "list", "describe", "logs", "nodes"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert command in daglane("--help").stdout
    assert f"daglane {command} [OPTIONS]" in daglane(command, "--help").stdout


def test_json_values_come_back_as_they_went(tmp_path):
    value = [None, True, -(2**63), 2.0, 0.1, 1e300, 'q"\\\n\x01é😀', {"z": [], "a": {}}]
    done = daglane("run", one_call(tmp_path, "Echo"), "--input", f"x={json.dumps(value)}", "--json")
    assert repr(json_lines(done)) == repr([{"y": value}])


def test_tensors_print_as_nested_lists(tmp_path):
    np.save(tmp_path / "x", np.array([[0.1, np.nan], [-np.inf, 3]], "float32"))
    arguments = ["run", one_call(tmp_path, "Echo"), "--input", f"x={tmp_path}/x.npy"]
    assert daglane(*arguments).stdout == 'y: float32[2, 2] = [[0.1, "NaN"], ["-Infinity", 3.0]]\n'
    np.save(tmp_path / "x", np.arange(100_000))
    assert daglane(*arguments).stdout.endswith(", ...]\n")
    assert json_lines(daglane(*arguments, "--json")) == [{"y": list(range(100_000))}]


def test_lines_of_inputs_repeats_and_saved_outputs(tmp_path):
    lines = tmp_path / "in.jsonl"
    lines.write_bytes(b'\xef\xbb\xbf{"a": 1}\r\n\r\n{"a": 2}')
    graph = one_call(tmp_path, "Add", ("a", "b"))
    flags = [
        "--inputs",
        lines,
        "--input",
        "b=10",
        "--repeat",
        2,
        "--output-dir",
        tmp_path / "new/out",
    ]
    assert (
        daglane("run", graph, *flags).stdout == "[0] y = 11\n[1] y = 12\n[2] y = 11\n[3] y = 12\n"
    )
    assert [np.load(tmp_path / f"new/out/y.{i}.npy") for i in range(4)] == [11, 12, 11, 12]


def test_each_line_of_standard_input_is_answered_before_the_next(tmp_path):
    command = ["daglane", "run", one_call(tmp_path, "Echo"), "--inputs", "-", "--json"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        for i in range(3):
            print(json.dumps({"x": i}), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline()) == {"y": i}
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


def test_a_failed_execution_leaves_the_others_alone(tmp_path):
    lines = "".join(f'{{"x": {x}}}\n' for x in (1, -1, 2))
    done = daglane(
        "run", one_call(tmp_path, "Positive"), "--inputs", "-", "--json", input=lines, status=1
    )
    first, failed, last = json_lines(done)
    assert (first, last) == ({"y": 1}, {"y": 2})
    assert failed["y"]["error"].endswith("failed: std::out_of_range: -1 is not positive")
    assert "1 of 3 executions failed" in done.stderr


def test_a_bad_line_is_named_and_earlier_results_are_kept(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"x": 1}\n\n{"x": 2,}\n{"x": 3}\n')
    done = daglane(
        "run", one_call(tmp_path, "Echo"), "--inputs", "in.jsonl", "--json", cwd=tmp_path, status=2
    )
    assert json_lines(done) == [{"y": 1}]
    assert "in.jsonl:3: it is not JSON at character 9" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "the input 'x' of graph 'g' is missing"),
        (["--input", "x"], "expected NAME=VALUE"),
        (["--input", "x=hello"], "'hello' is neither JSON nor a .npy file"),
        (["--input", "x=[1,"], "it is not JSON at character 4"),
        (["--input", "x=none.npy"], "none.npy: cannot open it: No such file"),
        (["--input", 'x={"a": 1, "a": 2}'], "'a' appears twice"),
        (["--input", f"x={2**64}"], "does not fit in a signed 64-bit integer"),
        (["--input", "x=1e999"], "number overflow"),
        (["--input", "x="], "the value is missing"),
        (["--input", "x=[NaNa]"], "it is not JSON at character"),
        (["--input", "x=1", "--deadline", "20 parsecs"], "--deadline"),
        (["--input", "x=" + "[" * 65], "nest at most 64 deep"),
        (["--input", "x=1", "--input", "x=2"], "the input 'x' is given twice"),
        (["--input", "z=1"], "has no input 'z'. The only one is 'x'"),
        (["--inputs", "none.jsonl"], "cannot open none.jsonl"),
        (["--inputs", "/"], "cannot read /: Is a directory"),
        (["--input", "x=1", "--repeat", "0"], "--repeat"),
        (["--input", "x=1", "--output-dir", "/dev/null/out"], "cannot make the folder"),
        (["--address", "nowhere"], "write unix:PATH"),
        (["--imput", "x=1"], "--imput"),
    ],
)
def test_a_bad_call(tmp_path, flags, message):
    assert message in daglane("run", one_call(tmp_path, "Echo"), *flags, status=2).stderr


def test_a_bad_command_or_file(tmp_path):
    assert "Did you mean 'describe'?" in daglane("descibe", status=2).stderr
    assert "none.yaml: cannot open it" in daglane("run", "none.yaml", status=2).stderr
    os.mkfifo(tmp_path / "pipe")
    assert "it is not a regular file" in daglane("plan", tmp_path / "pipe", status=2).stderr
    with open(tmp_path / "huge.yaml", "wb") as file:
        file.truncate(65 << 20)
    assert "the limit is 64 MiB" in daglane("plan", tmp_path / "huge.yaml", status=2).stderr
    assert "is not there" in daglane("list", status=1).stderr


FAULTY = """actors:
  - {{name: fine, cpp: "{probe}"}}
  - {{name: odd, {actor}}}
inputs: [{{name: x}}]
tasks:
  - {{name: y, actor: odd, {call}}}
outputs: [y]
"""
GOOD_ACTOR, GOOD_CALL = f'cpp: "{PROBE}"', "method: Echo, args: [x]"


@pytest.mark.parametrize(
    ("actor", "call", "status", "place", "message"),
    [
        ("cpp: none.so:Probe", GOOD_CALL, 2, "3:22", "none.so: cannot open shared object file"),
        ("cpp: g.yaml:Probe", GOOD_CALL, 2, "3:22", "invalid ELF header"),
        (
            GOOD_ACTOR.replace(":Probe", ":Prob"),
            GOOD_CALL,
            2,
            "3:22",
            "class 'Prob'. Did you mean 'Probe'?",
        ),
        (
            GOOD_ACTOR,
            "method: echo, args: [x]",
            2,
            "6:35",
            "no method 'echo'. Did you mean 'Echo'?",
        ),
        (
            GOOD_ACTOR,
            "method: Echo, args: [x, x]",
            2,
            "6:35",
            "Probe::Echo takes 1 argument, not 2",
        ),
        (GOOD_ACTOR, GOOD_CALL + ", kwargs: {k: x}", 2, "6:35", "Probe::Echo takes no keywords"),
        (
            GOOD_ACTOR + ", init: {throw: oh}",
            GOOD_CALL,
            1,
            "3:5",
            "of 'odd' (node n0) failed: std::domain_error: oh",
        ),
        (GOOD_ACTOR + ", init: {crash: 1}", GOOD_CALL, 1, "3:5", "killed by signal 6 (SIGABRT)"),
        (
            "num_gpus: 1",
            "op: relu, args: [x]",
            2,
            "3:5",
            "asks for 1 GPU, but node 'n0' has no GPU",
        ),
        ("runtime_env: {working_dir: none}", "op: relu, args: [x]", 2, "3:44", "is not a folder"),
        (
            GOOD_ACTOR,
            GOOD_CALL + ", with_tensor_transport: nccl",
            2,
            "6:75",
            "Use 'transport: auto'",
        ),
    ],
    ids=range(11),
)
def test_a_graph_that_cannot_start_names_the_place_and_leaves_nothing(
    tmp_path, daemon, actor, call, status, place, message
):
    (tmp_path / "g.yaml").write_text(FAULTY.format(probe=PROBE, actor=actor, call=call))
    complaint = daemon("submit", "g.yaml", cwd=tmp_path, status=status).stderr
    assert complaint.startswith(f"daglane: g.yaml:{place}: ")
    assert message in complaint
    assert daemon.listing() == {"graphs": [], "actors": []}


def test_looking_in(tmp_path, daemon):
    daemon("submit", one_call(tmp_path, "Print", name="naïve"))
    assert (
        "already a graph called 'naïve'"
        in daemon("submit", tmp_path / "naïve.json", status=1).stderr
    )
    daemon("exec", "naïve", "--input", 'x="hello"')
    assert daemon("list").stdout.split()[4:8] == ["naïve", "running", "daemon", "1"]
    assert "client -> probe" in daemon("describe", "naïve").stdout
    described = json.loads(daemon("describe", "naïve", "--json").stdout)
    assert described["plan"]["outputs"][0]["name"] == "y"
    assert json.loads(daemon("describe", "naïve/probe", "--json").stdout) == described["actors"][0]
    assert json.loads(daemon("nodes", "--json").stdout) == {
        "nodes": [{"name": "n0", "address": daemon.address, "gpus": []}]
    }
    assert "Did you mean 'naïve'?" in daemon("exec", "naive", status=1).stderr

    daemon("teardown", "naïve")
    assert daemon("list").stdout == "Nothing is running.\n"
    assert daemon("logs", "naïve").stdout == "(naïve/probe) hello\n(naïve/probe) error: hello\n"
    daemon("teardown", "naïve", status=1)


def test_a_failed_graph_stays_listed_with_its_cause(tmp_path, daemon):
    daemon("submit", one_call(tmp_path, "Crash"))
    assert "last words" in daemon("exec", "g", "--input", "x=null", status=1).stderr
    [graph] = daemon.listing()["graphs"]
    assert (graph["state"], graph["actors"][0]["state"]) == ("failed", "failed")
    assert "died in task 'y'" in graph["failure"]


def test_a_log_keeps_its_end(tmp_path, daemon):
    daemon("submit", one_call(tmp_path, "Print"))
    daemon("exec", "g", "--input", f'x="{"a" * 100_000}"', "--repeat", 20)
    daemon("exec", "g", "--input", 'x="end"')
    daemon("teardown", "g")
    [log] = json.loads(daemon("logs", "g", "--json").stdout)["logs"]
    assert len(log["text"]) == 1 << 20
    assert log["text"].endswith("end\nerror: end\n")
    assert log["dropped_bytes"] == 20 * 200_009 + 15 - (1 << 20)


def test_what_actors_print_stays_out_of_the_results(tmp_path):
    done = daglane("run", one_call(tmp_path, "Print"), "--input", 'x="hello"', "--json")
    assert json_lines(done) == [{"y": None}]
    assert "/probe) hello\n" in done.stderr


def test_the_default_socket_and_the_environment(tmp_path, sockets, daemon):
    plain = Daemon(sockets, "--node", "plain")
    assert "plain" in daglane("nodes").stdout
    environment = {**os.environ, "DAGLANE_ADDRESS": daemon.address}
    assert "n0" in daglane("nodes", env=environment).stdout
    daglane(
        "run", one_call(tmp_path, "Echo", actor={"node": "n0"}), "--input", "x=1", env=environment
    )
    assert plain.stop() == 0


GPU_GRAPH = """actors:
  - {name: prep, cpp: absent.so:Prep}
  - {name: first, python: absent.py:Net, num_gpus: 1, node: n0}
  - {name: second, python: absent:Net, num_gpus: 0.5, node: n1}
  - {name: glue, num_gpus: 0.5, gpu_ids: [0], node: n1}
inputs: [{name: x}]
constants: [{name: w, file: absent.safetensors, key: w}]
tasks:
  - {name: a, actor: prep, method: run, args: [x]}
  - {name: b, actor: first, method: run, args: [a], with_tensor_transport: {transport: auto}}
  - {name: c, actor: second, method: run, args: [b], with_tensor_transport: {transport: auto}}
  - {name: d, actor: glue, op: linear, args: [c, w]}
  - {name: e, actor: glue, op: argmax, args: [d]}
outputs: [e]
"""


def test_plan_needs_no_daemon_gpu_or_code(tmp_path):
    (tmp_path / "g.yaml").write_text(GPU_GRAPH)
    (tmp_path / "c.yaml").write_text(
        "nodes: [{name: n0, gpus: [GPU-a]}, {name: n1, gpus: [GPU-b]}]"
    )

    def plan(form):
        return daglane(
            "plan", "g.yaml", "--cluster", "c.yaml", "--format", form, cwd=tmp_path
        ).stdout

    planned = json.loads(plan("json"))
    assert [(e["value"], e["writer"], e["reader"], e["transport"]) for e in planned["edges"]] == [
        ("x", "client", "prep", "shm"),
        ("a", "prep", "first", "shm"),
        ("b", "first", "second", "nccl"),
        ("c", "second", "glue", "cuda_ipc"),
        ("d", "glue", "glue", "intra_process"),
        ("e", "glue", "client", "tcp"),
    ]
    assert planned["communicators"] == [{"backend": "nccl", "actors": ["first", "second"]}]
    for form, line_break in (("text", " "), ("dot", "\\n"), ("mermaid", "<br>")):
        text = plan(form).replace(line_break, " ")
        assert all(edge["reason"] in text for edge in planned["edges"]), form

    (tmp_path / "c.yaml").write_text("nodes:\n- name: n0\n- name: n0\n")
    assert (
        "c.yaml:3:9: "
        in daglane("plan", "g.yaml", "--cluster", "c.yaml", cwd=tmp_path, status=2).stderr
    )


@pytest.mark.parametrize(("form", "line_break"), [("dot", "\\n"), ("mermaid", "<br>")])
def test_a_diagram_gives_each_reason_once(tmp_path, form, line_break):
    graph = write_graph(
        tmp_path,
        actors=[{"name": name} for name in "abc"],
        inputs=[{"name": "x", "dtype": "int8"}],
        tasks=[{"name": name, "actor": name, "op": "relu", "args": ["x"]} for name in "abc"],
        outputs=list("abc"),
    )
    edges = json.loads(daglane("plan", graph, "--json").stdout)["edges"]
    text = daglane("plan", graph, "--format", form).stdout.replace(line_break, " ")
    reasons = {edge["reason"] for edge in edges}
    assert len(reasons) < len(edges)
    assert [text.count(reason) for reason in reasons] == [1] * len(reasons)
    assert text.count("x: int8 shm (1)") == 3


def test_names_stay_text(tmp_path):
    name = '../"a\\N" <b>&lt;|`%%]; é'
    graph = write_graph(
        tmp_path,
        actors=[{"name": name}],
        inputs=[{"name": "x\n"}],
        tasks=[{"name": name, "actor": name, "op": "relu", "args": ["x\n"]}],
        outputs=[name],
    )
    svg = run("dot", "-Tsvg", input=daglane("plan", graph, "--format", "dot").stdout).stdout
    assert {name, "x\\n"} <= {
        text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")
    }
    mermaid = daglane("plan", graph, "--format", "mermaid").stdout
    assert not any(markup in mermaid for markup in ("<b>", "`", "%%", '"a'))
    done = daglane("run", graph, "--input", "x\n=[1]", "--json", "--output-dir", tmp_path / "out")
    assert json_lines(done) == [{name: [1]}]
    assert len(list((tmp_path / "out").glob("%2E.%2F*.npy"))) == 1
