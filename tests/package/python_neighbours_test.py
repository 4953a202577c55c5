"""The wheel beside other Python packages that bring gRPC, Protobuf, Abseil or a C++ runtime."""

import os
import shutil
from pathlib import Path

import pytest

from tests.package.outside import BUILDING
from tests.support.manual import blocks
from tests.support.programs import ROOT, run

# For each package, a use that reaches its own copies of those libraries, and what that gives.
USES = {
    "torch": (
        """
import torch
# This formats a number with the C++ runtime's streams, and throws.
try:
    torch.ones(2) @ torch.ones(3)
except RuntimeError:
    result = (torch.ones(2) @ torch.ones(2)).item()
""",
        "2.0",
    ),
    "grpc": (
        """
import grpc, ssl
from google.protobuf import any_pb2
ssl.create_default_context()
try:
    grpc.insecure_channel("unix:nothing").unary_unary("/a/b")(any_pb2.Any().SerializeToString())
except grpc.RpcError as error:
    result = error.code().name
""",
        "UNAVAILABLE",
    ),
    "pyarrow": (
        """
import pyarrow, pyarrow.compute, pyarrow.flight
result = pyarrow.compute.sum(pyarrow.array([1, 2])).as_py()
pyarrow.flight.connect("grpc+unix:///nothing").close()
""",
        "3",
    ),
    "onnxruntime": (
        """
import numpy, onnxruntime, onnxruntime.datasets
session = onnxruntime.InferenceSession(onnxruntime.datasets.get_example("mul_1.onnx"))
result = session.run(None, {"X": numpy.ones((3, 2), numpy.float32)})[0].sum()
""",
        "21.0",
    ),
    "cv2": (
        """
import cv2, numpy
try:
    cv2.dnn.readNetFromONNX(numpy.frombuffer(b"no model", numpy.uint8))
except cv2.error:
    result = cv2.resize(numpy.ones((2, 2), numpy.uint8), (4, 4)).sum()
""",
        "16",
    ),
}

PROGRAM = """
import daglane
from daglane import ops
from use import use

@daglane.remote
class Actor:
    def run(self, x):
        return use() if x else 1 / 0

    def echo(self, x):
        return x

actor, x = Actor.remote(), daglane.dag.InputNode()
graph = actor.run.bind(x).compile()
print(use(), graph.execute(True).get())
try:
    graph.execute(False).get()
except ZeroDivisionError as error:
    diagram = graph.visualize(format="mermaid")
    print("return use() if x else 1 / 0" in str(error), "Actor" in diagram)
product = ops.linear.bind(actor.echo.bind(x), [[1.0, 2.0]])
print(product.execute([3.0, 4.0]).get().tolist())
"""


def check(python, package, first, folders=(), **variables):
    """Uses the package in a client and in its actor, with `first` loaded before the other."""
    code, expected = USES[package]
    Path("use.py").write_text(
        f"def use():\n    scope = {{}}\n    exec({code!r}, scope)\n    return scope['result']"
    )
    # Python runs this as it starts, so in a worker too, it comes before Daglane.
    Path("sitecustomize.py").write_text("" if first == "daglane" else "import use\nuse.use()")
    Path("main.py").write_text(PROGRAM)
    path = os.pathsep.join([os.getcwd(), *folders])
    done = run(python, "main.py", env={**os.environ, "PYTHONPATH": path, **variables}, patience=300)
    assert done.stdout == f"{expected} {expected}\nTrue True\n[11.0]\n"


@pytest.mark.parametrize("first", ["daglane", "the other"])
@pytest.mark.parametrize("package", USES)
def test_beside_pypis_build(beside_pypi, package, first):
    # Conda's Python would otherwise bring a newer C++ runtime than most users have.
    runtime = run("/usr/bin/g++", "-print-file-name=libstdc++.so.6").stdout.strip()
    check(beside_pypi / "python", package, first, LD_PRELOAD=runtime)


@pytest.fixture(scope="module")
def wheel_alone(dist):
    """A folder with only the daglane package, for an environment that has its dependencies."""
    python = f"{os.environ['DAGLANE_PYTORCH']}/bin/python"
    pip = [python, "-m", "pip", "install", "--no-deps", "--target", dist / "alone"]
    run(*pip, *dist.glob("*.whl"), patience=BUILDING)
    return python, str(dist / "alone")


@pytest.mark.parametrize("first", ["daglane", "the other"])
def test_beside_conda_forges_pytorch(wheel_alone, first):
    python, folder = wheel_alone
    check(python, "torch", first, [folder])


def test_the_backend_of_torch_distributed_with_pypis_pytorch(beside_pypi):
    run(beside_pypi / "python", "-m", "pip", "install", "pytest", patience=BUILDING)
    shutil.copytree(ROOT / "tests/torch", "tests/torch")
    program = """
from tests.torch.operations import check_all
from tests.torch.ranks import on_each, start_ranks
print(on_each(start_ranks([None, None]), check_all))
"""
    variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = run(beside_pypi / "python", "-c", program, env=variables, patience=300)
    assert done.stdout == "[0, 1]\n"


def test_beside_the_client_library_for_cpp(beside_pypi, prefix):
    load = (
        f"import ctypes; ctypes.CDLL({str(prefix / 'lib/libdaglane.so')!r}, ctypes.RTLD_GLOBAL)\n"
    )
    example = blocks("../README.md", "python")[0]
    for program in (load + example, example + load):
        assert run(beside_pypi / "python", "-c", program).stdout == "40\n"
