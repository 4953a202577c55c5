"""Makes the libraries that Daglane bundles invisible to the rest of a process, and the reverse.

A process has one namespace for libraries and one for symbols. Another copy of Protobuf or of the
C++ runtime would otherwise bind to ours, or ours to it, whatever the order or manner of loading. So
each bundled library gets a private name, and so does every symbol that one of them defines.

Programs are linked against the toolchain's own libraries, and then rewritten to use the copies.

Protobuf lets a process register each .proto file once. The client library registers Daglane's, and
may be loaded by a worker or beside the Python extension, which do so too. So it has a second copy
of Protobuf to itself.
"""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# worker/ops/linear.cc knows both of these. No compiler puts a dot at that place in a symbol.
_SYMBOL_PREFIX = "daglane."
_LIBRARY_PREFIX = "libdaglane-"

# The toolchain's own Python runs this.
_TOOLCHAIN = Path(sys.prefix).resolve()
# glibc unwinds threads with the system's copy, and two unwinders in one process crash.
_SHARED_WITH_THE_SYSTEM = "libgcc_s.so.1"
_SYMBOL_MAP = "symbols.map"
_SECOND_SYMBOL_MAP = "second-protobuf.map"


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def binutil(name: str) -> Path:
    return next(_TOOLCHAIN.glob(f"bin/*-linux-gnu-{name}"))


def patchelf(*arguments: str | Path) -> str:
    return _output(_TOOLCHAIN / "bin/patchelf", *arguments).strip()


def private_name(soname: str) -> str:
    return _LIBRARY_PREFIX + soname.removeprefix("lib")


def original_of(private_library: str) -> Path:
    return (_TOOLCHAIN / "lib" / f"lib{private_library.removeprefix(_LIBRARY_PREFIX)}").resolve()


def dependencies(files: Iterable[Path], folder: Path) -> set[str]:
    """The libraries in `folder` that the files load, directly or through each other."""
    found: set[str] = set()
    waiting = list(files)
    while waiting:
        needed = set(patchelf("--print-needed", waiting.pop()).split()) - found
        present = {name for name in needed if (folder / name).exists()}
        found |= present
        waiting += [folder / name for name in present]
    return found - {_SHARED_WITH_THE_SYSTEM}


def _defined_symbols(libraries: Iterable[Path]) -> set[str]:
    listing = _output(binutil("nm"), "--dynamic", "--defined-only", *libraries)
    return set(re.findall(r"^[0-9a-f]+ \w ([^@\n]+)", listing, re.MULTILINE))


def _optional_imports(libraries: Iterable[Path]) -> set[str]:
    """What they would use if anything in the process had it, such as OpenMP, apart from glibc's."""
    listing = _output(binutil("nm"), "--dynamic", "--undefined-only", *libraries)
    [glibc] = _TOOLCHAIN.glob("*-linux-gnu/sysroot/lib64")
    weak = set(re.findall(r"^ +w ([^@\n]+)$", listing, re.MULTILINE))
    return weak - _defined_symbols([glibc / "libc.so.6", glibc / "libpthread.so.0"])


def set_search_path(file: Path, libraries: str, extra: Iterable[str] = ()) -> None:
    """Has the file look for the private libraries in that folder, and for others in `extra`.

    This is a RUNPATH. Unlike an RPATH, it is not inherited by the libraries that the file loads.
    """
    patchelf("--set-rpath", ":".join([libraries, *extra]), file)


def foreign_folders(file: Path) -> list[str]:
    """Those on the file's search path that are not the toolchain's, such as the CUDA Toolkit's."""
    folders = patchelf("--print-rpath", file).split(":")
    return [
        each
        for each in folders
        if each.startswith("/") and not Path(each).resolve().is_relative_to(_TOOLCHAIN)
    ]


def isolate(file: Path, private: Path, exports: Mapping[str, str] | None = None) -> None:
    """Rewrites a file to use the libraries in `private`. `exports` gives new names to its own."""
    replacements = [
        word
        for needed in patchelf("--print-needed", file).split()
        if (private / private_name(needed)).exists()
        for word in ("--replace-needed", needed, private_name(needed))
    ]
    with tempfile.NamedTemporaryFile("w") as renamings:
        renamings.write((private / _SYMBOL_MAP).read_text())
        renamings.writelines(f"{old} {new}\n" for old, new in (exports or {}).items())
        renamings.flush()
        patchelf("--rename-dynamic-symbols", renamings.name, file)
    if replacements:
        patchelf(*replacements, file)
    # auditwheel takes these names of symbol versions to mean the system's C++ runtime. Their new
    # names are as long, and a version is only ever compared with another file's that is rewritten.
    versions = rb"(?<=\0)(?:GLI(?=BCXX_\d)|CXX(?=ABI_\d))"
    file.write_bytes(re.sub(versions, b"DAG", file.read_bytes()))


