"""Runs actors on two nodes, and imports a module that only the client's folder has."""

import sys

import numpy as np
import settings

import daglane
from daglane.collective import accumulate, allreduce
from daglane.dag import InputNode


@daglane.remote
class Shard:
    def forward(self, x):
        return x * settings.GAINS[daglane.get_runtime_context().node]


address, token_file, tls_ca = sys.argv[1:]
daglane.init(address, token_file=token_file, tls_ca=tls_ca)
shards = [Shard.options(node=node["name"]).remote() for node in daglane.nodes()]
print(daglane.get([shard.forward.remote(1) for shard in shards]))
with InputNode() as x:
    graph = accumulate.bind(allreduce.bind([shard.forward.bind(x) for shard in shards])).compile()
print(*(graph.execute(np.array([1, 2])).get() for _ in range(2)))
