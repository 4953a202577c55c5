"""What every package says of itself."""

import platform
import re

import tomllib

from tools.dev.workspace import ROOT

VERSION: str = re.findall(r'kVersion = "(.*)"', (ROOT / "core/base/limits.h").read_text())[0]
MACHINE = platform.machine()


def for_pip() -> str:
    """The [project] table of pyproject.toml, as Python's core metadata."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    fields = [
        "Metadata-Version: 2.4",
        f"Name: {project['name']}",
        f"Version: {VERSION}",
        f"Summary: {project['description']}",
        f"License-Expression: {project['license']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {each}" for each in project["dependencies"]),
        "Description-Content-Type: text/markdown",
    ]
    return "\n".join([*fields, "", (ROOT / project["readme"]).read_text()])
