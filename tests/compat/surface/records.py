"""Reads and writes the files in a release's records folder."""

import json
from pathlib import Path

SUITE = Path(__file__).resolve().parents[1]
RELEASES = sorted(folder.parent.name for folder in SUITE.glob("release_*/records"))


def read(release, name):
    return json.loads((SUITE / release / "records" / f"{name}.json").read_text())


def write(release, name, record):
    """Writes one entry on each line. It refuses to replace a file, since a record is permanent."""
    folder = SUITE / release / "records"
    folder.mkdir(parents=True, exist_ok=True)
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items()]
    with (folder / f"{name}.json").open("x") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
