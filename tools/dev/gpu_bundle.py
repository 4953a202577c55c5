"""./dev gpu-bundle: packs the GPU tests, and all that they need but NVIDIA's libraries."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.bazel import isolate
from tools.dev.workspace import HAS_CUDA, ROOT, TOOLCHAIN, ask_bazel
from tools.package import relocate

_LIMIT = 50 << 20
# The build has isolated these, and leaves that to this file for the others.
_ISOLATED = [
    *relocate.PROGRAMS,
    "lib/libdaglane.so",
    "python/_core.so",
    "tests/gpu/channel_end",
]
_OTHERS = [
    *(
        f"tests/gpu/{each}_test"
        for each in ["collectives", "cuda_ipc", "edges", "graphs", "nccl", "ops"]
    ),
    "tests/gpu/libactors.so",
    "tests/gpu/standin/libcuda.so.1",
    "tests/support/libprobe.so",
    "tools/bench/gpu",
    "tools/bench/libgpu.so",
]
# These stand-ins go where PyTorch's wheels have the real libraries, so only that search finds them.
_AS_IN_WHEELS = {
    "tests/gpu/standin/libcublas.so.13": "standin-wheels/nvidia/cu13/lib",
    "tests/gpu/standin/libnccl.so.2": "standin-wheels/nvidia/nccl/lib",
}
_TARGETS = [
    "//:dist",
    "//python:_core.so",
    "//tests/gpu/...",
    "//tests/support:libprobe.so",
    "//tools/bench:gpu",
]
_SOURCES = [
    "docs/gpu.md",
    "pyproject.toml",
    "tests/conftest.py",
    "tests/support/*.py",
    "tests/support/*.json",
    "tests/gpu/**/*.py",
    "tools/bench/gpu_torch.py",
]
_PACKAGES = [
    "_pytest",
    "cloudpickle",
    "iniconfig",
    "packaging",
    "pluggy",
    "py",
    "pygments",
    "pytest",
]


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


def _copy_isolated(source: Path, target: Path, prefix: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([isolate.binutil("strip"), "--strip-unneeded", "-o", target, source], check=True)
    target.chmod(0o755)
    isolate.isolate(target, relocate.private_libraries())
    private, public = (
        relocate.from_origin(target, prefix / each) for each in (relocate.PRIVATE, "lib")
    )
    isolate.set_search_path(target, private, [public])
    return target


def _lay_out(folder: Path) -> None:
    """Makes a checkout's likeness, since the tests find their files by that."""
    ask_bazel("build", *_TARGETS)
    prefix = folder / "bazel-bin"
    programs = relocate.copy_programs(prefix, {path: relocate.BUILT / path for path in _ISOLATED})
    places = {path: prefix / path for path in _OTHERS}
    places |= {path: folder / place / Path(path).name for path, place in _AS_IN_WHEELS.items()}
    programs += [
        _copy_isolated(relocate.BUILT / path, place, prefix) for path, place in places.items()
    ]
    for name in isolate.dependencies(programs, TOOLCHAIN / "lib"):
        if name.startswith("libCatch2"):
            programs.append(_copy_isolated(TOOLCHAIN / "lib" / name, prefix / "lib" / name, prefix))
    relocate.copy_libraries(prefix, programs)
    for source in (path for pattern in _SOURCES for path in ROOT.glob(pattern)):
        _copy(source, folder / source.relative_to(ROOT))
    _copy(ROOT / "python/daglane", folder / "python/daglane")
    # It finds the other programs from where it really lies, and its libraries from the link.
    (link := folder / "python/daglane/_core.so").unlink()
    link.symlink_to("../../bazel-bin/python/_core.so")
    isolate.set_search_path(link.resolve(), relocate.from_origin(link, prefix / relocate.PRIVATE))
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec is not None
        origin = Path(str(spec.origin))
        origin = origin.parent if origin.stem == "__init__" else origin
        # Some read their own version from their metadata.
        for source in (origin, *origin.parent.glob(f"{package}-*.dist-info")):
            _copy(source, folder / "site-packages" / source.name)


def main() -> None:
    if not HAS_CUDA:
        raise SystemExit(
            "dev: the bundle needs the CUDA 13 Toolkit and NCCL's header; see docs/gpu.md"
        )
    bundle = Path(sys.argv[1])
    _copy(ROOT / "tests/gpu/check.py", bundle / "check")
    with tempfile.TemporaryDirectory() as folder:
        _lay_out(Path(folder))
        size = Path(shutil.make_archive(str(bundle / "files"), "gztar", folder)).stat().st_size
    print(
        f"{bundle} holds {size / (1 << 20):.0f} MiB. Copy it to the machine, and run its `check`."
    )
    if size > _LIMIT:
        raise SystemExit(f"dev: that is over the limit of {_LIMIT >> 20} MiB")


if __name__ == "__main__":
    main()
