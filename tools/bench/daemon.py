"""One round of one workload that loads a daemon: `daemon.py WORKLOAD`."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import daglane
from tools.bench.python_graphs import Figures, Stage, timed


def echo_on(actor: Any) -> Any:
    return actor.echo.bind(daglane.dag.InputNode()).compile()


def echo_beside(idle_graphs: int) -> Figures:
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    actor = daglane.remote(Stage).remote()
    *idle, graph = (echo_on(actor) for _ in range(idle_graphs + 1))

    def once(number: int) -> None:
        assert graph.execute(number).get() == number

    figures = timed(once)
    assert all(each.execute(1).get() == 1 for each in idle)
    return figures


def start_actors(folder: Path, address: str, while_compiling: bool) -> Figures:
    """How long another client takes to start 250 actors, and this one's slowest compile."""
    tasks = [
        {"name": f"t{i}", "actor": f"a{i}", "op": "identity", "args": ["x"]} for i in range(250)
    ]
    fields = {
        "actors": [{"name": task["actor"]} for task in tasks],
        "inputs": [{"name": "x"}],
        "tasks": tasks,
        "outputs": [task["name"] for task in tasks],
    }
    (path := folder / "large.json").write_text(json.dumps(fields))
    actor = daglane.remote(Stage).remote()
    echo_on(actor).teardown()
    slowest, start = 0.0, time.perf_counter()
    command = ["daglane", "submit", str(path), "--address", address]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as other:
        while while_compiling and other.poll() is None:
            before = time.perf_counter()
            with echo_on(actor):
                slowest = max(slowest, time.perf_counter() - before)
    assert other.returncode == 0
    return {"ms": 1e3 * (time.perf_counter() - start), "slowest": 1e3 * slowest}


WORKLOADS: dict[str, Callable[[Path, str], Figures]] = {
    "echo_alone": lambda _folder, _address: echo_beside(0),
    "echo_beside_400": lambda _folder, _address: echo_beside(400),
    "start": lambda folder, address: start_actors(folder, address, while_compiling=False),
    "start_and_compile": lambda folder, address: start_actors(
        folder, address, while_compiling=True
    ),
}


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        address, ready = f"unix:{scratch}/socket", Path(scratch, "ready")
        command = [
            "daglaned",
            "--listen",
            address,
            "--address-file",
            str(ready),
            "--exit-with-stdin",
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as daemon:
            while not ready.exists() and daemon.poll() is None:
                time.sleep(0.01)
            daglane.init(address)
            print(
                "figures:", json.dumps(WORKLOADS[sys.argv[1]](Path(scratch), address)), flush=True
            )
            daglane.shutdown()


if __name__ == "__main__":
    main()
