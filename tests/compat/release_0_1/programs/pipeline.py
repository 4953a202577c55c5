"""The manual's first Python program, whose class is defined in __main__."""

import numpy as np

import daglane
from daglane.dag import InputNode, MultiOutputNode


@daglane.remote
class Stage:
    def __init__(self, gain):
        self.gain = gain

    def forward(self, x, offset=0):
        y = daglane.borrow_output(x.shape, x.dtype)
        return np.add(x * self.gain, offset, out=y)


a, b = Stage.remote(2), Stage.options(name="b").remote(10)
with InputNode() as inputs:
    y = b.forward.bind(a.forward.bind(inputs[0]), offset=inputs.offset)
    node = MultiOutputNode([y, daglane.ops.argmax.bind(y)])

with node.compile(max_inflight=8) as graph:
    y, best = daglane.get(graph.execute(np.arange(3), offset=1))
print(y, best)
