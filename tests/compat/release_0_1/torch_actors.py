"""The actors, modules and communicator that the tests with PyTorch use."""

import os
import pickle
import time
from pathlib import Path

import torch

import daglane


@daglane.remote
class TensorWorker:
    def echo(self, x):
        return x

    def increment_in_place(self, x):
        return x.add_(1)

    def borrow(self, value):
        return daglane.borrow_output((2, 3), torch.bfloat16).fill_(value)

    def total(self, x):
        return daglane.collective.group().all_reduce_out(torch.empty_like(x), x)


class Classifier(torch.nn.Module):
    """Its linear layers go to the mesh, and its normalisation stays in PyTorch."""

    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(16, 64), torch.nn.Linear(64, 16)
        self.norm = torch.nn.LayerNorm(16)

    def forward(self, features):
        return {"scores": self.norm(features + self.down(torch.relu(self.up(features))))}


class FileCommunicator(daglane.Communicator):
    """Carries tensors through files in a folder, in which it also notes what it was asked to do."""

    def __init__(self, actors, folder):
        self.actors, self.folder = actors, Path(folder)
        self.rank, self.count = None, 0

    def initialize(self, rank):
        self.rank = rank
        (self.folder / f"initialized{rank}").touch()

    def get_actor_handles(self):
        return self.actors

    def get_rank(self, actor):
        return self.actors.index(actor)

    def send(self, value, peer_rank):
        if value.isnan().any():
            raise OSError("the link is down")
        draft = self.folder / "draft"
        draft.write_bytes(pickle.dumps(value.tolist()))
        os.replace(draft, self._next_file(self.rank, peer_rank))

    def recv(self, shape, dtype, peer_rank, allocator=None):
        file = self._next_file(peer_rank, self.rank)
        while not file.exists():
            if (self.folder / f"destroyed{self.rank}").exists():
                raise OSError("the communicator was destroyed")
            time.sleep(0.002)
        return allocator(shape, dtype).copy_(torch.tensor(pickle.loads(file.read_bytes())))

    def destroy(self):
        (self.folder / f"destroyed{self.rank}").touch()

    def _next_file(self, source, target):
        self.count += 1
        return self.folder / f"tensor{self.count}_from{source}_to{target}"
