"""Reads what `daglane plan` and `daglane calibrate` print. No test pins a compiler's choice."""

import json

import pytest
from harness.json_output import NUMBER, assert_includes, by_name
from harness.programs import cli, cli_json

from release_0_1.files import CLUSTERS, GRAPHS

LISTS = ["inputs", "outputs", "actors", "tasks", "edges", "channels", "communicators"]
LISTS += ["partitions", "meshes", "warnings"]
EDGE = dict.fromkeys(["value", "writer", "reader", "transport", "reason"], str)


def test_a_plan_needs_no_daemon_code_or_weights():
    plan = json.loads(cli("plan", GRAPHS / "classify.yaml", "--format", "json").stdout)
    assert plan == cli_json("plan", GRAPHS / "classify.yaml")
    assert_includes(plan, dict.fromkeys(LISTS, list))
    assert_includes(
        plan,
        {
            "inputs": [{"name": "images", "dtype": "float64", "shape": [-1, 2]}],
            "outputs": [{"name": "logits"}, {"name": "digit"}],
            "actors": [{"name": "prep", "program": list}, {"name": "glue", "node": str}],
            "tasks": [
                {"name": "x", "actor": "prep", "method": "Run"},
                {"name": "logits", "actor": "glue", "op": "linear"},
                {"name": "digit", "actor": "glue", "op": "argmax"},
            ],
        },
    )
    assert plan["warnings"], "the file of weights is missing, which deserves a warning"
    for edge in plan["edges"]:
        assert_includes(edge, EDGE | {"channel": (int, type(None))})
    ends = {(edge["value"], edge["writer"], edge["reader"]) for edge in plan["edges"]}
    assert {
        ("images", "client", "prep"),
        ("x", "prep", "glue"),
        ("digit", "glue", "client"),
    } <= ends


def test_the_other_formats_name_the_actors_and_transports():
    formats = [[], *(["--format", each] for each in ("text", "dot", "mermaid"))]
    default, text, dot, mermaid = (
        cli("plan", GRAPHS / "classify.yaml", *flags).stdout for flags in formats
    )
    assert default == text
    assert "digraph" in dot
    assert len({text, dot, mermaid}) == 3
    for printed in (text, dot, mermaid):
        assert all(word in printed for word in ("prep", "glue", "shm"))


@pytest.mark.parametrize("cluster", ["gpus.yaml", "gpus.json"])
def test_transports_follow_the_manuals_table(cluster):
    plan = cli_json("plan", GRAPHS / "transports.yaml", "--cluster", CLUSTERS / cluster)
    transports = {(edge["value"], edge["reader"]): edge["transport"] for edge in plan["edges"]}
    expected = {
        ("x", "writer"): "shm",
        ("auto", "writer"): "intra_process",
        ("plain", "same_gpu"): "shm",
        ("plain", "far"): "tcp",
        ("shm", "no_gpu"): "shm",
        ("shm", "far"): "tcp",
        ("auto", "no_gpu"): "shm",
        ("host", "other_gpu"): "shm",
        ("host", "far"): "tcp",
        ("auto", "same_gpu"): "cuda_ipc",
        ("ipc", "same_gpu"): "cuda_ipc",
        ("auto", "other_gpu"): "nccl",
        ("auto", "far"): "nccl",
        ("nccl", "other_gpu"): "nccl",
        ("alias", "far"): "nccl",
    }
    assert_includes(transports, expected)
    placements = {
        "writer": {"node": "n0", "gpus": ["GPU-5f1c"]},
        "other_gpu": {"node": "n0", "gpus": ["GPU-9a02"]},
        "no_gpu": {"gpus": []},
        "far": {"node": "n1", "gpus": ["GPU-77be"]},
    }
    assert_includes(by_name(plan["actors"]), placements)


def test_an_existing_actor_is_planned_on_the_first_node():
    plan = cli_json("plan", GRAPHS / "existing.yaml", "--cluster", CLUSTERS / "gpus.yaml")
    assert_includes(plan, {"actors": [{"name": "a", "node": "n0"}]})


def test_an_op_that_leads_to_no_output_is_left_out_with_a_warning(tmp_path):
    tasks = [{"name": name, "op": "relu", "args": ["x"]} for name in ("y", "unused")]
    graph = {"inputs": [{"name": "x"}], "tasks": tasks, "outputs": ["y"]}
    (tmp_path / "g.json").write_text(json.dumps(graph))
    plan = cli_json("plan", "g.json")
    assert_includes(plan, {"actors": [{"name": "ops"}], "tasks": [{"name": "y"}]})
    assert plan["warnings"]


def test_collectives_folds_partitions_and_meshes_are_shown(graphs):
    ranks = [task for task in cli_json("plan", graphs / "group.yaml")["tasks"] if "group" in task]
    assert_includes(ranks, [{"group": {"backend": str, "reason": str}}] * 2)
    tasks = cli_json("plan", graphs / "collectives.yaml")["tasks"]
    assert ["group" in task for task in tasks if task["op"] == "broadcast"] == [True, True]
    tasks = cli_json("plan", graphs / "folds.yaml")["tasks"]
    assert {"top_k", "histogram"} <= {task.get("reducer") for task in tasks}
    partitions = cli_json("plan", graphs / "hints.yaml")["partitions"]
    assert sorted(each["tasks"] for each in partitions) == [["bare"], ["fixed"]]

    [mesh] = cli_json("plan", graphs / "mesh.yaml")["meshes"]
    choice = {"strategy": str, "args": list, "result": str, "transfers": list, "seconds": NUMBER}
    assert_includes(by_name(mesh["choices"], "task"), dict.fromkeys(["up", "h", "down"], choice))
    assert 0 < mesh["weight_bytes"] <= 600_000


def test_calibrate_prints_costs_that_a_graph_file_takes(tmp_path):
    graph = "actors: [{name: a}]\ninputs: [{name: x, dtype: float32, shape: [2]}]\n"
    graph += "tasks: [{name: y, mesh: m, op: relu, args: [x]}]\noutputs: [y]\n"
    graph += "meshes:\n- name: m\n  actors: [a]\n"
    (tmp_path / "g.yaml").write_text(graph)
    costs = dict.fromkeys(["multiply_add", "collective", "byte"], NUMBER)
    assert_includes(cli_json("calibrate", "g.yaml"), {"m": costs})
    [line] = [each for each in cli("calibrate", "g.yaml").stdout.splitlines() if "costs:" in each]
    (tmp_path / "g.yaml").write_text(f"{graph}  {line.strip()}\n")
    assert_includes(cli_json("plan", "g.yaml"), {"meshes": [{"name": "m", "costs": costs}]})
