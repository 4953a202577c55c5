"""Sharded graphs give what unsharded ones do."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest

import daglane
from daglane import Mesh, exceptions, ops
from daglane.dag import Constant, InputNode, MultiOutputNode
from tests.support import programs
from tests.support.actors import Probe
from tests.support.sharding import layouts, linear_strategies

MESHES = [(2,), (4,), (2, 2)]


def numbers(*shape):
    """Small integers, so that the order of a sum makes no difference."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def like(array):
    return InputNode().with_type(array.dtype, array.shape)


@pytest.mark.parametrize("rank", [2, 3, 4])
@pytest.mark.parametrize("shape", MESHES)
def test_every_strategy_equals_the_unsharded_layer(shape, rank, tmp_path):
    # With a pin on every side and nothing to gain from talking, the solver has no choice.
    mesh = Mesh(shape, costs={"multiply_add": 1e-12, "collective": 1})
    x, weight, bias = numbers(*(4, 8, 4)[: rank - 1], 12), numbers(20, 12), numbers(20)
    np.save(tmp_path / "w.npy", weight)
    source, layers = like(x), {}
    for name, pins in linear_strategies(shape, rank).items():
        for count in (2, 3):
            args = (
                ops.identity.bind(source, mesh=mesh),
                Constant(file=tmp_path / "w.npy"),
                Constant(bias),
            )
            pinned = [arg.with_layout(pin) for arg, pin in zip(args[:count], pins, strict=False)]
            layer = ops.linear.bind(*pinned, mesh=mesh, name=f"{name} {count}")
            layers[name, count] = layer.with_layout(pins[-1])
    graph = MultiOutputNode(layers.values()).compile()
    chosen = {each["task"]: each["strategy"] for each in graph.plan["meshes"][0]["choices"]}
    for (name, count), result in zip(layers, daglane.get(graph.execute(x)), strict=True):
        assert chosen[f"{name} {count}"] == name
        assert np.array_equal(result, x @ weight.T + (bias if count == 3 else 0)), name


@pytest.mark.parametrize("size", [1, 2])
def test_a_bias_is_added_once(size):
    weight = Constant(np.array([[1.0, 0, 1, 0], [0, 1, 0, 1]])).with_layout("R,S0")
    x = InputNode().with_type("float64", [4])
    graph = (
        ops.linear.bind(x, weight, np.array([10.0, 20]), mesh=Mesh(size))
        .with_layout("R,P0")
        .compile()
    )
    assert graph.execute([1, 2, 3, 4]).get().tolist() == [14, 26]


@pytest.mark.parametrize("shape", MESHES)
def test_float16_terms_do_not_overflow_where_their_sum_does_not(shape):
    mesh, cut = Mesh(shape), "S0" if len(shape) == 1 else "S01"
    x = np.full((4, 8), 300, np.float16)
    weight = np.tile(np.array([300] * 4 + [-300, -300, -300, -299], np.float16), (4, 1))
    source, bias = like(x), np.arange(4, dtype=np.float16)

    def layer():
        weights = Constant(weight).with_layout(f"R,{cut}")
        return ops.linear.bind(source.with_layout(f"R,{cut}"), weights, bias, mesh=mesh)

    outputs = [layer(), layer().with_layout("S0,R"), ops.add.bind(layer(), layer(), mesh=mesh)]
    graph = MultiOutputNode(outputs).compile()
    assert {each["strategy"] for each in graph.plan["meshes"][0]["choices"]} & {"row", "row+row"}
    for result, times in zip(daglane.get(graph.execute(x)), (1, 1, 2), strict=True):
        assert result.dtype == np.float16
        assert result.tolist() == [[times * (300 + each) for each in range(4)]] * 4


def test_float16_terms_in_a_pinned_layout_keep_their_dtype():
    x, weight = numbers(2, 4).astype(np.float16), numbers(6, 4).astype(np.float16)
    layer = ops.linear.bind(like(x), Constant(weight).with_layout("R,S0"), mesh=Mesh(2))
    pinned = layer.with_layout("R,R,P0")
    whole, *terms = daglane.get(MultiOutputNode([pinned, *pinned.shards()]).execute(x))
    assert {each.dtype for each in (whole, *terms)} == {np.dtype(np.float16)}
    assert np.array_equal(whole, x @ weight.T)
    assert np.array_equal(sum(terms), whole)


