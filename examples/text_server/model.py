"""GPT-2, split over two actors, and the graph that streams its tokens."""

from typing import Any

import torch
from transformers import Conv1D, GPT2LMHeadModel

import daglane
from daglane.dag import DAGNode, InputNode


class Dense(torch.nn.Module):  # type: ignore[misc]
    """A linear layer with its weight laid out in advance, which a CPU needs for a few rows."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.packed, self.offset = torch.ops.mkldnn._reorder_linear_weight(weight, 16), bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.offset, "none", [], "")


class Half:
    """Half of the model's blocks. Each request's keys and values are its state on this actor."""

    def __init__(self, model_name: str, is_first: bool) -> None:
        model = GPT2LMHeadModel.from_pretrained(model_name).eval().requires_grad_(False)
        body, middle = model.transformer, model.config.n_layer // 2
        self.blocks: Any = body.h[:middle] if is_first else body.h[middle:]
        self.config, self.words, self.positions, self.norm = (
            model.config,
            body.wte,
            body.wpe,
            body.ln_f,
        )

        if not is_first:
            self.head = Dense(body.wte.weight, None)
        for name, layer in list(self.blocks.named_modules()):
            if isinstance(layer, Conv1D):
                self.blocks.set_submodule(name, Dense(layer.weight.T.contiguous(), layer.bias))

    def embed(self, tokens: list[list[int]]) -> list[torch.Tensor]:
        hidden = []
        for request, new in zip(daglane.requests(), tokens, strict=True):
            start = request.state.get("length", 0)
            request.state["length"] = end = start + len(new)
            hidden.append(self.words.weight[new] + self.positions.weight[start:end])
        return self._run_blocks(hidden)

    @daglane.method(num_returns=2)
    def predict(
        self, hidden: list[torch.Tensor], limits: list[int]
    ) -> tuple[list[list[int]], list[bool]]:
        last = self.norm(torch.stack([each[-1] for each in self._run_blocks(hidden)]))
        tokens = self.head(last).numpy().argmax(1).tolist()
        done = [
            token == self.config.eos_token_id or request.step + 1 >= limit
            for request, token, limit in zip(daglane.requests(), tokens, limits, strict=True)
        ]
        return [[token] for token in tokens], done

    def _run_blocks(self, hidden: list[torch.Tensor]) -> list[torch.Tensor]:
        """All requests share each matrix product. Only attention is apart for each."""
        x, lengths = torch.cat(hidden), list(map(len, hidden))
        states = [request.state for request in daglane.requests()]
        for block in self.blocks:
            projected = block.attn.c_attn(block.ln_1(x)).split(lengths)
            attended = [self._attend(*each, block) for each in zip(projected, states, strict=True)]
            x = x + block.attn.c_proj(torch.cat(attended))
            x = x + block.mlp(block.ln_2(x))
        return list(x.split(lengths))

    def _attend(
        self, projected: torch.Tensor, state: dict[Any, Any], block: object
    ) -> torch.Tensor:
        parts = projected.view(len(projected), 3, 1, self.config.n_head, -1).permute(1, 2, 3, 0, 4)
        is_prompt = block not in state
        cache = state[block] = parts[1:] if is_prompt else torch.cat([state[block], parts[1:]], 3)
        mixed = torch.nn.functional.scaled_dot_product_attention(
            parts[0], cache[0], cache[1], is_causal=is_prompt
        )
        return mixed[0].transpose(0, 1).flatten(1)


def define(first: daglane.ActorHandle, last: daglane.ActorHandle, batch: int) -> DAGNode:
    with InputNode() as x:
        hidden = first.embed.options(batch=batch).bind(x.tokens)
        token, done = last.predict.options(batch=batch).bind(hidden, x.limit)
    graph: DAGNode = token.repeat(feed={x.tokens: token}, until=done)
    return graph
