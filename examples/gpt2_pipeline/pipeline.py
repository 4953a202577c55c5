"""Greedy generation with GPT-2, split over two actors. It runs on Daglane or on Ray, unchanged."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
from transformers import GPT2LMHeadModel


class Half:
    """Half of the model's blocks, and their KV cache for each prompt."""

    def __init__(self, model_path: str, is_first: bool) -> None:
        model = GPT2LMHeadModel.from_pretrained(model_path).eval()
        self.body: Any = model.transformer
        middle = len(self.body.h) // 2
        self.body.h = self.body.h[:middle] if is_first else self.body.h[middle:]
        self.body.config.n_layer = len(self.body.h)
        for index, block in enumerate(self.body.h):
            block.attn.layer_idx = index
        # The first half must not end with the final norm, nor the second add the positions again.
        if is_first:
            self.body.ln_f = torch.nn.Identity()
        else:
            self.body.wpe.weight.data.zero_()
            self.head = model.lm_head
        self.caches: dict[int, Any] = {}

    def _run(self, prompt: int, is_last_step: bool, **inputs: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            output = self.body(
                **inputs, past_key_values=self.caches.pop(prompt, None), use_cache=True
            )
        if not is_last_step:
            self.caches[prompt] = output.past_key_values
        return output.last_hidden_state

    def embed(self, prompt: int, is_last_step: bool, tokens: list[int]) -> torch.Tensor:
        return self._run(prompt, is_last_step, input_ids=torch.tensor([tokens]))

    def predict(self, prompt: int, is_last_step: bool, hidden: torch.Tensor) -> int:
        with torch.no_grad():
            return int(
                self.head(self._run(prompt, is_last_step, inputs_embeds=hidden)[0, -1]).argmax()
            )


def generate(
    api: Any,
    model_path: str,
    prompts: list[list[int]],
    length: int,
    options: Sequence[dict[str, Any]] = ({"num_cpus": 1},) * 2,
) -> tuple[list[list[int]], float]:
    """Each prompt's next `length` tokens, and the tokens a second.

    `api` is `daglane` or `ray`, and `options` are those of the two actors.
    """
    first, second = (
        api.remote(Half).options(**options[i]).remote(model_path, i == 0) for i in range(2)
    )
    with api.dag.InputNode() as step:
        hidden = first.embed.bind(step[0], step[1], step[2])
        token = second.predict.bind(step[0], step[1], hidden)
    graph = token.experimental_compile(_max_inflight_executions=len(prompts) + 1)
    api.get(graph.execute(0, True, prompts[0]), timeout=600)  # To warm up.

    # Every prompt is in flight at once, so both halves always have work.
    start = time.perf_counter()
    generated: list[list[int]] = [[] for _ in prompts]
    inflight = deque((i, graph.execute(i, length == 1, tokens)) for i, tokens in enumerate(prompts))
    while inflight:
        i, ref = inflight.popleft()
        generated[i].append(api.get(ref, timeout=600))
        if left := length - len(generated[i]):
            inflight.append((i, graph.execute(i, left == 1, generated[i][-1:])))
    rate = len(prompts) * length / (time.perf_counter() - start)
    graph.teardown()
    return generated, rate
