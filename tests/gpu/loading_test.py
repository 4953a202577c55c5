"""Machines with other drivers and libraries. The stand-ins play each."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import daglane
from daglane import ops
from daglane.collective import all_reduce, together
from daglane.dag import InputNode, MultiOutputNode
from daglane.exceptions import CompileError, DaglaneError
from tests.gpu.actors import SIZE, Stage
from tests.gpu.machine import STANDINS, UUIDS, on_gpu, probe
from tests.support import programs
from tests.support.actors import Probe
from tests.support.programs import BUILT, Daemon, run

MIGS = [name.replace("GPU-", "MIG-") for name in UUIDS]
NCCL, CUBLAS = "libnccl.so.2", "libcublas.so.13"


@pytest.fixture
def only_a_driver(tmp_path, monkeypatch):
    """Empty files stand in the way of any NCCL or cuBLAS that the system has."""
    (folder := tmp_path / "system").mkdir()
    shutil.copy(STANDINS / "libcuda.so.1", folder)
    for name in (NCCL, CUBLAS, "libcublas.so.12"):
        (folder / name).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))


def environment_with(folder, library, place, version=None):
    """Gives the Python of a new environment in which a wheel has put a library at that place."""
    run(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", folder)
    [packages] = folder.glob("lib/python*/site-packages")
    (target := packages / place).parent.mkdir(parents=True)
    shutil.copy(STANDINS / library, target)
    if version is not None:
        Path(f"{target}.version").write_text(str(version))
    return str(folder / "bin/python")


def with_nccl(folder, version=None):
    return {"py_executable": environment_with(folder, NCCL, f"nvidia/nccl/lib/{NCCL}", version)}


def relay(writer, reader, transport="auto"):
    """What arrives of a tensor full of 7."""
    sent = writer.FillWith.bind(SIZE, 7, None).with_tensor_transport(transport)
    return reader.Bytes.bind(sent).compile().execute().get()


def diagnosis():
    findings = json.loads(programs.daglane("doctor", "--json").stdout)["findings"]
    return {each["check"]: (each["verdict"], each["found"]) for each in findings}


def test_the_backend_links_only_to_what_a_driver_for_cuda_12_0_has():
    backend = BUILT / "lib/libdaglane_cuda.so"
    assert not re.search("nccl|cublas|cudart", run("readelf", "--dynamic", backend).stdout)
    typedefs = Path(os.environ["DAGLANE_CUDA"], "include/cudaTypedefs.h").read_text()
    used = re.findall(r" U (cu[A-Z]\w+?)(?:_v\d)?$", run("nm", "-D", backend).stdout, re.MULTILINE)
    # Each form of a function has a type, named for the version that brought it.
    newest = {name: max(map(int, re.findall(rf"PFN_{name}_v(\d+)", typedefs))) for name in used}
    assert len(newest) > 30
    assert {name for name, version in newest.items() if version > 12000} == set()


def test_a_cuda_12_driver_lacks_only_the_built_in_ops(monkeypatch):
    monkeypatch.setenv("STANDIN_DRIVER_VERSION", "12040")
    first, second, third = probe(0), probe(0), probe(1)
    assert relay(first, second, "cuda_ipc") == relay(first, third, "nccl") == [7]
    # A scale takes a kernel, or else the way through the host.
    scaled = all_reduce.bind(
        [each.FillWith.bind(SIZE, 2, None) for each in (first, third)], scale=3
    )
    assert [set(each) for each in daglane.get(MultiOutputNode(scaled).execute())] == [{12}, {12}]
    with pytest.raises(
        CompileError, match="need a driver for CUDA 13, but this one is for CUDA 12"
    ):
        ops.relu.bind(first.FillWith.bind(SIZE, 2, None)).compile()
    found = diagnosis()
    assert [found[each][0] for each in (UUIDS[0], "NCCL")] == ["ok", "ok"]
    assert "Install a newer one" in found["built-in ops on GPUs"][1]


def test_an_older_driver_is_named_as_the_cause(monkeypatch):
    monkeypatch.setenv("STANDIN_DRIVER_VERSION", "11080")
    with pytest.raises(CompileError, match="older than CUDA 12; install version 525"):
        probe(0)


def test_without_nccl_or_cublas_only_what_needs_them_fails(only_a_driver):
    first, second, third = probe(0), probe(0), probe(1)
    with pytest.raises(CompileError, match=r"needs NCCL.*Install .* nvidia-nccl-cu13"):
        relay(first, third, "nccl")
    assert relay(first, second, "cuda_ipc") == relay(first, third, "shm") == [7]
    found = diagnosis()
    assert [found[each][0] for each in (*UUIDS, "built-in ops on GPUs")] == ["ok"] * 4
    assert found["NCCL"][0] == found["cuBLAS"][0] == "warning"
    assert "nvidia-nccl-cu13" in found["NCCL"][1]
    assert "nvidia-cublas" in found["cuBLAS"][1]


def test_doctor_tries_nccl_between_nodes_that_have_one_gpu_each(start_cluster, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "1")
    cluster = start_cluster(2, variables=lambda node: {"NCCL_HOSTID": f"n{node}"})
    findings = json.loads(cluster(0, "doctor", "--json").stdout)["findings"]
    found = [each["found"] for each in findings if each["check"] == "NCCL"]
    assert found == ["passes a tensor between two GPUs"] * 2


def loaded_nccl(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split()[-1] for line in lines if "libnccl" in line}


def test_python_and_cpp_actors_share_the_nccl_of_the_clients_pytorch(tmp_path, monkeypatch):
    # The system's is of another version.
    monkeypatch.setattr(sys, "executable", with_nccl(tmp_path, 22_105)["py_executable"])
    writer, reader = probe(0), Stage.options(**on_gpu(1)).remote()
    sent = writer.FillWith.bind(SIZE, 7, None).with_tensor_transport("nccl")
    assert reader.look.bind(sent).execute().get() == ("cuda", (SIZE,), {7})
    [path] = loaded_nccl(writer.Pid.remote().get())
    assert path.startswith(str(tmp_path))


def test_a_graph_files_cpp_actors_find_it_through_the_daemons_python(only_a_driver, tmp_path):
    python = with_nccl(tmp_path / "venv")["py_executable"]
    graph = programs.write_graph(
        tmp_path,
        actors=[{"name": name, "num_gpus": 1} for name in "ab"],
        inputs=[{"name": "x"}],
        tasks=[
            {"name": "h", "actor": "a", "op": "relu", "args": ["x"], "with_tensor_transport": {}},
            {"name": "y", "actor": "b", "op": "relu", "args": ["h"]},
        ],
        outputs=["y"],
    )
    variables = {**os.environ, "DAGLANE_PYTHON": python}
    done = programs.daglane("run", graph, "--input=x=[-1,2]", "--json", env=variables)
    assert programs.json_lines(done) == [{"y": [0, 2]}]


def test_two_versions_of_nccl_are_refused_with_both_paths(tmp_path):
    writer = probe(0, runtime_env=with_nccl(tmp_path / "old", 22_105))
    reader = probe(1, runtime_env=with_nccl(tmp_path / "new", 22_703))
    with pytest.raises(DaglaneError, match="one py_executable") as refusal:
        relay(writer, reader)
    assert re.search(r"2\.21\.5 from \S+/old/", str(refusal.value))
    assert re.search(r"2\.27\.3 from \S+/new/", str(refusal.value))
    assert relay(writer, reader, "shm") == [7]


def test_an_nccl_that_is_too_old_is_refused(tmp_path):
    old = with_nccl(tmp_path, 21_403)
    with pytest.raises(CompileError, match=r"libnccl\.so\.2 is older than 2\.18"):
        relay(probe(0, runtime_env=old), probe(1, runtime_env=old))


@pytest.mark.parametrize("place", ["cu13/lib/libcublas.so.13", "cublas/lib/libcublas.so.12"])
def test_linear_uses_the_cublas_of_either_pytorch(only_a_driver, tmp_path, place):
    python = environment_with(tmp_path / "venv", CUBLAS, f"nvidia/{place}")
    x = probe(0, runtime_env={"py_executable": python}).Echo.bind(InputNode())
    assert ops.linear.bind(x, [[1.0, 2.0]]).execute([3.0, 4.0]).get().tolist() == [11]


def visible_devices():
    return os.environ["CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize("visible", [None, "1", f"{MIGS[2]},{MIGS[0]}"])
def test_a_mig_instance_keeps_its_name(sockets, monkeypatch, visible):
    monkeypatch.setenv("STANDIN_MIG", "1")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    expected = {None: MIGS[:1], "1": MIGS[1:2]}.get(visible, MIGS[::-2])
    daemon = Daemon(sockets)
    daglane.init(daemon.address)
    assert daglane.nodes()[0]["gpus"] == expected
    last = len(expected) - 1
    assert (
        Probe.options(**on_gpu(last)).remote().apply.remote(visible_devices).get() == expected[-1]
    )
    assert relay(probe(last), probe(last), "cuda_ipc") == [7]
    daemon.stop()


def test_two_mig_instances_reach_each_other_through_the_host(monkeypatch):
    monkeypatch.setenv("STANDIN_MIG", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(MIGS))
    assert relay(probe(0), probe(1)) == [7]
    stages = [Stage.options(**on_gpu(gpu)).remote() for gpu in range(2)]
    sums = together([each.sum_and_triple.bind(each.fill.bind(1)) for each in stages])
    assert daglane.get(MultiOutputNode(sums).execute()) == [("cuda", (SIZE,), {6})] * 2