def _put_largest_first(file: Path) -> None:
    """The loader looks for each symbol in every library in turn, and Abseil has about ninety.

    Most symbols are in these few, so a worker starts in two thirds of the time if they come first.
    """
    largest = re.compile(rf"{_LIBRARY_PREFIX}(stdc\+\+|protobuf|grpc|crypto)\.so")
    moves = [
        word
        for needed in filter(largest.match, patchelf("--print-needed", file).split())
        for word in ("--remove-needed", needed, "--add-needed", needed)
    ]
    if moves:
        patchelf(*moves, file)


def _protobufs(private: Path) -> tuple[Path, Path]:
    """The first copy, and the second."""
    [first] = private.glob(private_name("libprotobuf.so*"))
    return first, first.with_name(first.name.replace("protobuf", "second-protobuf"))


def _use_second_protobuf(file: Path, private: Path) -> None:
    first, second = _protobufs(private)
    patchelf("--rename-dynamic-symbols", private / _SECOND_SYMBOL_MAP, file)
    patchelf("--replace-needed", first.name, second.name, file)


def _add_second_protobuf(private: Path) -> None:
    first, second = _protobufs(private)
    # Its other symbols are instances of Abseil's and the C++ runtime's templates.
    own = sorted(each for each in _defined_symbols([first]) if "protobuf" in each)
    (private / _SECOND_SYMBOL_MAP).write_text("".join(f"{each} {each}.second\n" for each in own))
    shutil.copy(first, second)
    _use_second_protobuf(second, private)
    patchelf("--set-soname", second.name, second)


def _fill(folder: Path, roots: list[Path]) -> None:
    sonames = {patchelf("--print-soname", root) for root in roots}
    sonames |= dependencies(roots, _TOOLCHAIN / "lib")
    copies = [folder / private_name(soname) for soname in sorted(sonames)]
    for copy in copies:
        _output(binutil("strip"), "--strip-unneeded", "-o", copy, original_of(copy.name))
    symbols = sorted(_defined_symbols(copies) | _optional_imports(copies))
    renamings = (f"{each} {_SYMBOL_PREFIX}{each}\n" for each in symbols)
    (folder / _SYMBOL_MAP).write_text("".join(renamings))

    def rewrite(copy: Path) -> None:
        isolate(copy, folder)
        patchelf("--set-soname", copy.name, copy)
        set_search_path(copy, "$ORIGIN")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(rewrite, copies))
    _add_second_protobuf(folder)


def make_private_libraries(names: list[str]) -> Path:
    """The folder of private copies of these libraries, named as for -l, and of all that they load.

    It is made once for each toolchain, list and version of this file.
    """
    key = hashlib.sha256(Path(__file__).read_bytes() + " ".join(names).encode()).hexdigest()
    folder = _TOOLCHAIN / f"private-{key[:12]}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=_TOOLCHAIN) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            roots = [_TOOLCHAIN / f"lib/lib{name}.so" for name in names]
            # The others, such as libm, are the system's.
            _fill(draft, [root for root in roots if root.exists()])
            # Another checkout may have finished first.
            if not folder.exists():
                draft.rename(folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    libraries = commands.add_parser("libraries", help="make the copies, and print their folder")
    libraries.add_argument("names", nargs="+")
    program = commands.add_parser("program", help="rewrite a program or a shared library")
    for name in ("private", "source", "target"):
        program.add_argument(name, type=Path)
    program.add_argument("--export", nargs=2, action="append", default=[], metavar=("OLD", "NEW"))
    program.add_argument("--second-protobuf", action="store_true")
    args = parser.parse_args()
    if args.command == "libraries":
        print(make_private_libraries(args.names))
        return
    shutil.copyfile(args.source, args.target)
    args.target.chmod(0o755)
    isolate(args.target, args.private, dict(args.export))
    _put_largest_first(args.target)
    if args.second_protobuf:
        _use_second_protobuf(args.target, args.private)
    set_search_path(args.target, str(args.private), foreign_folders(args.target))


if __name__ == "__main__":
    main()
