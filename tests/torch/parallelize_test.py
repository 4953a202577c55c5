"""daglane.torch.parallelize."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from transformers import DistilBertConfig, DistilBertForSequenceClassification

import daglane
from daglane import exceptions
from daglane._actors import run_in
from tests.support.programs import eventually, started
from tests.torch.models import small_gpt2


def linear_bytes(module):
    layers = [each for each in module.modules() if isinstance(each, nn.Linear)]
    return sum(tensor.nbytes for layer in layers for tensor in layer.parameters())


def test_distilbert_on_two_actors():
    torch.manual_seed(0)
    config = DistilBertConfig(
        vocab_size=99, dim=32, n_layers=2, n_heads=4, hidden_dim=64, initializer_range=0.3
    )
    model = DistilBertForSequenceClassification(config).eval()

    def batch():
        mask = torch.arange(9) < torch.randint(1, 10, (3, 1))
        return {"input_ids": torch.randint(99, (3, 9)), "attention_mask": mask.long()}

    with daglane.torch.parallelize(model, batch(), 2, 0.52 * linear_bytes(model)) as parallel:
        for inputs in (batch() for _ in range(3)):
            found, expected = parallel(**dict(reversed(inputs.items()))), model(**inputs)
            assert type(found) is type(expected)
            torch.testing.assert_close(found.logits, expected.logits, atol=1e-4, rtol=0)
        plan = parallel.graph.plan
    assert plan["meshes"][0]["weight_bytes"] == pytest.approx(linear_bytes(model) / 2, rel=0.04)
    wanted = {task for task in linears(plan) if re.search(r"\.[qkv]_lin", task)}
    projections = [len(wanted.intersection(each["tasks"])) for each in plan["partitions"]]
    assert [count for count in projections if count] == [3] * 4
    eventually(lambda: not started("worker") and not started("python"))


def test_without_a_budget_each_weight_is_held_once():
    layers = [nn.Embedding(50, 1024), nn.Linear(1024, 1024), nn.Tanh(), nn.Linear(1024, 1024)]
    module, tokens = nn.Sequential(*layers), torch.randint(50, (256,))
    with daglane.torch.parallelize(module, tokens, 2) as parallel:
        torch.testing.assert_close(parallel(tokens), module(tokens), atol=1e-4, rtol=0)
        held = parallel.graph.plan["meshes"][0]["weight_bytes"]
        assert held == pytest.approx(linear_bytes(module) / 2, rel=0.01)
        on_host = run_in(parallel._host, lambda host: [x.shape for x in host._weights.values()])
        assert on_host.get() == [(50, 1024)]


def linears(plan):
    return {task["name"] for task in plan["tasks"] if task.get("op") == "linear"}


def test_gpt2_on_a_grid(tmp_path):
    model, tokens = small_gpt2(tmp_path), torch.randint(200, (2, 6))
    inputs = {"input_ids": tokens, "use_cache": False}
    parallel = daglane.torch.parallelize(model, inputs, (2, 2), memory_budget=80_000)
    torch.testing.assert_close(parallel(**inputs).logits, model(**inputs).logits, atol=1e-4, rtol=0)
    assert len({name.partition("[")[0] for name in linears(parallel.graph.plan)}) == 5 * 4 + 1
    with pytest.raises(ValueError, match=r"use_cache is True, but .* for False"):
        parallel(input_ids=tokens, use_cache=True)


@pytest.mark.parametrize("kind", ["distilbert", "gpt2"])
def test_batch_and_sequence_sizes_vary(tmp_path, kind):
    torch.manual_seed(0)
    config = DistilBertConfig(vocab_size=99, dim=32, n_layers=2, n_heads=4, hidden_dim=64)
    model = small_gpt2(tmp_path) if kind == "gpt2" else DistilBertForSequenceClassification(config)
    fixed = {"use_cache": False} if kind == "gpt2" else {}

    def batch(count, length):
        mask = torch.arange(length) < torch.randint(1, length + 1, (count, 1))
        tokens = torch.randint(99, (count, length))
        return {"input_ids": tokens, "attention_mask": mask.long(), **fixed}

    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=12)}
    dynamic = {"input_ids": sizes, "attention_mask": sizes, **dict.fromkeys(fixed)}
    parallel = daglane.torch.parallelize(model.eval(), batch(3, 8), 2, dynamic_shapes=dynamic)
    assert len(linears(parallel.graph.plan)) > 12
    assert (parallel.config, parallel.dtype) == (model.config, torch.float32)
    for inputs in (batch(*each) for each in [(3, 8), (3, 9), (1, 12), (7, 2), (1, 1), (2, 5)]):
        torch.testing.assert_close(
            parallel(**inputs).logits, model(**inputs).logits, atol=1e-4, rtol=0
        )
    with pytest.raises(ValueError, match=r"size\(\)\[1\] <= 12"):
        parallel(**batch(2, 13))
    with pytest.raises(ValueError, match="not parallelised for these sizes"):
        parallel(**batch(2, 5) | {"attention_mask": torch.ones(2, 4).long()})


class Parity(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x) * (1 if x.shape[0] % 2 == 0 else -1), x.shape[0]


def test_a_size_that_would_take_another_branch_is_refused():
    module, dynamic = Parity(), [{0: torch.export.Dim.AUTO}]
    parallel = daglane.torch.parallelize(module, torch.ones(4, 4), 2, dynamic_shapes=dynamic)
    x = torch.randn(6, 4)
    torch.testing.assert_close(parallel(x), module(x))
    with pytest.raises(ValueError, match="not parallelised for these sizes"):
        parallel(x[:5])
    with pytest.raises(ValueError, match=r"float32\[6, 3\], but .* float32\[-1, 4\]"):
        parallel(x[:, :3])


def test_it_stands_in_for_a_module_and_takes_calls_at_once():
    module, xs = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 8)), torch.randn(20, 5, 8)
    parallel = daglane.torch.parallelize(module, xs[0], 2, max_inflight=4)
    outer = nn.Sequential(parallel, nn.ReLU()).to("cpu").eval()
    with torch.inference_mode():
        torch.testing.assert_close(outer(xs[0]), module(xs[0]).relu())
    with pytest.raises(ValueError, match="for inference only"):
        outer.train()

    async def gather():
        return await asyncio.gather(*map(parallel.forward_async, xs))

    with ThreadPoolExecutor(8) as pool:
        for results in (list(pool.map(parallel, xs)), asyncio.run(gather())):
            torch.testing.assert_close(torch.stack(results), module(xs))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv1d(2, 4, 3, padding=1), nn.BatchNorm1d(4)
        self.layer, self.drop = nn.Linear(8, 8), nn.Dropout(0.5)
        self.scale = nn.Parameter(torch.randn(8))

    def forward(self, pair, unused):
        x = self.norm(self.convolution(pair["x"])).relu_()
        first, second = self.drop(self.layer(x)).chunk(2, dim=1)
        y = self.layer(first * self.scale - 1).softmax(1) + second
        return {"y": y, "same": (y, pair["x"], self.scale), "best": y.max(-1), "none": None, "n": 3}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.bfloat16, 0.05)])
def test_a_module_in_training_with_nested_values(dtype, tolerance):
    torch.manual_seed(0)
    module = Mixed().to(dtype)
    args = {"x": torch.randn(2, 2, 8, dtype=dtype, requires_grad=True)}, torch.ones(1)
    parallel = daglane.torch.parallelize(module, args, daglane.Mesh(2))
    assert module.training
    torch.testing.assert_close(parallel(*args), module.eval()(*args), atol=tolerance, rtol=0)


def test_a_perceptron_needs_no_python_actor():
    module, x = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8)), torch.randn(5, 8)
    parallel = daglane.torch.parallelize(module, x, 4)
    torch.testing.assert_close(parallel(x), module(x))
    assert len(parallel.graph.plan["actors"]) == 4
    for args, said in (
        ((torch.randn(6, 8),), r"input is a tensor float32\[6, 8\], but .* float32\[5, 8\]"),
        ((x.double(),), "is a tensor float64"),
        ((x, x), r"for \(input\), but was given \(input, args\[1\]\)"),
    ):
        with pytest.raises(ValueError, match=said):
            parallel(*args)
    torch.testing.assert_close(parallel(input=-x), module(-x))


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 6))

    def forward(self, x, y):
        return (x @ self.weight) * 1e-8 * 1e5, (y @ self.weight) * -1e9


def test_an_example_that_repeats_a_tensor_and_numbers_that_float16_cannot_hold():
    torch.manual_seed(0)
    module, x = Masked().half(), torch.randn(2, 4).half() * 100
    parallel = daglane.torch.parallelize(module, (x, x), 2, memory_budget=24)
    torch.testing.assert_close(parallel(x, -x), module(x, -x), atol=0, rtol=0.1)
    assert len(parallel.graph.plan["meshes"][0]["choices"]) == 2


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Writing(nn.Module):
    def forward(self, x):
        return x.add_(1) * 2


@pytest.mark.parametrize(
    ("module", "said"),
    [
        (Branching(), "torch.export cannot export Branching: "),
        (Writing(), "Writing writes to x, so it is not for inference"),
        (nn.Sequential(nn.Linear(4, 4), nn.Tanh()), "The smallest budget that would do is 40"),
    ],
)
def test_what_cannot_be_parallelised(module, said):
    with pytest.raises(exceptions.CompileError, match=said):
        daglane.torch.parallelize(module, torch.ones(4), 2, memory_budget=39)
    eventually(lambda: not started("worker") and not started("python"))