def test_a_method_gets_float16_terms_as_float16():
    mesh = Mesh([Probe.remote(), Probe.remote()])
    x, weight = numbers(2, 4).astype(np.float16), numbers(6, 4).astype(np.float16)
    layer = ops.linear.bind(like(x), weight, mesh=mesh)
    terms = mesh.bind("echo", layer, arg_layouts=["R,R,P0"]).with_type("float16", [2, 6])
    assert np.array_equal(terms.with_layout("R,R,P0").execute(x).get(), x @ weight.T)


@pytest.mark.parametrize("order", [None, "none"])
def test_weights_that_are_packed_give_the_same_products(order):
    """The sizes are on both sides of a panel's, a block's and a tile's."""
    mesh, whole, cases = Mesh(1), InputNode(), []
    for index, (outer, inner) in enumerate([(63, 5), (64, 1), (130, 513), (192, 1100)]):
        x, weight = whole[index].with_type("float32", [-1, inner]), numbers(outer, inner)
        shared = Constant(weight)
        cases += [
            (ops.linear.bind(x, weight, numbers(outer), mesh=mesh), index, weight, numbers(outer)),
            (ops.linear.bind(x, weight.copy(), mesh=mesh), index, weight, 0),
            # Another op reads this one as it is.
            (ops.linear.bind(x, shared, mesh=mesh), index, weight, 0),
            (
                ops.linear.bind(x, ops.relu.bind(shared, mesh=mesh), mesh=mesh),
                index,
                weight.clip(0),
                0,
            ),
        ]
    graph = MultiOutputNode([case[0] for case in cases]).compile(order=order)
    for rows in (0, 1, 5, 6, 7, 27):
        inputs = [numbers(rows, inner) for inner in (5, 1, 513, 1100)]
        for result, (_, index, weight, bias) in zip(
            daglane.get(graph.execute(*inputs)), cases, strict=True
        ):
            assert np.array_equal(result, inputs[index] @ weight.T + bias)


def block(array, layout, shape, rank):
    for axis, place in enumerate(np.unravel_index(rank, shape)):
        for dim, word in enumerate(layout):
            if str(axis) in word:
                array = np.split(array, shape[axis], dim)[place]
    return array


@pytest.mark.parametrize("shape", [(4,), (2, 2), (2, 3)])
def test_resharding_between_every_two_layouts(shape):
    mesh, x = Mesh(shape), np.arange(12 * 24, dtype=np.int32).reshape(12, 24)
    source, outputs, expected = like(x), [], []
    for before, after in itertools.product(layouts(shape, 2), repeat=2):
        start = ops.identity.bind(source, mesh=mesh).with_layout(before)
        end = ops.identity.bind(start, mesh=mesh).with_layout(after)
        parts = [end] if set(after) == {"R"} else end.shards()
        outputs += parts
        expected += [block(x, after, shape, rank) for rank in range(len(parts))]
    for found, wanted in zip(
        daglane.get(MultiOutputNode(outputs).execute(x)), expected, strict=True
    ):
        assert np.array_equal(found, wanted)


def random_model(seed, x, mesh):
    rng = random.Random(seed)
    values = [like(x)]
    shared = Constant(numbers(8, 8) / 4)
    for step in range(10):
        a, b = rng.choice(values[-2:]), rng.choice(values)
        op, *args = rng.choice(
            [
                (ops.linear, a, numbers(8 + step, 8)[:8] / 4, numbers(8)),
                (ops.linear, a, shared),
                (ops.add, a, b),
                (ops.sub, a, numbers(4, 1)),
                (ops.mul, 0.5, a),
                (ops.relu, a),
                (ops.gelu, a),
                (ops.softmax, a),
            ]
        )
        dim = rng.randrange(-3, 3) if op is ops.softmax else None
        values.append(op.bind(*args, dim=dim, mesh=mesh if rng.random() < 0.9 else None))
    best = ops.argmax.bind(values[0], dim=rng.choice([0, 1, -1, None]), mesh=mesh)
    return MultiOutputNode([values[-1], rng.choice(values[1:]), best])


@pytest.mark.parametrize("shape", MESHES)
def test_random_models_with_residual_branches(shape):
    x, used = numbers(4, 4, 8).astype(np.float64), set()
    actors = [Probe.remote() for _ in range(np.prod(shape))]
    for seed in range(20):
        costs = {"multiply_add": 1e-8, "collective": 1e-7 * (seed % 3), "byte": 1e-9 * (seed % 5)}
        mesh = Mesh(actors, shape, memory_budget=900 if seed % 2 else None, costs=costs)
        with (
            random_model(seed, x, mesh).compile() as graph,
            random_model(seed, x, None).compile() as plain,
        ):
            for found, wanted in zip(graph.execute(x), plain.execute(x), strict=True):
                np.testing.assert_allclose(found.get(), wanted.get(), atol=1e-9)
            used |= {task["op"] for task in graph.plan["tasks"]}
    assert used >= {"slice", "all_gather", "all_to_all"}


