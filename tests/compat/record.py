"""Records the surface of the installed Daglane as a new release: python record.py release_X_Y

It needs PyTorch, for daglane.torch, and DAGLANE_INCLUDE.
"""

import argparse
import importlib
import pkgutil

from harness.compiler import current_headers, library
from surface import c_abi, flags, python_names, records

import daglane


def public_modules():
    found = pkgutil.walk_packages(daglane.__path__, "daglane.")
    names = ["daglane", *(each.name for each in found if "._" not in each.name)]
    return [name for name in names if python_names.public_names(importlib.import_module(name))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="the name of the release's folder, such as release_0_2")
    release = parser.parse_args().release

    modules = public_modules()
    with_torch = [name for name in modules if name.startswith("daglane.torch")]
    without = [name for name in modules if name not in with_torch]
    surfaces = {
        "modules": {"python": without, "python_torch": with_torch},
        "python": python_names.describe(without),
        "python_torch": python_names.describe(with_torch),
        "c_abi": c_abi.describe(current_headers(), library()),
        "flags": flags.describe(flags.all_commands()),
    }
    for name, surface in surfaces.items():
        records.write(release, name, surface)


if __name__ == "__main__":
    main()
