"""What the shipped files show to the rest of a process, and what they take from it."""

import re
from pathlib import Path
from zipfile import ZipFile

from tests.package.outside import SYSTEM_LIBRARIES, TOOLCHAIN, elf_files
from tests.support.programs import BUILT, ROOT, run

PRIVATE = "daglane."
# By a pattern for the file's name: all that it may export besides private symbols.
EXPORTS = {
    r"libdaglane\.so": r"daglane_[a-z_]+",
    r"libdaglane_cuda\.so": "daglane_open_gpu",
    r"_core\..*so": "PyInit__core",
    "daglane-worker": "daglane_allocate|daglane_free|__cxa_throw",
}
# The same for what it may import, besides private symbols and those of glibc and libgcc.
IMPORTS = {
    r"libdaglane_cuda\.so": r"cu[A-Z]\w+",
    r"_core\..*so": r"_?Py\w+",
}
# These are glibc's too, but a library that can do without one of them asks for no version of it.
UNVERSIONED = r"(__)?pthread_\w+|__cxa_finalize|__cxa_thread_atexit_impl|getentropy|str\w+f128"
# A program holds the C library's variables that it uses, such as `environ`.
SYSTEM_VERSION = re.compile(r"@(GLIBC|GCC)_[\d.]+$")


def allowed(table, file, name):
    return any(re.fullmatch(key, file.name) and re.fullmatch(table[key], name) for key in table)


def violations(file):
    """What could let the file and another library in its process affect each other."""
    found = []
    for kind, name in re.findall(r"^.{16} (\S) (.+)$", run("nm", "-D", file).stdout, re.MULTILINE):
        if name.startswith(PRIVATE) or SYSTEM_VERSION.search(name):
            continue
        if kind == "u":
            found.append(f"has the GNU-unique {name}")
        elif kind not in "Uwv" and not allowed(EXPORTS, file, name):
            found.append(f"exports {name}")
        elif kind in "Uwv" and not (
            allowed(IMPORTS, file, name) or re.fullmatch(UNVERSIONED, name)
        ):
            found.append(f"imports {name}")
    dynamic = run("readelf", "--dynamic", file).stdout
    for name in re.findall(r"\((?:NEEDED|SONAME)\).*\[(.*?)\.so", dynamic):
        if name not in {*SYSTEM_LIBRARIES, "ld-linux-x86-64", "libcuda"} and "daglane" not in name:
            found.append(f"names the library {name}")
    # Unlike a RUNPATH, that would decide where an actor's own libraries are found.
    return found + ["has an RPATH"] * ("(RPATH)" in dynamic)


def check(files):
    assert len(files) > 50
    found = {file.name: violations(file)[:20] for file in files}
    assert {name: each for name, each in found.items() if each} == {}


def test_the_archive(prefix):
    check(elf_files(prefix))


def test_the_wheel(dist, tmp_path):
    ZipFile(*dist.glob("*.whl")).extractall(tmp_path)
    check(elf_files(tmp_path))


def test_the_checkout():
    programs = [BUILT / each for each in ("bin/daglane", "bin/daglaned", "libexec/daglane-worker")]
    programs += [ROOT / "python/daglane/_core.so", *BUILT.glob("lib/*.so")]
    check(
        [
            *programs,
            *map(Path, set(re.findall(r"=> (/\S*daglane-\S+)", run("ldd", *programs).stdout))),
        ]
    )


def test_the_check_finds_each_kind_of_fault_in_the_toolchains_own_library():
    kinds = {
        each.split()[0] + " " + each.split()[1][:3]
        for each in violations(TOOLCHAIN / "lib/libprotobuf.so")
    }
    assert kinds >= {"has the", "exports _ZN", "imports _ZN", "names the", "has an"}


def test_nothing_needs_a_glibc_or_libgcc_newer_than_rhel_8s(prefix):
    listing = run("nm", "-D", "--undefined-only", *elf_files(prefix)).stdout
    for library, newest in {"GLIBC": (2, 28), "GCC": (7, 0, 0)}.items():
        versions = set(re.findall(rf"@{library}_([\d.]+)$", listing, re.MULTILINE))
        assert max(tuple(map(int, each.split("."))) for each in versions) <= newest
