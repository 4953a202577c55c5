"""The terms of the toolchain's packages that end up in Daglane's.

Conda leaves a package's licence in its cache, which users clean. So ./dev runs this file as soon as
it has installed the toolchain, and packaging reads only the copies that it makes.
"""

import json
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_TOOLCHAIN = Path(sys.prefix).resolve()
_SAVED = _TOOLCHAIN / "share/package-licences"
_COMPILED_IN = {"asio", "cli11", "dlpack", "nanobind", "nlohmann_json"}
# GCC's packages come without their terms. The last are those of libquadmath.
_GCCS_TERMS = {
    "GPL-3.0.man": "share/man/man7/gpl.7",
    "GCC-exception-3.1": "share/licenses/gcc-libs/RUNTIME.LIBRARY.EXCEPTION",
    "LGPL-2.1": "x86_64-conda-linux-gnu/sysroot/usr/share/licenses/glibc/COPYING.LIB",
}
# The worker links GCC's copy of libbacktrace, whose notice no package of the toolchain holds.
_LIBBACKTRACE_NOTICE = Path(__file__).parent / "files/libbacktrace.LICENSE"


def _packages() -> list[dict[str, Any]]:
    return [json.loads(each.read_text()) for each in sorted(_TOOLCHAIN.glob("conda-meta/*.json"))]


def save() -> None:
    for package in _packages():
        if (texts := Path(package["extracted_package_dir"], "info/licenses")).exists():
            shutil.copytree(texts, _SAVED / package["name"])


def copy(libraries: Iterable[Path], folder: Path) -> None:
    """Fills `folder` with the terms of those libraries, and of the ones that are compiled in."""
    used = {str(each.relative_to(_TOOLCHAIN)) for each in libraries}
    lines = ["From conda-forge:\n"]
    for package in _packages():
        if package["name"] in _COMPILED_IN or used.intersection(package["files"]):
            lines.append(f"{package['name']} {package['version']}: {package['license']}\n")
            if "GCC-exception" not in package["license"]:
                shutil.copytree(_SAVED / package["name"], folder / package["name"])
    lines.append("libquadmath, in libgcc: LGPL-2.1-or-later\n")
    lines.append("libbacktrace, in libstdc++exp.a: BSD-3-Clause\n")
    (folder / "gcc").mkdir()
    for name, text in _GCCS_TERMS.items():
        shutil.copy(_TOOLCHAIN / text, folder / "gcc" / name)
    shutil.copy(_LIBBACKTRACE_NOTICE, folder / "gcc")
    (folder / "THIRD_PARTY").write_text("".join(lines))


if __name__ == "__main__":
    save()
