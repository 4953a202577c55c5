"""Finds the passage that answers a question, and reranks only where the search is unsure."""

import argparse

import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import daglane
from daglane.dag import InputNode, MultiOutputNode

PASSAGES = [
    "Bread rises because yeast turns sugar into carbon dioxide.",
    "Baking soda makes a cake rise when it meets an acid.",
    "The Moon's gravity pulls the sea into two tides a day.",
    "The Moon shows phases because we see its lit half from changing angles.",
    "A mutex lets one thread at a time use some data.",
    "A deadlock is a circle of threads that each wait for the next.",
    "Leaves turn red in autumn as their chlorophyll breaks down.",
    "Salt lowers the freezing point of water, so it melts ice on roads.",
]
QUESTIONS = [
    "Why is salt spread on roads?",
    "What makes dough or batter rise?",
    "What does the Moon do?",
    "Why do leaves change colour?",
    "How can threads get in each other's way?",
    "What causes the tides?",
]
# The search is unsure when its two best scores are closer than this.
MARGIN = 0.15

# Passages with their scores, the best first.
Hits = list[tuple[str, float]]


class Embedder:
    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModel.from_pretrained(name).eval().requires_grad_(False)

    @daglane.method(batch=16, max_wait=0.002)
    def embed(self, texts: list[str]) -> torch.Tensor:
        inputs = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        summed = (self.model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(
            1
        )
        return torch.nn.functional.normalize(summed)


class Index:
    def __init__(self, passages: list[str], vectors: torch.Tensor) -> None:
        self.passages, self.vectors = passages, vectors

    @daglane.method(num_returns=2)
    def search(self, vector: torch.Tensor) -> tuple[Hits, bool]:
        scores, rows = (self.vectors @ vector).topk(3)
        hits = [(self.passages[row], float(score)) for row, score in zip(rows, scores, strict=True)]
        return hits, bool(scores[0] - scores[1] < MARGIN)


class Reranker:
    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = (
            AutoModelForSequenceClassification.from_pretrained(name).eval().requires_grad_(False)
        )

    def rerank(self, question: str, hits: Hits) -> Hits:
        passages = [passage for passage, _ in hits]
        inputs = self.tokenizer(
            [question] * len(hits), passages, padding=True, truncation=True, return_tensors="pt"
        )
        scores = self.model(**inputs).logits[:, 0].tolist()
        return sorted(zip(passages, scores, strict=True), key=lambda hit: -hit[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    args = parser.parse_args()

    embedder = daglane.remote(Embedder).remote(args.embedder)
    reranker = daglane.remote(Reranker).options(replicas=2).remote(args.reranker)
    vectors = torch.stack(daglane.get([embedder.embed.remote(each) for each in PASSAGES]))
    index = daglane.remote(Index).remote(PASSAGES, vectors)
    with InputNode() as question:
        hits, is_unsure = index.search.bind(embedder.embed.bind(question))
        best = reranker.rerank.bind(question, hits).when(is_unsure).otherwise(hits)
    graph = MultiOutputNode([best, is_unsure]).compile(order="none")
    answers = [daglane.get(refs) for refs in [graph.execute(each) for each in args.questions]]

    own_embedder, own_reranker = Embedder(args.embedder), Reranker(args.reranker)
    own_index = Index(PASSAGES, own_embedder.embed(PASSAGES))
    for text, (found, was_reranked) in zip(args.questions, answers, strict=True):
        expected, must_rerank = own_index.search(own_embedder.embed([text])[0])
        if must_rerank:
            expected = own_reranker.rerank(text, expected)
        if [passage for passage, _ in found] != [passage for passage, _ in expected]:
            raise SystemExit(f"The passages for {text!r} differ from those of one process.")
        print(f"{text}\n    {found[0][0]}{' (reranked)' if was_reranked else ''}")
    print("The passages equal those of one process.")


if __name__ == "__main__":
    main()