def test_methods_take_and_give_parts():
    mesh, x, weight = Mesh([Probe.remote() for _ in range(2)]), numbers(6, 4), numbers(8, 4)
    hidden = ops.linear.bind(like(x), weight, mesh=mesh)
    # Each actor sums its own columns.
    terms = mesh.bind("apply", lambda part: part.sum(1), hidden, arg_layouts=["", "R,S0"])
    total = terms.with_type("float32", [6]).with_layout("R,P0")
    whole, first, second = daglane.get(MultiOutputNode([total, *total.shards()]).execute(x))
    expected = x @ weight.T
    assert np.array_equal(
        [whole, first, second], [expected.sum(1), expected[:, :4].sum(1), expected[:, 4:].sum(1)]
    )


def test_no_actors_error_can_be_lost():
    mesh, x = Mesh([Probe.remote() for _ in range(2)]), like(numbers(2))
    with pytest.raises(exceptions.CompileError, match="needs a 'layout' with S0 or P0"):
        mesh.bind("echo", x, arg_layouts="S0").compile()
    parts = mesh.bind("echo", x, arg_layouts="S0").with_type("float32", [2]).with_layout("S0")
    with pytest.raises(exceptions.CompileError, match="leads to no output"):
        parts.shards()[0].compile()


def test_a_broken_promise_fails_that_execution_on_the_whole_mesh():
    source = Probe.remote().echo.bind(InputNode()).with_type(np.float32, [-1, 4])
    graph = ops.linear.bind(source, numbers(8, 4), mesh=Mesh(2, memory_budget=64)).compile()
    with pytest.raises(
        exceptions.TaskError, match=r"'echo' .* declared to return a tensor float32\[-1, 4\]"
    ):
        graph.execute(numbers(2, 5)).get()
    for rows in (1, 7):
        assert np.array_equal(
            graph.execute(numbers(rows, 4)).get(), numbers(rows, 4) @ numbers(8, 4).T
        )


@pytest.mark.unsanitized
@pytest.mark.parametrize("pin", ["S0,R", "R,S0"])
def test_an_actor_reads_only_its_shard_of_a_file(pin, tmp_path):
    weight, x = numbers(1024, 1024), numbers(1, 1024)
    np.save(tmp_path / "w.npy", weight)
    layer = ops.linear.bind(
        like(x), Constant(file=tmp_path / "w.npy").with_layout(pin), mesh=Mesh(4)
    )
    graph = layer.compile()
    assert np.array_equal(graph.execute(x).get(), x @ weight.T)
    read = [
        int(Path(f"/proc/{pid}/io").read_text().split()[1]) for pid in programs.started("worker")
    ]
    assert [round(each / weight.nbytes * 4) for each in read] == [1] * 4


@pytest.mark.parametrize("stored", ["column_major", "big_endian"])
def test_shards_of_unusual_files(stored, tmp_path):
    weight = numbers(4, 6)
    np.save(
        tmp_path / "w.npy",
        np.asfortranarray(weight) if stored == "column_major" else weight.astype(">f4"),
    )
    held = ops.identity.bind(
        Constant(file=tmp_path / "w.npy").with_layout("S1,S0"), mesh=Mesh((2, 2))
    )
    assert np.array_equal(held.execute().get(), weight)


def test_a_saved_graph_can_be_planned_calibrated_and_run(tmp_path):
    x, weight, path = numbers(3, 4), numbers(8, 4), tmp_path / "g.json"
    ops.linear.bind(like(x), weight, mesh=Mesh(2, memory_budget=64), name="layer").save(path)
    text = programs.daglane("plan", path).stdout
    assert "each actor holds 64 B of weights and receives 48 B" in text
    assert "batch: [3, 4] does not divide as S0,R" in text
    costs = json.loads(programs.daglane("calibrate", path, "--json").stdout)["mesh"]
    fields = json.loads(path.read_text())
    fields["meshes"][0]["costs"] = costs
    path.write_text(json.dumps(fields))
    assert (
        json.loads(programs.daglane("plan", path, "--json").stdout)["meshes"][0]["costs"] == costs
    )
    [result] = programs.json_lines(
        programs.daglane("run", path, "--input", f"input={x.tolist()}", "--json")
    )
    assert result == {"layer": (x @ weight.T).tolist()}
