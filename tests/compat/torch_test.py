"""Holds every test that needs PyTorch. It downloads nothing."""

import pytest
import torch
from harness.programs import eventually
from release_0_1.torch_actors import Classifier, FileCommunicator, TensorWorker
from surface import python_names, records

import daglane
from daglane.dag import InputNode, MultiOutputNode
from daglane.exceptions import ChannelError, CompileError


@pytest.mark.parametrize("release", records.RELEASES)
def test_python_names_and_signatures(release):
    current = python_names.describe(records.read(release, "modules")["python_torch"])
    assert python_names.breaks(records.read(release, "python_torch"), current) == []


def test_tensors_arrive_as_they_were_sent():
    actor = TensorWorker.remote()
    dtypes = [torch.bool, torch.int64, torch.float16, torch.bfloat16, torch.complex64]
    dtypes += [torch.float8_e4m3fn, torch.float8_e5m2]
    tensors = [torch.ones(3).to(dtype) for dtype in dtypes]
    tensors += [torch.arange(100_000.0).reshape(100, -1).T, torch.tensor(1.5), torch.empty(0, 2)]
    for send in (actor.echo.bind(InputNode()).compile().execute, actor.echo.remote):
        for sent, got in zip(tensors, send({"all": tensors}).get()["all"], strict=True):
            assert (type(got), got.dtype, got.shape) == (torch.Tensor, sent.dtype, sent.shape)
            assert got.tolist() == sent.tolist()
        got = send(torch.ones(2, requires_grad=True) * 2).get()
        assert (got.requires_grad, got.grad_fn) == (True, None)


def test_tensors_are_borrowed_changed_in_place_and_reduced():
    a, b, x = TensorWorker.remote(), TensorWorker.remote(), InputNode()
    incremented = [actor.increment_in_place.bind(x) for actor in (a, b)]
    summed = daglane.collective.all_reduce.bind(incremented)[0]
    totals = daglane.collective.together([actor.total.bind(x) for actor in (a, b)])
    borrowed = a.borrow.bind(3).with_type(torch.bfloat16, [2, 3])
    outputs = [*incremented, summed, totals[1], daglane.ops.mul.bind(x, 5), borrowed]
    results = daglane.get(MultiOutputNode(outputs).execute(torch.ones(100_000)))
    expected = [torch.full([100_000], value) for value in (2.0, 2.0, 4.0, 2.0, 5.0)]
    torch.testing.assert_close(results, [*expected, torch.full((2, 3), 3, dtype=torch.bfloat16)])


def test_a_dtype_that_only_pytorch_has_arrives_as_a_tensor():
    graph = daglane.ops.identity.bind(InputNode().with_type("bfloat16", [2])).compile()
    torch.testing.assert_close(graph.execute([1, 2]).get(), torch.tensor([1, 2]).bfloat16())


def test_a_supplied_communicator_carries_tensors_and_its_failure_ends_the_graph(tmp_path):
    a, b = actors = [TensorWorker.remote(), TensorWorker.remote()]
    for way in ("hint", "default"):
        (folder := tmp_path / way).mkdir()
        communicator = FileCommunicator(actors, folder)
        assert communicator.get_world_size() == 2
        hint = communicator if way == "hint" else "nccl"
        options = {} if way == "hint" else {"_default_communicator": communicator}
        node = b.echo.bind(a.echo.bind(InputNode()).with_tensor_transport(transport=hint))
        with node.compile(**options) as graph:
            got = graph.execute([torch.arange(4.0), "text"]).get()
            assert (got[0].tolist(), got[1]) == ([0, 1, 2, 3], "text")
            files = {"initialized0", "initialized1", "tensor1_from0_to1"}
            assert {file.name for file in folder.iterdir()} == files
            with pytest.raises(ChannelError):
                graph.execute(torch.tensor([torch.nan])).get()
        eventually((folder / "destroyed0").exists)
        eventually((folder / "destroyed1").exists)


def test_the_manuals_module_is_sharded_within_its_budget():
    layers = [torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 256)]
    module, x = torch.nn.Sequential(*layers), torch.randn(64, 256)
    with daglane.torch.parallelize(module, (x,), mesh=4, memory_budget=600_000) as model:
        assert isinstance(model, daglane.torch.ParallelModule)
        torch.testing.assert_close(model(x), module(x), atol=1e-4, rtol=1e-4)
        [mesh] = model.graph.plan["meshes"]
        assert {type(choice["strategy"]) for choice in mesh["choices"]} == {str}
    with pytest.raises(CompileError):
        daglane.torch.parallelize(module, x, mesh=(2, 2), memory_budget=1000)


def test_a_module_takes_keywords_and_keeps_its_other_layers():
    module, x = Classifier(), torch.randn(4, 16)
    model = daglane.torch.parallelize(module, {"features": x}, daglane.Mesh(2))
    torch.testing.assert_close(model(features=x), module(x), atol=1e-4, rtol=1e-4)
    with pytest.raises(ValueError, match="features"):
        model(features=x[:2])
    model.teardown()
