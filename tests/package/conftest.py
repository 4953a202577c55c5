import os
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.package.outside import BUILDING, NEIGHBOURS, install
from tests.support.manual import blocks
from tests.support.programs import ROOT, run


@pytest.fixture(scope="session")
def dist():
    """What ./dev package makes, in a folder that every user can read."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        run(ROOT / "dev", "package", folder, patience=BUILDING)
        yield Path(folder)


@pytest.fixture(scope="session")
def prefix(dist):
    """The unpacked archive."""
    [archive] = dist.glob("*.tar.gz")
    with tarfile.open(archive) as tar:
        tar.extractall(dist, filter="data")
    return (dist / archive.name.removesuffix(".tar.gz")).rename(dist / "elsewhere")


@pytest.fixture(scope="session")
def beside_pypi(dist):
    """The bin folder of an environment with the wheel, and PyPI's PyTorch and the like."""
    programs = install(sys.executable, dist / "venv", *dist.glob("*.whl"))
    [packages] = dist.glob("venv/lib/*/site-packages")
    (packages / "others.pth").write_text(f"{NEIGHBOURS}\n")
    return programs


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with the manual's C++ actor and client."""
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    for name, text in zip(("scale.cc", "main.cc"), blocks("cpp.md", "cpp"), strict=False):
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.fixture(autouse=True)
def outside(sockets, monkeypatch, tmp_path):
    """Nothing of the checkout or the toolchain is in reach, unless a test names it."""
    ours = str(ROOT), os.environ["DAGLANE_CACHE"]
    folders = [each for each in os.get_exec_path() if not each.startswith(ours)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(tmp_path)
