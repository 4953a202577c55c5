"""Fails if the product has removed or changed anything that a release recorded."""

import pytest
from harness.compiler import current_headers, library
from surface import c_abi, flags, python_names, records

pytestmark = pytest.mark.parametrize("release", records.RELEASES)


def test_python_names_and_signatures(release):
    current = python_names.describe(records.read(release, "modules")["python"])
    assert python_names.breaks(records.read(release, "python"), current) == []


def test_the_headers_declare_the_c_abi(release):
    assert c_abi.header_breaks(records.read(release, "c_abi"), current_headers()) == []


def test_the_library_exports_the_c_abi(release):
    assert c_abi.export_breaks(records.read(release, "c_abi"), library()) == []


def test_commands_and_flags(release):
    promised = records.read(release, "flags")
    assert flags.breaks(promised, flags.describe(promised)) == []
