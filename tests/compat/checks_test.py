"""Shows that each of the suite's checks fails on a break and passes on an addition."""

import types

import pytest
from harness.compiler import compile_text
from harness.json_output import assert_includes
from release_0_1.files import HEADERS
from surface import c_abi, flags, python_names, records


def replaced(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


MODULE = '''
import abc
__all__ = ["Base", "Failure", "Mesh", "call", "native", "op"]
def call(a, /, b, c=1, *rest, d, e=None, **others): ...
class Base(Exception): ...
class Failure(Base, ValueError): ...
class Mesh(abc.ABC):
    size: int
    def __init__(self, actors): ...
    def __enter__(self): ...
    def bind(self, method): ...
class Op:
    def apply(self, x): ...
class Native:
    """native(timeout: Seconds | None = None) -> object"""
    __signature__ = 0
    def __call__(self): ...
op, native = Op(), Native()
'''


def python_breaks(old, new):
    def describe(source):
        module = types.ModuleType("m")
        exec(source, vars(module))
        return python_names.describe([module])

    return python_names.breaks(describe(MODULE), describe(replaced(MODULE, old, new)))


@pytest.mark.parametrize(
    ("old", "new", "reported"),
    [
        ('"call", ', "", "m.call is gone"),
        ("def call(", "call = 1\ndef other(", "from function to attribute"),
        ("/, b, c=1", "/, renamed, c=1", "no longer takes b"),
        ("/, b, c=1", "b, /, c=1", "no longer takes b"),
        ("c=1", "new=0, c=1", "no longer takes c"),
        ("*rest", "new=0, *rest", "no longer takes rest"),
        ("e=None, ", "", "no longer takes e"),
        (", **others", "", "no longer takes others"),
        ("c=1", "c=2", "the default of c"),
        ("e=None", "e", "the default of e"),
        ("d, ", "d, new, ", "now requires new"),
        ("Base, ValueError", "Base", "subclass of ValueError"),
        ("Base, ValueError", "ValueError", "subclass of m.Base"),
        ("actors", "actors, shape", "m.Mesh.__init__ now requires shape"),
        ("size: int", "pass", "m.Mesh.size is gone"),
        ("__enter__", "_enter", "m.Mesh.__enter__ is gone"),
        ("def bind", "@abc.abstractmethod\n    def bind", "must now define bind"),
        ("apply(self, x)", "apply(self)", "m.op.apply no longer takes x"),
        ("timeout:", "seconds:", "m.native no longer takes timeout"),
        ("native(timeout", "It has no (signature", "can no longer be read"),
    ],
)
def test_a_python_break_is_reported(old, new, reported):
    assert reported in "\n".join(python_breaks(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"call", ', '"call", "Op", '),
        ("(a, /, b", "(renamed, b"),
        ("d, ", "new=0, d=5, "),
        ("self, method", "self, method, new=0, *more"),
        ("Base, ValueError", "Base, UnicodeError"),
        ("size: int", "size = property(len); new: int"),
    ],
)
def test_a_python_addition_is_allowed(old, new):
    assert python_breaks(old, new) == []


def abi_breaks(folder, file, old, new):
    """Checks a copy of the C headers in which one piece of text has been replaced."""
    (folder / "daglane").mkdir()
    for name in ("abi.h", "actor_abi.h", "client_abi.h"):
        text = (HEADERS / "daglane" / name).read_text()
        (folder / "daglane" / name).write_text(replaced(text, old, new) if name == file else text)
    # These stand in for the C++ headers, which take seconds to parse.
    for name in ("actor", "client"):
        (folder / f"daglane/{name}.h").write_text(f"#include <daglane/{name}_abi.h>\n")
    record = records.read("release_0_1", "c_abi")
    in_c = {name: facts for name, facts in record.items() if not name.startswith("daglane::")}
    return c_abi.header_breaks(in_c, [folder])


@pytest.mark.parametrize(
    ("file", "old", "new", "reported"),
    [
        ("client_abi.h", "daglane_ref_cancel", "daglane_ref_stop", ["daglane_ref_cancel"]),
        (
            "client_abi.h",
            "uint32_t kill_actors",
            "uint64_t kill_actors",
            ["daglane_graph_teardown"],
        ),
        ("client_abi.h", "uint32_t daglane_ref_wait", "int daglane_ref_wait", ["daglane_ref_wait"]),
        ("abi.h", "DAGLANE_ON_GPU = 1", "DAGLANE_ON_GPU = 2", ["DAGLANE_ON_GPU"]),
        ("abi.h", "uint64_t word;", "double word;", ["daglane_value::word"]),
        ("abi.h", "uint8_t flavor;", "uint8_t other;", ["daglane_value::flavor"]),
        ("abi.h", "} daglane_value;", "int more; } daglane_value;", ["daglane_value"]),
        (
            "actor_abi.h",
            "int32_t rank;\n  int32_t size;",
            "int32_t size;\n  int32_t rank;",
            ["daglane_group::rank", "daglane_group::size"],
        ),
    ],
)
def test_an_abi_break_is_reported(tmp_path, file, old, new, reported):
    assert abi_breaks(tmp_path, file, old, new) == reported


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("client_abi.h", "// Reads a graph file.", "DAGLANE_EXPORT void daglane_new(void);"),
        ("abi.h", "DAGLANE_ON_GPU = 1,", "DAGLANE_ON_GPU = 1, DAGLANE_NEW = 2,"),
        ("abi.h", "uint8_t reserved[2];", "uint8_t used; uint8_t reserved[1];"),
        ("actor_abi.h", "} daglane_call;", "int64_t more; } daglane_call;"),
    ],
)
def test_an_abi_addition_is_allowed(tmp_path, file, old, new):
    assert abi_breaks(tmp_path, file, old, new) == []


