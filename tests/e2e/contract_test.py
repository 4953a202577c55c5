"""The JSON Schema of graph files, and the check on changes to the .proto files."""

import json
import shutil
import sys
import textwrap

import jsonschema
import pytest

from tests.support.manual import blocks
from tests.support.programs import DIGITS, ROOT, daglane, run
from tools.dev import contract

SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "proto/graph.schema.json").read_text()))
RELU = {
    "inputs": [{"name": "x"}],
    "tasks": [{"name": "y", "op": "relu", "args": ["x"]}],
    "outputs": ["y"],
}


def as_json(yaml, folder):
    """By way of a graph that returns it."""
    head = "tasks: [{name: y, op: identity, args: [c]}]\noutputs: [y]\n"
    head += "constants:\n- name: c\n  value:\n"
    (folder / "g.yaml").write_text(head + textwrap.indent(yaml, "    "))
    return json.loads(daglane("run", folder / "g.yaml", "--json").stdout)["y"]


def test_the_schema_accepts_the_manuals_graphs(tmp_path):
    SCHEMA.check_schema(SCHEMA.schema)
    for text in (
        (DIGITS / "graph.yaml").read_text(),
        blocks("graph-files.md", "yaml")[0],
        blocks("planners.md", "yaml")[0],
    ):
        SCHEMA.validate(as_json(text, tmp_path))


@pytest.mark.parametrize(
    ("change", "valid"),
    [
        ({"name": 7, "$schema": "graph.schema.json"}, True),
        (
            {
                "inputs": [
                    {
                        "name": "x",
                        "dtype": "float32",
                        "shape": [-1, 2],
                        "with_tensor_transport": "shm",
                    }
                ]
            },
            True,
        ),
        ({"constants": [{"name": "c", "value": {"any": [None, 2.5]}}]}, True),
        ({"options": {"fusion": "off", "counters": False}}, True),
        ({"output": ["y"]}, False),
        ({"outputs": "y"}, False),
        ({"inputs": [{"name": "x", "dtype": "float"}]}, False),
        ({"inputs": [{"name": "x", "shape": [1.5]}]}, False),
        ({"constants": [{"name": "c", "value": 1, "file": "c.npy"}]}, False),
        ({"options": {"max_inflight": "many"}}, False),
    ],
)
def test_the_schema_and_the_loader_agree(tmp_path, change, valid):
    (tmp_path / "g.json").write_text(json.dumps(RELU | change))
    daglane("plan", tmp_path / "g.json", status=0 if valid else 2)
    assert SCHEMA.is_valid(RELU | change) == valid


@pytest.mark.parametrize(
    ("field", "allowed"),
    [
        ("string why_no_gpus = 4; string rack = 99;", True),
        ("string why_no_gpus = 44;", False),
        ("int32 why_no_gpus = 4;", False),
        ("string reason = 4;", False),
        ("", False),
    ],
)
def test_a_proto_may_only_grow(tmp_path, field, allowed):
    folder = shutil.copytree(ROOT / "proto", tmp_path / "proto")
    file = folder / "daglane/v1/cluster.proto"
    file.write_text(file.read_text().replace("string why_no_gpus = 4;", field))
    check = sys.executable, "-m", "tools.dev.contract", folder
    assert ("out of date" if allowed else "breaks") in run(*check, cwd=ROOT, status=1).stderr
    for flags in (["--fix"], []):
        run(*check, *flags, cwd=ROOT, status=0 if allowed else 1)


def test_what_is_internal_is_not_published_and_may_change(tmp_path):
    folder = shutil.copytree(ROOT / "proto", tmp_path / "proto")
    file = folder / "daglane/v1/plan.proto"
    file.write_text(file.read_text().replace("num_fused", "more").replace("chained", "linked"))
    contract.check(folder, fix=False)
    contract.publish(folder, tmp_path / "public")
    published = (tmp_path / "public/daglane/v1/plan.proto").read_text()
    assert [word in published for word in ("message Step {", "linked", "message Edge")] == [
        False,
        False,
        True,
    ]
