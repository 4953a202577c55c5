"""A Python actor for the GPU tests."""

import dataclasses
import time

import torch

import daglane

SIZE = 5000
# A few milliseconds.
HOLD_CYCLES = 4_000_000


@dataclasses.dataclass
class Batch:
    on_gpu: object
    on_cpu: object


def filled(number, device="cuda"):
    return torch.empty((SIZE,), dtype=torch.uint8, device=device).fill_(number)


def facts(tensor):
    return "cuda" if tensor.is_cuda else "cpu", tuple(tensor.shape), set(tensor.tolist())


@daglane.remote
class Stage:
    def __init__(self, own_stream=False, slow=False):
        self.slow, self.kept = slow, []
        self.side = torch.cuda.Stream()
        if own_stream:
            torch.cuda.set_stream(torch.cuda.Stream())

    def hold(self):
        if self.slow:
            torch.cuda._sleep(HOLD_CYCLES)

    def fill(self, number):
        self.hold()
        return filled(number)

    def fill_borrowed(self, number):
        out = daglane.borrow_output(SIZE, torch.uint8, device="cuda")
        self.hold()
        return out.fill_(number)

    def fill_on_a_side_stream(self, number):
        """The worker's stream is slow to read the result, and the next call allocates another."""
        with torch.cuda.stream(self.side):
            out = filled(number)
        torch.cuda.current_stream().wait_stream(self.side)
        self.hold()
        return out

    def fill_unless_zero(self, number):
        torch._assert_async(torch.empty((1,), dtype=torch.uint8, device="cuda").fill_(number))
        return filled(number)

    def capture(self, tensor, call=None, seconds=0):
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            tensor.fill_(1)
            time.sleep(seconds)
            if call == "borrow_output":
                daglane.borrow_output(SIZE, torch.uint8, device="cuda")
            elif call == "all_reduce":
                daglane.collective.group().all_reduce_out(tensor, tensor)
        return "captured"

    def sum_and_triple(self, tensor):
        out = tensor.clone()
        return facts(daglane.collective.group().all_reduce_out(out, tensor, scale=3))

    def mix(self, number):
        if number < 0:
            raise KeyError(number)
        return {"plain": (filled(number), "text"), "pickled": Batch(filled(1), filled(2, "cpu"))}

    def locate(self, mixed):
        batch = mixed["pickled"]
        return list(map(facts, (mixed["plain"][0], batch.on_gpu, batch.on_cpu)))

    def look(self, tensor):
        return facts(tensor)

    def collect(self, tensor):
        self.hold()
        self.kept.append(tensor.clone())

    def keep(self, tensor):
        self.kept.append(tensor)

    def sum_in_place(self, tensor):
        self.hold()
        own = tensor.clone()
        return daglane.collective.group().all_reduce_out(own, own)

    def spoil(self, tensor):
        return facts(tensor.fill_(0))

    def look_at_kept(self):
        return list(map(facts, self.kept))
