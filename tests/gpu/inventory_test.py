"""Finding GPUs, and handing them out."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import daglane
from daglane.exceptions import ActorDiedError, CompileError
from tests.gpu.machine import LIBRARY_PATH, UUIDS
from tests.support.actors import Probe
from tests.support.programs import BUILT, Daemon, one_call, run, started


def assignment():
    return daglane.get_runtime_context().gpus, os.environ["CUDA_VISIBLE_DEVICES"]


def gpus_of(actor):
    given, visible = actor.apply.remote(assignment).get()
    assert visible == ",".join(given)
    return [UUIDS.index(uuid) for uuid in given]


def has_context(pid):
    return any("standin-context" in os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir())


def test_the_daemon_lists_what_cuda_visible_devices_allows(sockets, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"2,{UUIDS[0]}")
    daemon = Daemon(sockets)
    assert f"{UUIDS[2]}, {UUIDS[0]}" in daemon("nodes").stdout
    assert json.loads(daemon("nodes", "--json").stdout)["nodes"][0]["gpus"] == UUIDS[::-2]
    daglane.init(daemon.address)
    assert gpus_of(Probe.options(gpu_ids=[0]).remote()) == [2]
    daemon.stop()


def test_only_an_actor_that_uses_its_gpu_has_a_context():
    idle, busy = (Probe.options(num_gpus=1).remote() for _ in range(2))
    graph = busy.pid.bind().compile()
    pids = [*started("daglaned"), idle.pid.remote().get(), graph.execute().get()]
    assert list(map(has_context, pids)) == [False, False, True]


def test_fractions_fill_one_gpu_first_and_none_is_given_twice():
    actors = [Probe.options(num_gpus=share).remote() for share in (0.5, 2, 0.25, 0.25, 0)]
    assert list(map(gpus_of, actors)) == [[0], [1, 2], [0], [0], []]
    with pytest.raises(CompileError, match="GPU"):
        Probe.options(num_gpus=0.25).remote()


def test_actors_that_start_at_once_get_different_gpus():
    daglane.init()
    with ThreadPoolExecutor(3) as pool:
        actors = list(pool.map(lambda _: Probe.options(num_gpus=1).remote(), range(3)))
    assert sorted(map(gpus_of, actors)) == [[0], [1], [2]]


def test_an_actor_that_dies_frees_its_gpus():
    doomed = Probe.options(num_gpus=3).remote()
    with pytest.raises(ActorDiedError):
        doomed.apply.remote(os._exit, 1).get()
    assert gpus_of(Probe.options(num_gpus=3).remote()) == [0, 1, 2]


def refusal(folder, program="daglane"):
    """Checks that a graph runs without a GPU, and returns what asking for one says."""
    assert "7" in run(program, "run", one_call(folder, "Echo"), "--input=x=7").stdout
    greedy = one_call(folder, "Echo", actor={"num_gpus": 1})
    return run(program, "run", greedy, "--input=x=7", status=2).stderr


def test_the_error_says_that_the_gpu_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "0")
    assert "the NVIDIA driver finds none." in refusal(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES='' allows" in refusal(tmp_path)


@pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="there is a driver")
def test_the_error_says_that_the_driver_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", LIBRARY_PATH)
    assert "the NVIDIA driver is not installed" in refusal(tmp_path)


def test_the_error_says_that_the_toolkit_was_missing(tmp_path):
    for file in ("bin/daglane", "bin/daglaned", "libexec/daglane-worker"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        shutil.copy(BUILT / file, tmp_path / file)
    assert "built without the CUDA 13 Toolkit" in refusal(tmp_path, tmp_path / "bin/daglane")
