"""A small PyTorch model in two stages, checked against the whole. As a script, it uses no GPU."""

import torch

import daglane


def layers():
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Embedding(100, 64),
        torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True),
        torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True),
        torch.nn.Linear(64, 100),
    ).eval()


@daglane.remote
class Part:
    def __init__(self, start, stop, device):
        self.layers, self.device = layers()[start:stop].to(device), device

    @torch.no_grad()
    def forward(self, x):
        return self.layers(x.to(self.device))

    def forward_from_device(self, x):
        assert x.device.type == self.device
        return self.forward(x)


def check_two_stages(first_options, second_options, device, transport):
    whole = Part.options(**first_options).remote(0, 4, device)
    first = Part.options(**first_options).remote(0, 2, device)
    second = Part.options(**second_options).remote(2, 4, device)
    hidden = first.forward.bind(daglane.dag.InputNode()).with_tensor_transport(transport)
    graph = second.forward_from_device.bind(hidden).compile(max_inflight=4)
    # The shapes vary, and the largest makes the slots grow.
    batches = [torch.randint(100, (1 + step**3, 32)) for step in range(8)]
    refs = [graph.execute(batch) for batch in batches]
    for batch, ref in zip(batches, refs, strict=True):
        torch.testing.assert_close(ref.get(), whole.forward.remote(batch).get())


if __name__ == "__main__":
    check_two_stages({}, {}, "cpu", "auto")
    print("The two stages equal the whole model, on the processor.")
