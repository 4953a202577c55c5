"""One round of the text server's graph, with 16 streams: `text_generation.py BATCH`."""

import importlib
import json
import sys
import time
from pathlib import Path

import torch
from transformers import GPT2LMHeadModel

import daglane

MODEL, STREAMS, LIMIT = "distilbert/distilgpt2", 16, 24


def main() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples/text_server"))
    example = importlib.import_module("model")
    halves = [daglane.remote(example.Half).remote(MODEL, is_first) for is_first in (True, False)]
    graph = example.define(*halves, batch=int(sys.argv[1])).compile(
        order="none", max_requests=STREAMS
    )
    prompts = [[464, 1000 + 37 * number, 318, 257] for number in range(STREAMS)]
    graph.execute(tokens=prompts[0], limit=2).get()

    start = time.perf_counter()
    streams = [graph.stream(tokens=prompt, limit=LIMIT) for prompt in prompts]
    texts = [[token for [token] in stream] for stream in streams]
    seconds = time.perf_counter() - start

    # Given the whole text, the model must pick each of its tokens in turn.
    whole = GPT2LMHeadModel.from_pretrained(MODEL).eval().requires_grad_(False)
    for prompt, text in zip(prompts, texts, strict=True):
        logits = whole(torch.tensor([prompt + text[:-1]])).logits[0, len(prompt) - 1 :]
        assert logits.argmax(1).tolist() == text
    print("figures:", json.dumps({"ms": seconds * 1e3 / sum(map(len, texts))}))


if __name__ == "__main__":
    main()
