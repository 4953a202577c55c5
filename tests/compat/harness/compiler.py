"""Compiles C++ with the system's compiler, which is not the one that builds Daglane."""

import os
import shutil
from pathlib import Path

from harness.programs import run

COMPILER = "/usr/bin/g++"

# It is read on import, because each test runs with no DAGLANE_ variables.
_INCLUDE = [Path(each).resolve() for each in os.getenv("DAGLANE_INCLUDE", "").split(":") if each]


def current_headers():
    """Returns the folders that hold the headers of the product under test."""
    assert _INCLUDE, "set DAGLANE_INCLUDE to the folders of the public headers, with colons between"
    return _INCLUDE


def library():
    """Returns the path of libdaglane.so, which is in ../lib from the folder that has `daglane`."""
    program = shutil.which("daglane")
    assert program, "daglane is not on PATH"
    return Path(program).absolute().parent.parent / "lib/libdaglane.so"


def link_flags():
    folder = library().parent
    # In a checkout, the library needs a newer C++ runtime than the linker sees. The program finds
    # that in the same folder when it starts.
    linker = f"-Wl,-rpath,{folder},--allow-shlib-undefined"
    return [f"-L{folder}", linker, "-ldaglane", "-pthread"]


def compile_text(source, headers, *flags, **options):
    """Compiles the text of one translation unit against the headers in those folders."""
    includes = [f"-I{folder}" for folder in headers]
    return run(
        *(COMPILER, "-std=c++20", "-O0", *includes, "-xc++", "-", *flags), input=source, **options
    )


def compile_files(sources, headers, *flags, **options):
    """Compiles files as one translation unit, so that the headers are parsed only once."""
    text = "".join(f'#include "{source}"\n' for source in sources)
    return compile_text(text, headers, *flags, **options)
