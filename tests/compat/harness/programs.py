"""Runs programs, and waits for files and processes."""

import json
import os
import subprocess
import time
from pathlib import Path

# This many seconds is far longer than anything should take, so only a hang reaches it.
TIMEOUT = 60

# Every process that a test starts inherits this variable, whose value is unique to the test.
MARK = "COMPAT_TEST_MARK"


def run(*command, status=0, **options):
    """Runs a command to its end. Unless `status` is None, it must exit with that status."""
    words = list(map(str, command))
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    done = subprocess.run(
        words, capture_output=True, text=True, timeout=TIMEOUT, check=False, **options
    )
    assert status in (None, done.returncode), (
        f"{words} exited with {done.returncode}, not {status}:\n{done.stdout}{done.stderr}"
    )
    return done


def start(*command, **options):
    """Starts a command in the background, with pipes for its standard input and output."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(list(map(str, command)), text=True, **(pipes | options))


def cli(*args, **options):
    return run("daglane", *args, **options)


def cli_lines(*args, **options):
    """Runs `daglane` with --json, and returns the object on each line that it prints."""
    return [json.loads(line) for line in cli(*args, "--json", **options).stdout.splitlines()]


def cli_json(*args, **options):
    """Runs `daglane` with --json, and returns the one object that it prints."""
    return json.loads(cli(*args, "--json", **options).stdout)


def inputs(**values):
    """Returns an --input flag for each value."""
    return [f"--input={name}={json.dumps(value)}" for name, value in values.items()]


def eventually(condition):
    """Waits until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {TIMEOUT} s"
        time.sleep(0.005)
    return result


def is_running(pid):
    try:
        status = Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False
    return status.rpartition(")")[2].split()[0] not in "ZX"


def await_exit(pid):
    eventually(lambda: not is_running(pid))


def marked_processes():
    """Returns the IDs of the living processes that the current test has started."""
    entry = f"{MARK}={os.environ[MARK]}".encode()
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if entry in (folder / "environ").read_bytes().split(b"\0"):
                found.append(int(folder.name))
        except OSError:
            continue
    return found


class Gate:
    """Blocks an actor's method until the test lets it return.

    The method is given `path`. It creates PATH.entered, and then waits for PATH.open to exist.
    """

    def __init__(self, path):
        self.path = str(path)

    def await_entry(self):
        eventually(Path(f"{self.path}.entered").exists)

    def open(self):
        Path(f"{self.path}.open").touch()
