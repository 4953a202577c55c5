"""PyTorch's tensors."""

import dataclasses
import sys

import numpy as np
import pytest
import torch

import daglane
from daglane import ops
from daglane.dag import InputNode, MultiOutputNode
from tests.support.actors import Probe, graph_of
from tests.support.programs import PROBE, run


@dataclasses.dataclass
class Batch:
    tensors: list


def facts(tensor):
    dense = tensor.detach().to_dense().resolve_conj().to(torch.complex128)
    return (
        type(tensor),
        tensor.dtype,
        tensor.shape,
        tensor.layout,
        tensor.requires_grad,
        dense.tolist(),
    )


def test_every_kind_of_tensor_arrives_equal():
    grid = torch.arange(1200.0).reshape(30, 40)
    names = "bool int8 int16 int32 int64 uint8 uint16 float16 bfloat16 float64 complex64"
    names += " float8_e4m3fn float8_e5m2"
    tensors = [(grid % 7).to(getattr(torch, name)) for name in names.split()]
    tensors += [
        torch.tensor(1.5),
        torch.empty(0, 3),
        grid.T,
        grid.bfloat16().T,
        grid[3:, ::3],
        grid[0].expand(5, 40),
    ]
    tensors += [
        (grid * 1j).conj(),
        grid.clone().requires_grad_() * 2,
        torch.nn.Parameter(grid),
        grid.to_sparse(),
    ]
    actor = Probe.remote()
    with InputNode() as x:
        graph = daglane.cpp(PROBE).remote().Echo.bind(actor.echo.bind(x)).compile()
    for tensor in tensors:
        assert facts(graph.execute(tensor).get()) == facts(tensor)
        assert facts(actor.echo.remote(tensor).get()) == facts(tensor)
    nested = graph.execute({"batch": Batch(tensors), "array": np.ones(3)}).get()
    assert list(map(facts, nested["batch"].tensors)) == list(map(facts, tensors))
    assert type(nested["array"]) is np.ndarray


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_every_dtype_arrives_with_its_bits():
    dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    # A quantised tensor also needs a scale, so it cannot be made from bits.
    dtypes = sorted((each for each in dtypes if not str(each).startswith("torch.q")), key=str)
    assert {torch.float8_e8m0fnu, torch.float4_e2m1fn_x2, torch.complex32} < set(dtypes)
    bits, actor = (torch.arange(4096) % 2).to(torch.uint8), Probe.remote()
    graph = actor.echo.bind(InputNode()).compile()
    for dtype in dtypes:
        whole = bits.view(dtype)
        for tensor in (whole, whole.view(16, -1)[1:3]):
            nested = graph.execute(Batch([tensor])).get().tensors[0]
            for result in (graph.execute(tensor).get(), actor.echo.remote(tensor).get(), nested):
                assert (result.dtype, result.shape) == (dtype, tensor.shape)
                assert torch.equal(result.view(torch.uint8), tensor.view(torch.uint8))
    quantised = torch.quantize_per_tensor(torch.arange(4.0), 0.5, 1, torch.qint8)
    assert torch.equal(graph.execute(quantised).get(), quantised)


def in_channel(tensor):
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "daglane-channel" in line]
    return any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in ranges)


def test_a_sole_reader_gets_a_view_and_readers_that_share_get_copies():
    def bump(batch):
        return in_channel(batch.tensors[0]), batch.tensors[0].add_(1).sum().item()

    batch = Batch([torch.zeros(1000)])
    a, b = Probe.remote(), Probe.remote()
    with InputNode() as x:
        assert a.apply.bind(bump, x).execute(batch).get() == (True, 1000)
        shared = MultiOutputNode(
            [a.apply.bind(bump, x), b.apply.bind(bump, x), b.apply.bind(bump, batch)]
        ).compile()
    for _ in range(2):
        assert daglane.get(shared.execute(batch)) == [(False, 1000)] * 3


def test_a_borrowed_output_and_built_in_ops_give_tensors():
    def fill(number):
        tensor = daglane.borrow_output((10, 100), torch.bfloat16).fill_(number)
        assert in_channel(tensor)
        return tensor

    assert facts(graph_of(fill).execute(3).get()) == facts(
        torch.full((10, 100), 3, dtype=torch.bfloat16)
    )
    x, weight = torch.randn(50, 8), torch.randn(40, 8)
    result = (
        ops.gelu.bind(ops.linear.bind(InputNode(), weight, actor=Probe.remote())).execute(x).get()
    )
    torch.testing.assert_close(result, torch.nn.functional.gelu(x @ weight.T))


@pytest.mark.parametrize("order", ["torch, daglane", "daglane, torch"])
def test_either_may_be_imported_first(order):
    program = f"""import os, {order}
@daglane.remote
class A:
    def f(self, x): return x + int(os.environ["ADDED"])
os.environ["ADDED"] = "2"
print(A.remote().f.bind(torch.ones(1)).execute().get())"""
    assert run(sys.executable, "-c", program).stdout == "tensor([3.])\n"
