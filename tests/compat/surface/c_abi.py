"""Describes the C ABI under the two public headers, and checks other headers against that.

Only recording parses headers. The check has the compiler judge assertions that are made from the
record, so later headers may be written and arranged in any way.
"""

import re
import tempfile
from pathlib import Path

from harness.compiler import compile_text
from harness.programs import run

_HEADERS = "#include <daglane/actor.h>\n#include <daglane/client.h>\n"

# The numbers of these C++ enums cross the ABI too.
_ENUMS = {
    "DType": "daglane::DType",
    "ErrorCode": "daglane::ErrorCode",
    "Kind": "daglane::Value::Kind",
}

_PROBE = """
#include <cxxabi.h>
#include <cstddef>
#include <cstdio>
#include <typeinfo>
#define NUMBER(...) std::printf("%lld\\n", static_cast<long long>(__VA_ARGS__));
#define TYPE(...) std::puts(abi::__cxa_demangle(typeid(decltype(__VA_ARGS__)).name(), 0, 0, 0));
"""


def exported_functions(library):
    listing = run("nm", "--dynamic", "--defined-only", library).stdout
    return {line.split()[-1].partition("@")[0] for line in listing.splitlines()}


def _declarations(text):
    """Returns the names of the functions, of each struct's fields, and of the constants."""
    functions = re.findall(r'visibility\("default"\)\)\)[^;(]*\b(daglane_\w+)\(', text)
    structs = {}
    for name, body in re.findall(r"typedef struct (daglane_\w+) \{(.*?)\}", text, re.DOTALL):
        fields = [re.search(r"\(\*(\w+)\)|(\w+)(\[\d+\])?$", each) for each in body.split(";")[:-1]]
        # Reserved bytes are there to be given a meaning later.
        structs[name] = [each[1] or each[2] for each in fields if each[2] != "reserved"]
    constants = []
    for name, body in re.findall(r"\benum (?:class (\w+)[^{;]*)?\{(.*?)\}", text, re.DOTALL):
        if name in _ENUMS:
            constants += [f"{_ENUMS[name]}::{each}" for each in re.findall(r"\bk\w+", body)]
        elif not name:
            constants += re.findall(r"\b(DAGLANE_\w+)\s*[=,]", body)
    return functions, structs, constants


def _ask_compiler(headers, questions):
    """Returns a line of text for each use of the macros NUMBER and TYPE."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "probe")
        source = f"{_HEADERS}{_PROBE}int main() {{ {' '.join(questions)} }}"
        compile_text(source, headers, "-o", program)
        return dict(zip(questions, run(program).stdout.splitlines(), strict=True))


def describe(headers, library):
    """Describes the ABI that the headers in some folders declare, and that a library exports."""
    functions, structs, constants = _declarations(
        compile_text(_HEADERS, headers, "-E", "-P").stdout
    )
    questions = [f"TYPE({name})" for name in functions] + [f"NUMBER({name})" for name in constants]
    for name, fields in structs.items():
        questions.append(f"NUMBER(sizeof({name}))")
        for field in fields:
            questions += [f"NUMBER(offsetof({name}, {field}))", f"NUMBER(sizeof({name}::{field}))"]
            questions.append(f"TYPE(&{name}::{field})")
    answers = _ask_compiler(headers, questions)

    sources = "".join(file.read_text() for folder in headers for file in Path(folder).rglob("*.h"))
    growing = re.findall(r"may add fields at the end\.\ntypedef struct (\w+)", sources)
    exported = exported_functions(library)
    record = {}
    for name in functions:
        record[name] = {"type": answers[f"TYPE({name})"], "exported": name in exported}
    for name, fields in structs.items():
        record[name] = {
            "size": int(answers[f"NUMBER(sizeof({name}))"]),
            "may_grow": name in growing,
        }
        for field in fields:
            record[f"{name}::{field}"] = {
                "offset": int(answers[f"NUMBER(offsetof({name}, {field}))"]),
                "size": int(answers[f"NUMBER(sizeof({name}::{field}))"]),
                "pointer_type": answers[f"TYPE(&{name}::{field})"],
            }
    for name in constants:
        record[name] = {"value": int(answers[f"NUMBER({name})"])}
    return record


def _condition(name, facts):
    if "type" in facts:
        return f"std::is_same_v<decltype({name}), {facts['type']}>"
    if "value" in facts:
        return f"static_cast<long long>({name}) == {facts['value']}"
    if "may_grow" in facts:
        return f"sizeof({name}) {'>=' if facts['may_grow'] else '=='} {facts['size']}"
    struct, field = name.split("::")
    return (
        f"offsetof({struct}, {field}) == {facts['offset']} && sizeof({name}) == {facts['size']}"
        f" && std::is_same_v<decltype(&{name}), {facts['pointer_type']}>"
    )


def header_breaks(promised, headers):
    """Returns the recorded names that the headers in some folders have removed or changed."""
    names = list(promised)
    # The compiler's messages then give each name's position as a line of the file "promised".
    source = f'{_HEADERS}#include <cstddef>\n#include <type_traits>\n#line 1 "promised"\n'
    source += "".join(f"static_assert({_condition(name, promised[name])});\n" for name in names)
    done = compile_text(source, headers, "-fsyntax-only", "-ftrack-macro-expansion=0", status=None)
    lines = sorted(set(map(int, re.findall(r"^promised:(\d+):\d+: error", done.stderr, re.M))))
    assert lines or done.returncode == 0, done.stderr
    return [names[line - 1] for line in lines]


def export_breaks(promised, library):
    """Returns the recorded functions that a library no longer exports."""
    exported = exported_functions(library)
    return [
        name for name, facts in promised.items() if facts.get("exported") and name not in exported
    ]
