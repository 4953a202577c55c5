"""Runs clang-tidy on each unit of compilation, unless it has passed before with the same inputs."""

import functools
import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.dev import compile_commands
from tools.dev.workspace import BAZEL, CACHE, HAS_CUDA, ROOT, TOOLCHAIN, source_files

_PASSED = CACHE / "tidy-passed"
_PROTOS = source_files("*.proto")


@functools.cache
def _digest(path: str) -> bytes:
    return hashlib.sha256((ROOT / path).read_bytes()).digest()


def _included_files(source: str) -> list[str]:
    """What the compiler read for a source file, as it told Bazel, less the toolchain's headers."""
    package = next(
        folder for folder in Path(source).parents if (ROOT / folder / "BUILD.bazel").exists()
    )
    listings = (ROOT / "bazel-bin" / package / "_objs").rglob(f"{Path(source).stem}.pic.d")
    # Older ones are from targets that have not been built since.
    for listing in sorted(listings, key=os.path.getmtime, reverse=True):
        files = listing.read_text().replace("\\\n", " ").split()[1:]
        if source in files:
            return [file for file in files if not file.startswith(("/", "external/"))]
    raise SystemExit(f"Bazel has not compiled {source}")


def _stamp(source: str, command: list[str]) -> Path:
    """The file that exists once the unit has passed with these inputs."""
    key = hashlib.sha256(repr((TOOLCHAIN.name, os.environ["DAGLANE_LINTERS"], command)).encode())
    settings = [str(folder / ".clang-tidy") for folder in Path(source).parents]
    # The compiler does not list the generated headers that were precompiled.
    others = [*_PROTOS, *(file for file in settings if (ROOT / file).exists())]
    for file in _included_files(source) + others:
        key.update(_digest(file))
    return _PASSED / key.hexdigest()


def _flags(source: str, command: list[str]) -> list[str]:
    # These only shape the machine code, and without them one precompiled header suits every unit.
    unwanted = ("-O", "-f", "-D_FORTIFY_SOURCE")
    return [each for each in command[1:] if each != source and not each.startswith(unwanted)]


def _precompile(flags: list[str], header: Path) -> None:
    """Saves a quarter of the time. A unit that lacks any other library's include still fails."""
    general = [each for each in flags if not each.startswith("-include")]
    source = ["-xc++-header", "tools/bazel/precompiled/standard.h"]
    command = ["clang-22", "--driver-mode=g++", "-fpch-instantiate-templates", *general, *source]
    subprocess.run([*command, "-w", "-o", header], cwd=ROOT, check=True)


def _check(header: Path, source: str, command: list[str]) -> bool:
    done = subprocess.run(
        ["clang-tidy", "--quiet", source, "--", "-include-pch", header, *_flags(source, command)],
        cwd=ROOT,
        # Huge pages for its heap save another tenth.
        env={**os.environ, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
        return False
    _stamp(source, command).touch()
    return True


def _check_units(commands: dict[str, list[str]]) -> bool:
    if not commands:
        return True
    _PASSED.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        header = Path(folder, "standard.pch")
        _precompile(_flags(*min(commands.items())), header)
        check = functools.partial(_check, header)
        verdicts = list(pool.map(check, commands.keys(), commands.values()))
    return all(verdicts)


def check_all() -> bool:
    # The build makes the generated headers, lists each file's includes, and fails on any warning.
    if subprocess.run([BAZEL, "build", "--show_result=0", "//..."], check=False).returncode != 0:
        return False
    commands = compile_commands.write()
    # Without the toolkit or iceoryx, the files that need them have no targets.
    built = {file for unit in commands.items() for file in compile_commands.files_of(*unit)}
    unbuilt = set(source_files("*.cc")) - {*built, "tools/bench/iceoryx.cc"} if HAS_CUDA else set()
    if unbuilt:
        print("No BUILD file has", ", ".join(sorted(unbuilt)))
    changed = {unit: each for unit, each in commands.items() if not _stamp(unit, each).exists()}
    return _check_units(changed) and not unbuilt
