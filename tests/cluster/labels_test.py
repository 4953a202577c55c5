"""Choosing nodes by their labels."""

import json

import pytest

import daglane
from daglane import exceptions
from tests.support.actors import Probe
from tests.support.programs import json_lines, one_call, run


def node_of(actor):
    return actor.apply.remote(lambda: daglane.get_runtime_context().node).get()


def test_actors_and_graph_files_find_the_node_with_a_label(start_cluster, tmp_path):
    cluster = start_cluster(3, "--label=zone=a", "--label=home={folder}")
    daglane.init(cluster.socket(0))
    homes = [str(cluster.folder / f"n{index}") for index in range(3)]
    assert [node["labels"] for node in daglane.nodes()] == [
        {"zone": "a", "home": home} for home in homes
    ]
    assert f"home={homes[1]}, zone=a" in cluster(0, "nodes").stdout
    assert json.loads(cluster(0, "nodes", "--json").stdout)["nodes"][2]["labels"]["zone"] == "a"

    assert node_of(Probe.options(label_selector={"zone": "a"}).remote()) == "n0"
    assert node_of(Probe.options(label_selector={"home": homes[2]}).remote()) == "n2"
    with pytest.raises(exceptions.CompileError, match=r"zone=!a, but node 'n0' has .*node 'n2'"):
        Probe.options(label_selector={"zone": "!a"}).remote()

    selector = {"home": f"!in({homes[0]},{homes[2]})"}
    cluster(0, "submit", one_call(tmp_path, "Echo", actor={"label_selector": selector}))
    assert cluster.listing()["graphs"][0]["actors"][0]["node"] == "n1"
    assert json_lines(cluster(0, "exec", "g", "--input=x=1", "--json")) == [{"y": 1}]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--label=zone"], "expected KEY=VALUE"),
        (["--label=zone=a b"], "'a b' cannot be"),
        (["--label=zone=a", "--label=zone=b"], "given twice"),
    ],
)
def test_a_bad_label_is_refused(flags, complaint):
    assert complaint in run("daglaned", *flags, status=2).stderr
