"""The GPU bundle, on stand-ins, with only what a bare machine has."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.package.outside import BUILDING, NEIGHBOURS, TOOLCHAIN, hiding
from tests.support.programs import ROOT, run

pytestmark = [
    pytest.mark.skipif(not os.environ["DAGLANE_CUDA"], reason="it needs the CUDA Toolkit"),
    pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="there is a real driver"),
]


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """The command that runs it with no network, NCCL, cuBLAS, NumPy or checkout."""
    folder = tmp_path_factory.mktemp("bundle")
    run(ROOT / "dev", "gpu-bundle", folder / "bundle", patience=BUILDING)
    assert sum(each.stat().st_size for each in (folder / "bundle").iterdir()) < 50 << 20

    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    [packages] = folder.glob("venv/lib/*/site-packages")
    for each in NEIGHBOURS.iterdir():
        if not each.name.startswith("numpy"):
            (packages / each.name).symlink_to(each)

    system = re.findall(r"=> (\S*lib(?:nccl|cublas)\.so\S*)", run("/sbin/ldconfig", "-p").stdout)
    folders = ROOT, os.environ["DAGLANE_CUDA"], *TOOLCHAIN.glob("private-*")
    within = hiding(*system, *folders, network=True)
    return [*within, "env", f"PYTHON={folder}/venv/bin/python", folder / "bundle/check"]


def test_the_default_run_passes_and_keeps_its_logs(check, tmp_path):
    printed = run(*check, "--logs", "my logs", patience=BUILDING).stdout
    assert printed.splitlines()[-1].startswith("Passed on stand-ins.")
    assert (tmp_path / "my logs/summary.txt").read_text() == printed
    assert " 2 passed " in (tmp_path / "my logs/example.log").read_text()
    assert "equal the whole model" in (tmp_path / "my logs/model.log").read_text()


def test_the_caller_names_the_suites_and_the_time(check):
    printed = run(*check, "--time-limit=10", "endings", "nccl", status=1).stdout
    assert re.findall(r"^(\w+): ([A-Z, ]+) \(", printed, re.MULTILINE)[-1] == (
        "nccl",
        "NOT RUN, OUT OF TIME",
    )
    assert "FAILED on stand-ins: endings nccl." in printed
    assert "there is no suite 'nope'" in run(*check, "nope", status=2).stderr
