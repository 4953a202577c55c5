"""Asks the server for several texts at once, and checks them against the whole model's."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlencode
from urllib.request import urlopen

import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

PROMPTS = [
    "Once upon a time,",
    "In winter, the harbour",
    "A compiler is a program that",
    "The road",
]
LIMIT = 24


def ask(url: str, prompt: str) -> list[int]:
    with urlopen(f"{url}/generate?{urlencode({'prompt': prompt, 'limit': LIMIT})}") as events:
        return [json.loads(line.removeprefix(b"data:"))["token"] for line in events if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="as given to the server")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    args = parser.parse_args()
    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        answers = list(pool.map(lambda prompt: ask(args.url, prompt), PROMPTS))

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model: Any = GPT2LMHeadModel.from_pretrained(args.model).eval()
    for prompt, answer in zip(PROMPTS, answers, strict=True):
        tokens = torch.tensor([tokenizer.encode(prompt)])
        whole = model.generate(
            tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=LIMIT, do_sample=False
        )
        if answer != whole[0, tokens.shape[1] :].tolist():
            raise SystemExit(f"The server's tokens for {prompt!r} differ from the whole model's.")
        print(repr(prompt + tokenizer.decode(answer)))
    print("The tokens equal those of the whole model.")


if __name__ == "__main__":
    main()
