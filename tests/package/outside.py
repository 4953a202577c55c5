"""What the tests of the wheel and the archive share."""

import os
import re
from pathlib import Path
from shlex import quote

import pytest

from tests.support.programs import ROOT, run

# For a build or a download.
BUILDING = 1800
TOOLCHAIN = Path(os.environ["DAGLANE_TOOLCHAIN"])
# PyPI's builds of the packages in requirements.txt.
NEIGHBOURS = Path(os.environ["DAGLANE_NEIGHBOURS"])
SYSTEM_LIBRARIES = {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt"}

LINEAR = """
inputs: [{name: x, dtype: float32}]
constants: [{name: w, value: [[1, 2], [3, 4]], dtype: float32}]
tasks: [{name: y, op: linear, args: [x, w]}]
outputs: [y]
"""


def install(python, folder, what):
    """Gives the bin folder of a new environment, which is never activated."""
    run(python, "-m", "venv", folder)
    run(folder / "bin/python", "-m", "pip", "install", "--no-compile", what, patience=BUILDING)
    return folder / "bin"


def elf_files(folder):
    def is_elf(path):
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"

    return [each for each in folder.rglob("*") if each.is_file() and is_elf(each)]


def check_self_contained(folder):
    """Every library that its programs load is its own, or one that every Linux has."""
    programs = elf_files(folder)
    assert len(programs) > 50
    searched = re.findall(r"R(?:UN)?PATH.*\[(.*)]", run("readelf", "--dynamic", *programs).stdout)
    assert [
        each for each in searched if str(ROOT) in each or os.environ["DAGLANE_CACHE"] in each
    ] == []
    host = [each for each in programs if "cuda" not in each.name]
    loaded = re.findall(r"(\S+)\.so\S* => (.*)", run("ldd", *host).stdout)
    assert {name for name, path in loaded if not path.startswith(str(folder))} <= SYSTEM_LIBRARIES


def hiding(*paths, network=False):
    """What to put before a command so that it sees those files and folders as empty."""
    namespaces = ["unshare", "--map-root-user", "--mount", *["--net"] * network]
    if run(*namespaces, "true", status=None).returncode != 0:
        pytest.skip("this user may not make namespaces")
    steps = [
        f"mount {'-t tmpfs none' if os.path.isdir(each) else '--bind /dev/null'} {quote(str(each))}"
        for each in paths
    ]
    steps += ["ip link set lo up"] * network
    return [*namespaces, "sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh"]
