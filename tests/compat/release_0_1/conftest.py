"""Prepares the graph files, their weights and the library of C++ actors."""

import json
import shutil
import struct

import numpy as np
import pytest
from harness.compiler import compile_files
from harness.grpcurl import Stub

from release_0_1.files import ACTOR_SOURCES, GRAPHS, HEADERS, PROTOS


def _write_safetensors(path, tensors):
    header, data = {}, b""
    for key, values in tensors.items():
        array = np.array(values, "<f8")
        span = [len(data), len(data) + array.nbytes]
        header[key] = {"dtype": "F64", "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def _write_weights(folder):
    head = {"other": [0], "head.weight": [[1, 0], [0, 1], [1, 1]]}
    _write_safetensors(folder / "head.safetensors", head)
    _write_safetensors(folder / "single.safetensors", {"only": [4, 5]})
    np.save(folder / "bias.npy", np.array([10.0, 20, 30]))
    matrix = np.arange(6).reshape(2, 3)
    for name, array, version in [
        ("big_endian", matrix.astype(">i4"), (2, 0)),
        ("column_major", np.asfortranarray(matrix), (3, 0)),
    ]:
        with (folder / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
    random = np.random.default_rng(0)
    np.save(folder / "w1.npy", random.integers(-2, 3, (1024, 256)).astype(np.float32))
    np.save(folder / "w2.npy", random.integers(-2, 3, (256, 1024)).astype(np.float32))


@pytest.fixture(scope="session")
def graphs(tmp_path_factory):
    """Returns a copy of the graphs folder that also has the weights that its files name."""
    folder = tmp_path_factory.mktemp("release_0_1") / "graphs"
    shutil.copytree(GRAPHS, folder)
    _write_weights(folder)
    return folder


@pytest.fixture(scope="session")
def actor_library(graphs):
    """Compiles the C++ actors against the frozen headers, and puts them beside the graph files."""
    library = graphs / "libactors.so"
    compile_files(ACTOR_SOURCES, [HEADERS], "-shared", "-fPIC", "-o", library)
    return library


@pytest.fixture
def stub(daemon):
    return Stub(PROTOS, daemon.address)
