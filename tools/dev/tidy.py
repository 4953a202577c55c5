"""Runs clang-tidy on each unit of compilation, unless it has passed before with the same inputs."""

import functools
import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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


def _check(source: str, command: list[str]) -> bool:
    key = hashlib.sha256(repr((TOOLCHAIN.name, os.environ["DAGLANE_LINTERS"], command)).encode())
    settings = [str(folder / ".clang-tidy") for folder in Path(source).parents]
    # The compiler does not list the generated headers that were precompiled.
    others = [*_PROTOS, *(file for file in settings if (ROOT / file).exists())]
    for file in _included_files(source) + others:
        key.update(_digest(file))
    stamp = _PASSED / key.hexdigest()
    if stamp.exists():
        return True
    flags = [each for each in command[1:] if each != source]
    done = subprocess.run(
        ["clang-tidy", "--quiet", source, "--", *flags],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
        return False
    stamp.touch()
    return True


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
    _PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(_check, commands.keys(), commands.values()))
    return all(verdicts) and not unbuilt
