"""Fine-tunes a sentence encoder to tell praise from complaint, on two data-parallel ranks."""

import argparse
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import daglane

SUBJECTS = ["The film", "Our room", "The soup", "This book", "The concert", "The delivery"]
VERDICTS = [
    ["was dreadful", "let us down", "was a waste of money", "made me angry"],
    ["was wonderful", "beat our hopes", "was worth every penny", "made me smile"],
]
EXAMPLES = [
    (f"{subject} {verdict}.", label)
    for subject in SUBJECTS
    for label, verdicts in enumerate(VERDICTS)
    for verdict in verdicts
]


class Trainer:
    def __init__(self, name: str) -> None:
        torch.manual_seed(0)
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)

    def train(self, epochs: int) -> list[float]:
        model = DistributedDataParallel(self.model.train())
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        # A list is a dataset, though PyTorch's annotations do not say so.
        dataset: Any = EXAMPLES
        sampler = torch.utils.data.DistributedSampler(dataset)
        losses = torch.zeros(epochs)
        for epoch in range(epochs):
            sampler.set_epoch(epoch)
            loader = torch.utils.data.DataLoader(dataset, batch_size=8, sampler=sampler)
            for texts, labels in loader:
                batch = self.tokenizer(list(texts), padding=True, return_tensors="pt")
                loss = model(**batch, labels=labels).loss
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses[epoch] += loss.item() / len(loader)
        dist.all_reduce(losses, dist.ReduceOp.AVG)
        return list(losses.tolist())

    def praise(self, text: str) -> float:
        logits = self.model.eval()(**self.tokenizer(text, return_tensors="pt")).logits
        return float(logits.softmax(1)[0, 1].item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args()

    trainers = [daglane.remote(Trainer).remote(args.model) for _ in range(2)]
    daglane.torch.init_process_group(trainers)
    losses, _ = daglane.get([each.train.remote(args.epochs) for each in trainers])
    for epoch, loss in enumerate(losses):
        print(f"epoch {epoch}: loss {loss:.3f}")
    for text in ("The staff were lovely.", "The train was horrible."):
        first, second = daglane.get([each.praise.remote(text) for each in trainers])
        if first != second:
            raise SystemExit("The ranks' models differ.")
        print(f"{first:.0%} praise: {text}")
    print("Both ranks have the same model.")


if __name__ == "__main__":
    main()