def test_a_missing_export_is_reported_and_a_new_one_is_allowed(tmp_path):
    record = records.read("release_0_1", "c_abi")
    names = {name for name, facts in record.items() if facts.get("exported")}
    names = names - {"daglane_free"} | {"daglane_new"}
    source = "".join(f'extern "C" void {name}() {{}}\n' for name in names)
    compile_text(source, [], "-shared", "-fPIC", "-o", tmp_path / "lib.so")
    assert c_abi.export_breaks(record, tmp_path / "lib.so") == ["daglane_free"]


HELP = """
POSITIONALS:
  GRAPH FILE REQUIRED         A graph file.
  NAME TEXT                   A name.

OPTIONS:
  -h,     --help              Print this help message and exit
          --cluster FILE      The nodes. It can be given with
                              --json too.
          --format TEXT:{text,json} [text]
                              How to show it.
          --json              Print JSON.
"""


def flag_breaks(old, new):
    promised, current = ({"p": flags.parse_help(each)} for each in (HELP, replaced(HELP, old, new)))
    return flags.breaks(promised, current)


@pytest.mark.parametrize(
    ("old", "new", "reported"),
    [
        ("--json              Print JSON.", "", "p --json is gone"),
        ("-h,", "   ", "p -h is gone"),
        ("  NAME TEXT                   A name.", "", "p argument 2 is gone"),
        ("NAME TEXT", "NAME TEXT REQUIRED", "p argument 2 is now required"),
        ("OPTIONS:", "OPTIONS:\n  --new N REQUIRED", "p --new is now required"),
        ("--cluster FILE", "--cluster", "p --cluster has changed whether it takes a value"),
        ("{text,json}", "{text}", "p --format has lost some of its choices"),
    ],
)
def test_a_flag_break_is_reported(old, new, reported):
    assert flag_breaks(old, new) == [reported]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("OPTIONS:", "  MORE TEXT\nOPTIONS:\n  --new N"),
        ("{text,json}", "{text,json,svg}"),
        ("GRAPH FILE REQUIRED", "PATH FILE"),
        ("Print JSON.", "Other words."),
    ],
)
def test_a_flag_addition_is_allowed(old, new):
    assert flag_breaks(old, new) == []


def test_a_missing_command_is_reported():
    promised = {"daglane no-such-command": flags.parse_help("")}
    assert flags.breaks(promised, flags.describe(promised)) == ["daglane no-such-command is gone"]


def test_json_may_gain_keys_but_not_lose_or_change_them():
    actual = {"items": [{"name": "a", "pid": 1, "new": None}], "new": None}
    assert_includes(actual, {"items": [{"name": "a", "pid": int}]})
    for items in ([{"absent": 1}], [{"name": "b"}], [{"pid": str}], [], {}, [[]]):
        with pytest.raises(AssertionError):
            assert_includes(actual, {"items": items})
