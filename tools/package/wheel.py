"""The wheel. One serves every Python from 3.10 on, since it holds an extension for each."""

import shutil
import subprocess
import sys
from pathlib import Path

from tools.dev.workspace import ROOT, ask_bazel
from tools.package import metadata, relocate

_TAG = f"py3-none-manylinux_2_28_{metadata.MACHINE}"
# Python takes the most specific name that fits it.
_EXTENSIONS = {
    f"_core.cpython-310-{metadata.MACHINE}-linux-gnu.so": "_core.310.so",
    f"_core.cpython-311-{metadata.MACHINE}-linux-gnu.so": "_core.311.so",
    "_core.abi3.so": "_core.so",
}


def make(scratch: Path, folder: Path) -> Path:
    ask_bazel("build", "//:dist", *(f"//python:{each}" for each in _EXTENSIONS.values()))
    name = f"daglane-{metadata.VERSION}"
    package, info = scratch / "daglane", scratch / f"{name}.dist-info"
    unwanted = shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree(ROOT / "python/daglane", package, ignore=unwanted)
    files = {path: relocate.BUILT / path for path in relocate.PROGRAMS}
    files |= {path: relocate.BUILT / "python" / each for path, each in _EXTENSIONS.items()}
    relocate.lay_out(package, files, info / "licenses")
    shutil.copy(ROOT / "proto/graph.schema.json", package)

    shutil.copy(ROOT / "tools/package/files/launcher.py", scratch / "_daglane_launcher.py")
    scripts = [f"{each} = _daglane_launcher:{each}\n" for each in ("daglane", "daglaned")]
    (info / "entry_points.txt").write_text("".join(["[console_scripts]\n", *scripts]))
    (info / "METADATA").write_text(metadata.for_pip())
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: daglane\nRoot-Is-Purelib: false\nTag: {_TAG}\n"
    )
    pack = [sys.executable, "-P", "-m", "wheel", "pack", str(scratch), "--dest-dir", str(folder)]
    subprocess.run(pack, check=True, stdout=subprocess.DEVNULL)
    return folder / f"{name}-{_TAG}.whl"
