"""Copies programs, with the private libraries that they load, so that they run anywhere."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from tools.bazel import isolate
from tools.dev.workspace import HAS_CUDA, ROOT
from tools.package import licences

BUILT = ROOT / "bazel-bin"
PROGRAMS = ["bin/daglane", "bin/daglaned", "libexec/daglane-worker"]
PROGRAMS += ["lib/libdaglane_cuda.so"] if HAS_CUDA else []

PRIVATE = "lib/daglane"
# Loaded by this name, when `linear` first runs.
_BLAS = isolate.private_name("libopenblas.so.0")


def private_libraries() -> Path:
    """The folder in which the build keeps them."""
    return Path(isolate.patchelf("--print-rpath", BUILT / PROGRAMS[0]).split(":")[0])


def from_origin(file: Path, folder: Path) -> str:
    """The folder, as an entry of the file's search path that holds wherever both are moved."""
    return f"$ORIGIN/{os.path.relpath(folder, file.parent)}"


def copy_programs(prefix: Path, files: dict[str, Path]) -> list[Path]:
    """Puts each file at its path under `prefix`. The build has isolated them already."""
    for path, source in files.items():
        (target := prefix / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        target.chmod(0o755)
        own = from_origin(target, prefix / PRIVATE)
        isolate.set_search_path(target, own, isolate.foreign_folders(target))
    return [prefix / path for path in files]


def copy_libraries(prefix: Path, programs: Iterable[Path]) -> set[str]:
    """Puts the private libraries that the programs load under `prefix`, and gives their names."""
    folder = private_libraries()
    names = isolate.dependencies([*programs, folder / _BLAS], folder) | {_BLAS}
    (prefix / PRIVATE).mkdir(parents=True)
    for name in names:
        shutil.copy(folder / name, prefix / PRIVATE)
    return names


def lay_out(prefix: Path, files: dict[str, Path], terms: Path) -> None:
    """Does both of those, and puts all the licences that apply in `terms`."""
    libraries = copy_libraries(prefix, copy_programs(prefix, files))
    terms.mkdir(parents=True)
    shutil.copy(ROOT / "LICENSE", terms)
    licences.copy(map(isolate.original_of, libraries), terms)
