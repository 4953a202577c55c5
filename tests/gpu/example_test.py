"""The example at the top of docs/gpu.md, as it is written there."""

import json
import os
import sys

import pytest

from tests.gpu.machine import LIBRARY_PATH, REAL_GPUS, as_its_own_host
from tests.support.manual import blocks
from tests.support.programs import run


@pytest.mark.parametrize(("num_gpus", "transport"), [("0.5", "cuda_ipc"), ("1", "nccl")])
def test_the_example(start_cluster, monkeypatch, tmp_path, num_gpus, transport):
    # Two nodes each list the machine's first GPU, so one card is enough for NCCL too.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", REAL_GPUS[0] if REAL_GPUS else "0")
    if REAL_GPUS:
        monkeypatch.setenv("LD_LIBRARY_PATH", LIBRARY_PATH)
    cluster = start_cluster(2, variables=as_its_own_host)
    example = blocks("gpu.md", "python")[0].replace("num_gpus=1", f"num_gpus={num_gpus}")
    (tmp_path / "example.py").write_text(example + "print(graph.visualize(format='text'))")
    variables = {"DAGLANE_ADDRESS": cluster.socket(0), "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = run(sys.executable, "example.py", cwd=tmp_path, env=os.environ | variables).stdout
    result, _, plan = printed.partition("\n")
    assert json.loads(result) == [0, 0, 3]
    assert transport in plan
