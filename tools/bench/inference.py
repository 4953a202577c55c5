"""One round of `tritonclient` against one server: `inference.py SERVER WORKLOAD`."""

import contextlib
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tritonclient.grpc as triton

Figures = dict[str, float]
BATCH_SIZE, BATCH_SECONDS = 16, 0.004


class Server(NamedTuple):
    address: str
    headers: dict[str, str] | None = None


@contextlib.contextmanager
def running(*command: str | Path) -> Iterator[None]:
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


def await_ready(server: Server, model: str) -> None:
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        with (
            contextlib.suppress(triton.InferenceServerException),
            triton.InferenceServerClient(server.address) as client,
        ):
            if client.is_model_ready(model, headers=server.headers):
                return
        time.sleep(0.1)
    raise SystemExit("the server has not become ready")


DAGLANE_MODEL = f"""
import time

class Model:
    def echo(self, x):
        return x

    def batched(self, xs):
        time.sleep({BATCH_SECONDS})
        return xs
"""


@contextlib.contextmanager
def start_daglane(folder: Path, model: str) -> Iterator[Server]:
    token = secrets.token_hex(16)
    (folder / "token").write_text(token)
    os.environ.update(DAGLANE_TOKEN_FILE=f"{folder}/token", DAGLANE_ADDRESS="127.0.0.1:8001")
    task = {"name": "y", "actor": "model", "method": model, "args": ["x"]}
    graph = {
        "actors": [{"name": "model", "python": "model.py:Model"}],
        "inputs": [{"name": "x"}],
        "tasks": [task | ({"batch": BATCH_SIZE} if model == "batched" else {})],
        "outputs": ["y"],
    }
    (folder / "model.py").write_text(DAGLANE_MODEL)
    (path := folder / f"{model}.json").write_text(json.dumps(graph))
    with running("daglaned", "--listen=127.0.0.1:8001", f"--address-file={folder}/ready"):
        while not (folder / "ready").exists():
            time.sleep(0.01)
        subprocess.run(["daglane", "submit", path], check=True)
        yield Server("127.0.0.1:8001", {"authorization": f"Bearer {token}"})


TRITON_MODEL = """
import time
import triton_python_backend_utils as utils

class TritonPythonModel:
    def execute(self, requests):
        if {seconds}:
            time.sleep({seconds})
        xs = [utils.get_input_tensor_by_name(each, "x").as_numpy() for each in requests]
        return [utils.InferenceResponse([utils.Tensor("y", x)]) for x in xs]
"""

TRITON_CONFIG = """
backend: "python"
max_batch_size: {size}
input [{{name: "x", data_type: TYPE_INT64, dims: [1]}}]
output [{{name: "y", data_type: TYPE_INT64, dims: [1]}}]
instance_group [{{kind: KIND_CPU}}]
"""


@contextlib.contextmanager
def start_triton(folder: Path, model: str) -> Iterator[Server]:
    """Its own Python backend runs the model, with no PyTriton proxy in between."""
    is_batched, home = model == "batched", folder / "models" / model
    (home / "1").mkdir(parents=True)
    (home / "1/model.py").write_text(TRITON_MODEL.format(seconds=BATCH_SECONDS * is_batched))
    config = TRITON_CONFIG.format(size=BATCH_SIZE) + "dynamic_batching {}" * is_batched
    (home / "config.pbtxt").write_text(config)
    shipped = Path(triton.__file__).parents[2] / "pytriton/tritonserver"
    (backend := folder / "backends/python").mkdir(parents=True)
    for each in [*shipped.glob("backends/python/*"), *shipped.glob("python_backend_stubs/3.12/*")]:
        (backend / each.name).symlink_to(each)
    # Its embedded interpreter finds this environment, and so NumPy 1, through PATH.
    os.environ["PATH"] = f"{sys.prefix}/bin:{os.environ['PATH']}"
    os.environ["LD_LIBRARY_PATH"] = f"{sys.base_prefix}/lib"
    flags = [f"--model-repository={home.parent}", f"--backend-directory={backend.parent}"]
    flags += ["--grpc-address=127.0.0.1", "--allow-http=false", "--allow-metrics=false"]
    with running(shipped / "bin/tritonserver", *flags):
        yield Server("127.0.0.1:8001")


@contextlib.contextmanager
def start_idle(_folder: Path, _model: str) -> Iterator[Server]:
    """A server that answers at once, which shows what the client alone can do."""
    with running(
        Path(__file__).parents[2] / "bazel-bin/tools/bench/inference_echo", "127.0.0.1:8001"
    ):
        yield Server("127.0.0.1:8001")


@contextlib.contextmanager
def connect(server: Server, model: str) -> Iterator[Callable[[int], None]]:
    """Gives a function that sends a number, and checks that it comes back."""

    def infer(number: int) -> None:
        x = triton.InferInput("x", [1, 1], "INT64").set_data_from_numpy(np.array([[number]]))
        assert client.infer(model, [x], headers=server.headers).as_numpy("y").item() == number

    with triton.InferenceServerClient(server.address) as client:
        infer(0)
        yield infer


def echo(server: Server) -> Figures:
    samples = []
    with connect(server, "echo") as infer:
        for number in range(3000):
            start = time.perf_counter()
            infer(number)
            samples.append((time.perf_counter() - start) * 1e6)
    return {"p50": statistics.median(samples[500:])}


def batched(server: Server) -> Figures:
    callers, rounds = 32, 150
    ready = threading.Barrier(callers + 1, timeout=20)

    def call(_caller: int) -> None:
        with connect(server, "batched") as infer:
            ready.wait()
            for number in range(rounds):
                infer(number)

    with ThreadPoolExecutor(callers) as pool:
        done = pool.map(call, range(callers))
        ready.wait()
        start = time.perf_counter()
        list(done)
    return {"each": (time.perf_counter() - start) * 1e6 / (callers * rounds)}


SERVERS: dict[str, Any] = {"daglane": start_daglane, "triton": start_triton, "idle": start_idle}
WORKLOADS = {"echo": echo, "batched": batched}


def main(name: str, workload: str) -> None:
    with tempfile.TemporaryDirectory() as folder, SERVERS[name](Path(folder), workload) as server:
        await_ready(server, workload)
        print("figures:", json.dumps(WORKLOADS[workload](server)))


if __name__ == "__main__":
    main(*sys.argv[1:])
