"""Defines, compiles, shows and saves graphs from Python."""

import shutil
import types

import numpy as np
import pytest
from harness.json_output import assert_includes, by_name, trace_mentions
from harness.programs import cli_json, inputs

import daglane
from daglane import ops
from daglane.dag import Constant, DAGNode, InputNode, MultiOutputNode
from daglane.exceptions import CompileError, InvalidArgumentError, TaskError
from release_0_1.actors import Worker


def test_inputs_are_taken_whole_or_by_parts():
    actor = Worker.remote()
    with InputNode() as x:
        whole = actor.echo.bind(x)
    assert isinstance(whole, DAGNode)
    graph = whole.compile()
    assert isinstance(graph, daglane.CompiledGraph)
    assert graph.execute((1, 2)).get() == (1, 2)

    with InputNode() as x:
        mixed = actor.arguments.bind(x[1], x[0], x.key).compile()
    assert mixed.execute("a", "b", key="c").get() == (("b", "a", "c"), [])
    with pytest.raises(InvalidArgumentError):
        mixed.execute("a")

    with InputNode() as x:
        named = actor.arguments.bind(x.first, x["second"]).compile()
    fields = {"first": 1, "second": 2}
    assert named.execute(**fields).get()[0] == (1, 2)
    assert named.execute(fields).get()[0] == (1, 2)
    assert named.execute(types.SimpleNamespace(**fields)).get()[0] == (1, 2)


def test_constants_are_copied_when_bound_and_keywords_are_sorted():
    actor, items = Worker.remote(), [1]
    node = actor.arguments.bind(items, Constant("shared"), z=1, a=2)
    items.append(2)
    assert node.execute().get() == (([1], "shared"), [("a", 2), ("z", 1)])


def test_results_are_split_and_outputs_are_listed():
    actor = Worker.remote()
    x = InputNode()
    quotient, remainder = actor.divide.bind(x, 2)
    _, second = actor.echo.options(num_returns=2).bind(("a", "b"))
    refs = MultiOutputNode([remainder, second, quotient]).compile().execute(7)
    assert [type(ref) for ref in refs] == [daglane.Ref] * 3
    assert daglane.get(refs) == [1, "b", 3]
    [only] = MultiOutputNode([quotient]).compile().execute(9)
    assert only.get() == 4


def test_methods_run_in_the_order_bound_one_execution_after_another():
    actor = Worker.remote()
    first, second = actor.append.bind(InputNode()), actor.append.bind("second")
    graph = MultiOutputNode([second, first]).compile()
    refs = [graph.execute(item) for item in range(3)]
    assert refs[-1][0].get() == [0, "second", 1, "second", 2, "second"]


def test_one_actor_serves_several_graphs_and_calls_on_one_thread():
    actor = Worker.remote()
    first, second = (actor.append.bind(InputNode()).compile() for _ in range(2))
    assert first.execute(1).get() == [1]
    assert actor.append.remote(2).get() == [1, 2]
    first.teardown()
    assert second.execute(3).get() == [1, 2, 3]
    assert actor.thread.bind().execute().get() == actor.thread.remote().get()

    # These have no promised order among themselves, but each runs exactly once.
    refs = [start(item) for item in range(4, 14) for start in (second.execute, actor.append.remote)]
    assert sorted(max(daglane.get(refs), key=len)[3:]) == sorted([*range(4, 14)] * 2)


@pytest.mark.parametrize("fusion", ["aggressive", "vertical", "off"])
def test_built_in_ops(fusion):
    x, weight = InputNode(), np.array([[1.0, 0], [0, -1]])
    y = ops.linear.bind(ops.identity.bind(x), weight, [1.0, 1.0])
    z = ops.relu.bind(ops.mul.bind(ops.sub.bind(ops.add.bind(y, 2), 1), 3))
    outputs = [z, ops.gelu.bind(x), ops.softmax.bind(x, dim=0), ops.argmax.bind(x, dim=1)]
    with MultiOutputNode(outputs).compile(fusion=fusion) as graph:
        z, gelu, softmax, argmax = daglane.get(graph.execute(np.array([[0.0, 10]])))
    assert (z.tolist(), softmax.tolist(), argmax.tolist()) == ([[6, 0]], [[1, 1]], [1])
    np.testing.assert_allclose(gelu, [[0, 10]], atol=1e-6)


def test_an_op_runs_on_the_actor_and_under_the_name_that_it_is_given():
    a, b = Worker.remote(), Worker.options(name="chosen").remote()
    graph = ops.relu.bind(a.echo.bind(InputNode()), actor=b, name="clipped").compile()
    assert by_name(graph.plan["tasks"])["clipped"]["actor"] == "chosen"
    with pytest.raises(TaskError) as raised:
        graph.execute("text").get()
    assert (raised.value.task, raised.value.actor) == ("clipped", "chosen")


def test_a_broken_promise_fails_one_execution():
    actor, x = Worker.remote(), InputNode()
    fixed = actor.echo.bind(x).with_tensor_transport("auto", static_shape=True)
    bare = actor.echo.bind(x).with_tensor_transport("shm", "cpu", direct_return=True)
    typed = actor.echo.bind(x).with_type(np.float64, [-1])
    graph = MultiOutputNode([fixed, bare, typed]).compile()
    assert len(daglane.get(graph.execute(np.ones(2)))) == 3
    for index, value in enumerate([np.ones(3), [np.ones(2)], np.ones(2, np.int8)]):
        with pytest.raises(TaskError):
            graph.execute(value)[index].get()
    assert len(daglane.get(graph.execute(np.ones(2)))) == 3


