"""One round of a model under `parallelize` on two actors: `torch_inference.py MODEL`.

The same 8 sentences of 32 tokens go to Daglane, and to PyTorch on one thread and on two, in turn.
"""

import json
import statistics
import sys
import time
from collections import defaultdict

import torch
from transformers import AutoModel, AutoModelForCausalLM

import daglane

MODELS = {
    "minilm": (AutoModel, "sentence-transformers/all-MiniLM-L6-v2", 9),
    "distilgpt2": (AutoModelForCausalLM, "distilbert/distilgpt2", 3),
    "smollm2": (AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M", 2),
}


def main() -> None:
    kind, name, turns = MODELS[sys.argv[1]]
    module = kind.from_pretrained(name, dtype=torch.float32).eval().requires_grad_(False)
    torch.manual_seed(0)
    inputs = {"input_ids": torch.randint(1000, 20000, (8, 32)), "use_cache": False}
    samples = defaultdict(list)
    with daglane.torch.parallelize(module, inputs, mesh=2) as parallel, torch.inference_mode():
        torch.testing.assert_close(parallel(**inputs)[0], module(**inputs)[0], rtol=1e-3, atol=1e-3)
        for _ in range(turns):
            for label, model, threads in (
                ("ms", parallel, 1),
                ("one", module, 1),
                ("two", module, 2),
            ):
                torch.set_num_threads(threads)
                # The first call of each turn warms the caches, and outlasts the spinning of the
                # threads of the turn before.
                model(**inputs)
                for _ in range(3):
                    start = time.perf_counter()
                    model(**inputs)
                    samples[label].append((time.perf_counter() - start) * 1e3)
    print("figures:", json.dumps({key: statistics.median(each) for key, each in samples.items()}))


if __name__ == "__main__":
    main()
