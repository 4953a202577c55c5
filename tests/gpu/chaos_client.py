"""A client for the chaos test on GPUs. It adds device faults and sudden teardowns of its own.

Its actors outlive their graphs, and keep every tensor that reaches them. So it checks the tensors
of executions that failed too.
"""

import contextlib
import sys
import time

import daglane
from daglane.collective import allreduce
from daglane.dag import InputNode, MultiOutputNode
from daglane.exceptions import ActorDiedError
from tests.endurance.client import Client
from tests.gpu.machine import GPU_PROBE, as_its_own_host


class GpuClient(Client):
    def note(self, event):
        with (self.folder / "events").open("a") as events:
            print(event, file=events)

    def start_actor(self, node, gpu):
        options = {"num_gpus": 0.01, "gpu_ids": [gpu], "node": f"n{node}", "max_restarts": -1}
        variables = {"env_vars": as_its_own_host(node)}
        return daglane.cpp(GPU_PROBE).options(**options, runtime_env=variables).remote()

    def compile(self, first, second, third):
        """The first two share a GPU. A tensor goes through all three, and two ranks double it."""
        given = InputNode()
        size = first.Fault.bind(given["size"], given["fault"], given["hold"])
        x = first.FillWith.bind(size, given["number"], given["hold"])
        for actor in (second, third):
            x = actor.KeepLabelled.bind(x.with_tensor_transport(), given["number"])
        y = second.FillWith.bind(given["size"], given["number"], given["other_hold"])
        sums = zip((third, second), allreduce.bind([x, y]), strict=True)
        outputs = [actor.KeepLabelled.bind(each, given["double"]) for actor, each in sums]
        return MultiOutputNode(outputs).compile(max_inflight=self.rng.choice([1, 2, 4]))

    def execute(self, graph):
        """The ref, and the size and the number that its tensors should have."""
        size, number = self.rng.choice([1, 3000, 300_000, 3_000_000]), self.rng.randrange(1, 100)
        holds = {name: self.rng.choice([None, None, 2, 20]) for name in ("hold", "other_hold")}
        fault = self.rng.random() < 0.03
        given = {"size": size, "number": number, "double": 2 * number, "fault": fault, **holds}
        return graph.execute(**given), size, 2 * number

    def run_one_graph(self):
        self.doing("compiling")
        node = self.rng.randrange(2)
        places = (node, 0), (node, 0), (self.rng.randrange(2), 1)
        actors = [self.start_actor(*place) for place in places]
        for _ in range(3):
            graph = self.compile(*actors)
            for _ in range(self.rng.randint(1, 4)):
                self.doing("executing")
                batch = [self.execute(graph) for _ in range(3)]
                if self.rng.random() < 0.1:
                    self.rng.choice(actors).Fault.remote(0, True, None)
                for each in batch:
                    self.check_result(*each)
            self.doing("tearing_down")
            self.execute(graph)
            time.sleep(self.rng.random() / 50)
            graph.teardown()
            self.note("teardown in flight")
            for actor in actors:
                self.check_kept(actor)

    def check_result(self, refs, size, number):
        try:
            for tensor in daglane.get(refs):
                assert (tensor.size, tensor.min(), tensor.max()) == (size, number, number)
            self.checked += 1
        except ActorDiedError as death:
            if "illegal memory access" in str(death):
                self.note("device fault")

    def check_kept(self, actor):
        with contextlib.suppress(ActorDiedError):
            for label, tensor in actor.Kept.remote().get():
                assert tensor.min() == tensor.max() == label, (label, set(tensor))
                self.note("kept tensor")


if __name__ == "__main__":
    GpuClient(*sys.argv[1:4], sys.argv[4:]).run()
