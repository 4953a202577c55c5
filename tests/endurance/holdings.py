"""What a process holds."""

import contextlib
import os
from collections import Counter
from pathlib import Path

from tests.support.cluster import status_of


def descriptors(pid):
    """How many there are of each kind."""
    kinds = Counter()
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            kinds[os.readlink(entry).partition(":[")[0]] += 1
    return kinds


def mappings(pid):
    """Its shared memory, but for the daemon's budget."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return [line for line in lines if "memfd:daglane" in line and "budget" not in line]


def resident_kib(pid):
    return int(status_of(pid, "VmRSS").split()[0])


def threads(pid):
    return int(status_of(pid, "Threads"))
