"""Writes compile_commands.json, for editors and clang-tidy."""

import functools
import json
import re
import subprocess
from pathlib import Path

from tools.dev.workspace import CACHE, ROOT, TOOLCHAIN, ask_bazel

# Flags that only GCC knows, and those that write files or name one of its precompiled headers.
_DROPPED = re.compile(r"-fno-canonical.*|-frandom-seed.*|-Wshadow=.*|-Wno-maybe-.*|-Werror|-MD")
_DROPPED_WITH_VALUE = ("-MF", "-o", "-include")


@functools.cache
def _system_includes() -> list[str]:
    """Tells Clang where GCC finds the standard library and the toolchain's packages."""
    probe = [str(TOOLCHAIN / "bin/g++"), "-E", "-v", "-xc++", "/dev/null"]
    report = subprocess.run(probe, capture_output=True, text=True, check=True).stderr
    listed = report.split("<...> search starts here:")[1].split("End of search list")[0]
    folders = [str(Path(line.strip()).resolve()) for line in listed.strip().splitlines()]
    # Clang must use its own intrinsics headers, and find them before the C library's.
    builtin = [str(folder) for folder in CACHE.glob("linters-*/lib/clang/*/include")][:1]
    usable = [
        folder for folder in folders[:-1] if not re.search(r"/gcc/.*/include(-fixed)?$", folder)
    ]
    return ["-nostdinc", *(f"-isystem{folder}" for folder in usable + builtin + folders[-1:])]


def _for_clang(arguments: list[str]) -> list[str]:
    kept = [
        argument
        for before, argument in zip(["", *arguments], arguments, strict=False)
        if not _DROPPED.fullmatch(argument) and not {before, argument} & set(_DROPPED_WITH_VALUE)
    ]
    # Unlike bazel-out, Bazel's folder of other repositories has no link at the root.
    kept = [re.sub("^external/", f"bazel-{ROOT.name}/external/", argument) for argument in kept]
    return [str(TOOLCHAIN / "bin/g++"), *kept[1:], *_system_includes()]


def files_of(unit: str, command: list[str]) -> list[str]:
    """The .cc files that a unit's command reads."""
    included = (each.removeprefix("-include") for each in command if each.startswith("-include"))
    return [*included, unit]


def _alone(command: list[str], unit: str, file: str) -> list[str]:
    """The command for just one of a unit's files, which is what an editor wants."""
    return [file if each == unit else each for each in command if not each.startswith("-include")]


def write() -> dict[str, list[str]]:
    """Returns the command for each unit, to be run at the root. See _unity in rules.bzl."""
    query = 'mnemonic("CppCompile", //... except attr(tags, manual, //...))'
    actions = json.loads(
        ask_bazel("aquery", "--output=jsonproto", "--include_artifacts=false", query)
    )
    commands = {}
    for action in actions["actions"]:
        source = action["arguments"][action["arguments"].index("-c") + 1]
        if not source.startswith(("bazel-out/", "external/")):
            commands[source] = _for_clang(action["arguments"])
    entries = [
        {"directory": str(ROOT), "file": file, "arguments": _alone(command, unit, file)}
        for unit, command in sorted(commands.items())
        for file in files_of(unit, command)
    ]
    (ROOT / "compile_commands.json").write_text(json.dumps(entries, indent=1))
    return commands


if __name__ == "__main__":
    write()
