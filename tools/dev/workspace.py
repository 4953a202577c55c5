"""The checkout, and the Bazel that builds it."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLCHAIN = Path(os.environ["DAGLANE_TOOLCHAIN"])
CACHE = Path(os.environ["DAGLANE_CACHE"])
HAS_CUDA = bool(os.environ["DAGLANE_CUDA"])
BAZEL = str(ROOT / "tools/dev/bazel")
# The prebuilt Abseil and Protobuf do not keep up the annotations on their own containers.
ASAN_OPTIONS = "detect_container_overflow=0:allow_user_poisoning=0"


def ask_bazel(*args: str) -> str:
    """What a Bazel command prints. Its chatter is shown only if it fails."""
    done = subprocess.run([BAZEL, *args], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stdout


def source_files(*patterns: str) -> list[str]:
    """The project's files whose names match, relative to its root."""
    found = []
    for folder, subfolders, names in os.walk(ROOT):
        subfolders[:] = [name for name in subfolders if name == ".ci" or not name.startswith(".")]
        paths = (Path(folder, name).relative_to(ROOT) for name in names)
        found += [str(path) for path in paths if any(map(path.match, patterns))]
    return sorted(found)
