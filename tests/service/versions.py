"""Published graphs that say which version has answered."""

from tests.support.programs import PROBE, Daemon, write_graph

MODEL = """
from pathlib import Path

class Model:
    def __init__(self):
        self.weights = Path("weights.txt").read_text()

    def answer(self, _x=None):
        return {code!r}, self.weights
"""


def probes(folder, version, name="model", nodes=("", ""), init=None):
    """Two C++ actors pass x on as y, and each gives `version` as an output. See Probe::Gate."""
    actors = [
        {"name": "a", "cpp": PROBE, "init": version, "node": nodes[0]},
        {"name": "b", "cpp": PROBE, "init": version if init is None else init, "node": nodes[1]},
    ]
    tasks = [
        {"name": "held", "actor": "a", "method": "Gate", "args": ["x"]},
        {"name": "y", "actor": "b", "method": "Echo", "args": ["held"]},
        {"name": "first", "actor": "a", "method": "Init"},
        {"name": "second", "actor": "b", "method": "Init"},
    ]
    return write_graph(
        folder,
        name,
        actors=actors,
        inputs=[{"name": "x"}],
        tasks=tasks,
        outputs=["y", "first", "second"],
    )


def python_model(folder, code, weights, name="model", **actor):
    """Its output y is `code`, from its source, and `weights`, from a file beside that."""
    folder.mkdir(exist_ok=True)
    (folder / "model.py").write_text(MODEL.format(code=code))
    (folder / "weights.txt").write_text(weights)
    return write_graph(
        folder,
        name,
        actors=[
            {"name": "m", "python": "model.py:Model", "runtime_env": {"working_dir": "."}, **actor}
        ],
        inputs=[{"name": "x"}],
        tasks=[{"name": "y", "actor": "m", "method": "answer", "args": ["x"]}],
        outputs=["y"],
    )


def health(daemon, graph):
    request = {"service": graph}
    return daemon.rpc("grpc.health.v1.Health/Check", request)[0]["status"]


class DurableDaemon(Daemon):
    """It has a state folder, and starts again at the same address."""

    def __init__(self, folder, **options):
        self.folder, self.options, self.state = folder, options, folder / "state"
        self.start()

    def start(self):
        flags = f"--listen=unix:{self.folder}/d.sock", f"--cache-dir={self.folder}/cache"
        with (self.folder / "log").open("w") as log:
            super().__init__(
                self.folder, *flags, f"--state-dir={self.state}", stderr=log, **self.options
            )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return (self.folder / "log").read_text()

    def states(self):
        return {each["name"]: each["state"] for each in self.listing()["graphs"]}