def test_a_typed_input_converts_lists_and_refuses_other_shapes():
    graph = ops.identity.bind(InputNode().with_type("float32", [2])).compile()
    assert graph.execute([1, 2]).get().dtype == np.float32
    with pytest.raises(InvalidArgumentError):
        graph.execute(np.ones(3, np.float32))


def test_a_graph_that_cannot_work_does_not_compile():
    a, b = Worker.remote(), Worker.remote()
    with pytest.raises(CompileError):
        b.echo.bind(a.echo.bind(InputNode()).with_tensor_transport("nccl")).compile()
    with pytest.raises(CompileError):
        a.scale.bind().compile()


def test_a_graph_is_shown_and_traced(tmp_path):
    graph = ops.relu.bind(InputNode(), name="clipped").compile(long_wait_seconds=60, slot_bytes=512)
    assert_includes(graph.plan, {"tasks": [{"name": "clipped"}], "edges": list, "actors": list})
    assert "digraph" in graph.visualize()
    assert list(tmp_path.iterdir()) == []
    graph.visualize(tmp_path / "plan.dot")
    assert "digraph" in (tmp_path / "plan.dot").read_text()
    for format in ("mermaid", "text"):
        graph.visualize(filename=f"plan.{format}", format=format)
        text = (tmp_path / f"plan.{format}").read_text()
        assert "clipped" in text
        assert "digraph" not in text

    with graph.trace(tmp_path / "trace.json"):
        graph.execute(1).get()
    assert trace_mentions("trace.json", "clipped")


@pytest.mark.skipif(not shutil.which("dot"), reason="a picture needs Graphviz")
def test_a_graph_is_drawn_in_a_file_or_a_notebook(tmp_path):
    diagram = ops.relu.bind(InputNode()).compile().visualize("plan.svg")
    assert "<svg" in (tmp_path / "plan.svg").read_text()
    assert any(hasattr(diagram, f"_repr_{kind}_") for kind in ("mimebundle", "svg", "html", "png"))


def test_a_graph_may_reach_the_manuals_limits():
    graph = ops.identity.bind(InputNode(), name="n" * 255).compile(max_inflight=4096, slot_bytes=64)
    assert daglane.get([graph.execute(x) for x in range(4096)]) == list(range(4096))


def test_a_saved_graph_runs_from_its_file(tmp_path):
    scaled = Worker.remote(gain=3).scale.bind(InputNode().value, offset=np.array([1, 2]))
    scaled.save(tmp_path / "saved.yaml", max_inflight=2)
    assert list(cli_json("run", "saved.yaml", *inputs(value=10)).values()) == [[31, 32]]


def test_a_graph_file_is_loaded_and_published(daemon, graphs):
    with daglane.load_graph(graphs / "checked.yaml") as graph:
        assert daglane.get(graph.execute(1)) == [1, 1]
        assert daglane.get(graph.execute(x=2)) == [2, 2]
    daglane.load_graph(graphs / "echo.yaml", lifetime="detached")
    daglane.shutdown()
    assert cli_json("exec", "echo", *inputs(x=5)) == {"y": 5}


@pytest.mark.parametrize("actors", [4, (2, 2), [{}, {}, {}, {"num_gpus": 0}]], ids=str)
def test_a_mesh_shards_weights_within_its_budget(graphs, actors):
    def sharded(budget):
        mesh = daglane.Mesh(actors, memory_budget=budget)
        x = InputNode().with_type("float32", [8, 256])
        return ops.linear.bind(x, Constant(file=graphs / "w1.npy"), mesh=mesh).compile()

    x = np.ones((8, 256), np.float32)
    with sharded(300_000) as graph:
        assert np.array_equal(graph.execute(x).get(), x @ np.load(graphs / "w1.npy").T)
        assert_includes(graph.plan, {"meshes": [{"choices": [{"strategy": str}]}]})
    with pytest.raises(CompileError):
        sharded(200_000)


def test_a_mesh_of_running_actors_takes_layouts_and_methods(graphs):
    costs = {"multiply_add": 1e-11, "collective": 1e-6, "byte": 1e-10}
    mesh = daglane.Mesh([Worker.remote(1), Worker.remote(10)], shape=[2], costs=costs)
    x = InputNode().with_type("float64", [2, 2]).with_layout(["S0", "R"])
    weight = Constant(file=graphs / "head.safetensors", key="head.weight").with_layout("R,R")
    y = ops.linear.bind(x, weight, mesh=mesh).with_layout("S0,R")
    z = mesh.bind("scale", y, arg_layouts=["S0,R"], offset=1)
    z = z.with_type("float64", [2, 3]).with_layout("S0,R")
    graph = MultiOutputNode([*y.shards(), z]).compile()
    results = daglane.get(graph.execute(np.array([[1.0, 2], [3, 4]])))
    assert [each.tolist() for each in results] == [
        [[1, 2, 3]],
        [[3, 4, 7]],
        [[2, 3, 4], [31, 41, 71]],
    ]
