"""Describes the programs' commands and flags from their --help, and compares two descriptions."""

import re

from harness.programs import run

# An entry is indented by a few spaces, and the later lines of its explanation by many more.
_FLAG = re.compile(r" {1,16}(?:(-\w),? +)?(--[\w-]+)((?: \S+)*)")
_ARGUMENT = re.compile(r" {1,16}([A-Z][\w-]*)((?: \S+)*)")
_COMMAND = re.compile(r"^ {1,16}([a-z][\w-]*)(?:  |$)", re.MULTILINE)


def _entry(details):
    choices = re.search(r"\{([\w,-]+)\}", details)
    return {
        "required": " REQUIRED" in details,
        "choices": choices[1].split(",") if choices else None,
    }


def parse_help(text):
    """Returns the flags and the positional arguments that one command's help lists."""
    flags, arguments = {}, []
    for line in text.splitlines():
        if found := _FLAG.match(line):
            short, long, details = found.groups()
            entry = {"takes_value": bool(re.match(r" [A-Z]+\b", details)), **_entry(details)}
            flags |= dict.fromkeys(filter(None, [short, long]), entry)
        elif found := _ARGUMENT.match(line):
            arguments.append(_entry(found[2]))
    return {"flags": flags, "arguments": arguments}


def all_commands():
    listed = _COMMAND.findall(run("daglane", "--help").stdout)
    return ["daglaned", "daglane", *(f"daglane {command}" for command in listed)]


def describe(commands):
    """Describes each command, such as "daglane run", and leaves out those that do not exist."""
    helps = {command: run(*command.split(), "--help", status=None) for command in commands}
    return {name: parse_help(done.stdout) for name, done in helps.items() if done.returncode == 0}


def _entry_breaks(what, old, new):
    if old is not None and new is None:
        yield f"{what} is gone"
        return
    if new["required"] and not (old and old["required"]):
        yield f"{what} is now required"
    if old is None:
        return
    if old.get("takes_value") != new.get("takes_value"):
        yield f"{what} has changed whether it takes a value"
    if new["choices"] and not (old["choices"] and set(old["choices"]) <= set(new["choices"])):
        yield f"{what} has lost some of its choices"


def breaks(promised, current):
    """Returns a sentence for each way in which `current` breaks a script that uses `promised`."""
    found = []
    for command in promised:
        if command not in current:
            found.append(f"{command} is gone")
            continue
        old, new = (
            each["flags"] | {f"argument {i}": entry for i, entry in enumerate(each["arguments"], 1)}
            for each in (promised[command], current[command])
        )
        for name in old | new:
            found += _entry_breaks(f"{command} {name}", old.get(name), new.get(name))
    return found
