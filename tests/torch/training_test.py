"""PyTorch's own ways of training in parallel give the same losses and weights as over Gloo.

The model is a small Llama with random weights, or the one that DAGLANE_TEST_MODEL names.
"""

import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import daglane
from tests.torch.ranks import on_each, place, start_ranks


def load():
    torch.manual_seed(0)
    if name := os.environ.get("DAGLANE_TEST_MODEL"):
        return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=1000, num_hidden_layers=4, **sizes))


def tokens(seed):
    return torch.randint(1000, (4, 16), generator=torch.Generator().manual_seed(seed))


def loss_of(logits, batch):
    return torch.nn.functional.cross_entropy(logits[:, :-1].transpose(1, 2), batch[:, 1:])


def backward_of(model, seed):
    def backward():
        batch = tokens(seed)
        loss = loss_of(model(batch, use_cache=False).logits, batch)
        loss.backward()
        return loss.item()

    return backward


def data_parallel(model):
    wrapped = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    return model, backward_of(wrapped, dist.get_rank())


def fully_sharded(model):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    return model, backward_of(model, dist.get_rank())


def tensor_parallel(model):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for layer in model.model.layers:
        styles = {
            "self_attn.q_proj": ColwiseParallel(output_layouts=dist.tensor.Replicate()),
            "mlp.gate_proj": ColwiseParallel(),
            "mlp.up_proj": ColwiseParallel(),
            "mlp.down_proj": RowwiseParallel(),
        }
        parallelize_module(layer, mesh, styles)
    return model, backward_of(model, 0)


class Half(torch.nn.Module):
    def __init__(self, model, is_first):
        super().__init__()
        self.model, self.is_first = model, is_first
        body, middle = model.model, len(model.model.layers) // 2
        body.layers = body.layers[:middle] if is_first else body.layers[middle:]
        if is_first:
            body.norm = torch.nn.Identity()

    def forward(self, x):
        if self.is_first:
            return self.model.model(x, use_cache=False).last_hidden_state
        return self.model(inputs_embeds=x, use_cache=False).logits


def pipelined(model):
    rank, size = place()
    half = Half(model, rank == 0)
    schedule = Schedule1F1B(PipelineStage(half, rank, size, torch.device("cpu")), 2, loss_of)

    def backward():
        losses = []
        schedule.step(tokens(0)) if rank == 0 else schedule.step(target=tokens(0), losses=losses)
        return sum(loss.item() for loss in losses)

    return half, backward


def train(parallelize):
    model, backward = parallelize(load())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, foreach=False)
    losses = []
    for _ in range(4):
        optimizer.zero_grad()
        losses.append(backward())
        optimizer.step()
    weights = (
        each.full_tensor() if isinstance(each, DTensor) else each for each in model.parameters()
    )
    return torch.tensor(losses), [each.detach().flatten()[:2000].clone() for each in weights]


def test_training_gives_what_gloo_gives(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = start_ranks([None, None])
    for parallelize in (data_parallel, fully_sharded, tensor_parallel, pipelined):
        results = []
        for backend in ("daglane", "gloo"):
            daglane.torch.init_process_group(ranks, backend)
            results.append(on_each(ranks, train, parallelize))
        torch.testing.assert_close(*results, msg=lambda text, way=parallelize: f"{way}: {text}")
        losses, _ = results[0][-1]
        assert losses[-1] < losses[0]

    # The C++ half of DistributedDataParallel must raise what has stopped its all-reduce.
    def stop_halfway():
        _, backward = data_parallel(load())
        return backward() if dist.get_rank() == 0 else 1 / 0

    daglane.torch.init_process_group(ranks)
    first, _ = [each.run.remote(stop_halfway) for each in ranks]
    with pytest.raises(RuntimeError, match=r"rank 1 .* has raised in 'run': ZeroDivisionError"):
        first.get()
