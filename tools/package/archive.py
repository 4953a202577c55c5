"""The archive for C++ and the command line. It works wherever it is unpacked."""

import shutil
import subprocess
import tarfile
from pathlib import Path

from tools.dev import contract
from tools.dev.workspace import ROOT, ask_bazel
from tools.package import metadata, relocate

# Where each of those in files/ goes.
_PLACES = {
    "archive.BUILD": "BUILD.bazel",
    "archive.MODULE": "MODULE.bazel",
    "daglane-config.cmake": "lib/cmake/daglane/daglane-config.cmake",
    "daglane-config-version.cmake": "lib/cmake/daglane/daglane-config-version.cmake",
    "daglane.pc": "lib/pkgconfig/daglane.pc",
    "daglaned.service": "share/systemd/user/daglaned.service",
}
_COMPLETIONS = {
    "bash": "share/bash-completion/completions/daglane",
    "fish": "share/fish/vendor_completions.d/daglane.fish",
}


def _texts() -> dict[str, str]:
    texts = {
        place: (ROOT / "tools/package/files" / name).read_text() for name, place in _PLACES.items()
    }
    for shell, place in _COMPLETIONS.items():
        asked = [str(relocate.BUILT / "bin/daglane"), "completion", shell]
        texts[place] = subprocess.check_output(asked, text=True)
    return texts


def _as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="root", gname="root", deep=False)


def make(scratch: Path, folder: Path) -> Path:
    ask_bazel("build", "//:dist")
    prefix, share = scratch / "prefix", scratch / "prefix/share/daglane"
    files = {path: relocate.BUILT / path for path in [*relocate.PROGRAMS, "lib/libdaglane.so"]}
    relocate.lay_out(prefix, files, share / "licenses")
    shutil.copytree(ROOT / "include/daglane", prefix / "include/daglane")
    contract.publish(ROOT / "proto", share / "proto")
    shutil.copy(ROOT / "proto/graph.schema.json", share)
    for place, text in _texts().items():
        (prefix / place).parent.mkdir(parents=True, exist_ok=True)
        (prefix / place).write_text(text.replace("@VERSION@", metadata.VERSION))

    name = f"daglane-{metadata.VERSION}-linux-{metadata.MACHINE}"
    with tarfile.open(made := folder / f"{name}.tar.gz", "w:gz", compresslevel=6) as tar:
        tar.add(prefix, name, filter=_as_root)
    return made
