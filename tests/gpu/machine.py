"""The three GPUs that these tests run on, as in machine.h."""

import os

import daglane
from tests.support.programs import BUILT

REAL_GPUS = os.environ.get("DAGLANE_TEST_GPUS", "").split()
STANDINS = BUILT / "tests/gpu/standin"
GPU_PROBE = f"{BUILT}/tests/gpu/libactors.so:GpuProbe"
# Without the stand-ins, which a process that a test has started inherits.
LIBRARY_PATH = os.environ.get("LD_LIBRARY_PATH", "").removeprefix(f"{STANDINS}:")
UUIDS = ["GPU-" + "-".join(f"a{gpu}" * size for size in (4, 2, 2, 2, 6)) for gpu in range(3)]


def as_its_own_host(number):
    """The variables with which NCCL lets ranks of different numbers share a card."""
    return {"NCCL_HOSTID": f"gpu{number}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


def on_gpu(gpu):
    """The options of an actor with a share of that GPU."""
    options = {"num_gpus": 0.125, "gpu_ids": [gpu]}
    if not REAL_GPUS:
        return options
    card = REAL_GPUS[gpu % len(REAL_GPUS)]
    variables = {"LD_LIBRARY_PATH": LIBRARY_PATH, "CUDA_VISIBLE_DEVICES": card}
    if len(REAL_GPUS) < 4:
        variables |= as_its_own_host(gpu)
    return {**options, "runtime_env": {"env_vars": variables}}


def probe(gpu, **options):
    """A GpuProbe from actors.cc, with a share of that GPU."""
    return daglane.cpp(GPU_PROBE).options(**on_gpu(gpu) | options).remote()


def reader_gpu(way):
    """The GPU on which a reader is reached from GPU 0 in that way."""
    return 0 if way == "cuda_ipc" else 1
