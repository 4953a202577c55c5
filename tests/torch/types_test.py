"""What mypy and pyright make of programs that use Daglane."""

import json
import os
import re
import sys

import pytest

from tests.support.manual import blocks
from tests.support.programs import ROOT, run

DECORATED = """
import daglane
import daglane.compat.ray as ray
from daglane.dag import InputNode, MultiOutputNode

@daglane.remote
class Stage:
    def __init__(self, gain: int) -> None: ...
    def forward(self, x: int) -> int:
        return x

@ray.remote(num_cpus=1)
class Pair:
    @daglane.method(num_returns=2)
    def split(self, x: int) -> tuple[int, int]:
        return x, x

def use(stage: daglane.ActorHandle, ref: daglane.Ref) -> None:
    daglane.kill(stage)
    print(daglane.get([ref, stage.forward.remote(ref)])[0] + 1)

a, b = Stage.remote(1), Stage.options(name="b").remote(gain=2)
with InputNode() as x:
    left, right = Pair.remote().split.bind(b.forward.bind(a.forward.bind(x)))
first, second = MultiOutputNode([left, right]).compile().execute(1)
use(a, first)
print(daglane.get(second) + 1, ray.util.ActorPool([a, b]).has_free())
Stage.remote("one")  # wrong
Stage.options(name="c").remote()  # wrong
Stage.options(nmae="c")  # wrong
"""

TYPED = """
from collections.abc import Iterator
import daglane
from daglane import method_of

class Stage:
    def __init__(self, gain: float) -> None: ...
    def forward(self, x: int, *, offset: int = 0) -> str:
        return str(x)
    async def fetch(self) -> bytes:
        return b""
    def count(self) -> Iterator[int]:
        yield 1

class Other:
    def run(self) -> None: ...

stage: daglane.ActorHandle[Stage] = daglane.remote(Stage).options(name="s").remote(2.0)
ref: daglane.Ref[str] = method_of(stage, Stage.forward).remote(1, offset=2)
texts: list[str] = daglane.get([ref])
data: bytes = method_of(stage, Stage.fetch).remote().get()
total: int = sum(each.get() for each in method_of(stage, Stage.count).remote())
method_of(stage, Stage.forward).bind(daglane.dag.InputNode()).compile()

daglane.remote(Stage).remote("two")  # wrong
method_of(stage, Stage.froward)  # wrong
method_of(stage, Other.run)  # wrong
method_of(stage, Stage.forward).remote("one")  # wrong
method_of(stage, Stage.forward).remote(1, ofset=2)  # wrong
number: int = ref.get()  # wrong
numbers: list[int] = daglane.get([ref])  # wrong
"""


def mypy(folder, files, settings="strict = True"):
    (folder / "mypy.ini").write_text(f"[mypy]\n{settings}\n")
    done = run(sys.executable, "-m", "mypy", *files, cwd=folder, status=None, patience=600)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return re.findall(r"^(.*?):(\d+): error: (.*)", done.stdout, re.MULTILINE)


def pyright(folder, files):
    programs = f"{os.environ['DAGLANE_PYRIGHT']}/bin"
    command = ["env", f"PATH={programs}", "pyright", "--outputjson", "--pythonpath", sys.executable]
    report = json.loads(run(*command, *files, cwd=folder, status=None, patience=600).stdout)
    assert report["summary"]["filesAnalyzed"] == len(files)
    return [
        (each["file"], each["range"]["start"]["line"] + 1, each["message"])
        for each in report["generalDiagnostics"]
        if each["severity"] == "error"
    ]


def mypy_with_plugin(folder, files):
    return mypy(folder, files, blocks("python.md", "ini")[0].partition("\n")[2] + "strict = True")


@pytest.mark.parametrize(
    ("program", "check"),
    [(TYPED, mypy), (TYPED, pyright), (DECORATED, mypy_with_plugin), (DECORATED, pyright)],
    ids=["typed, mypy", "typed, pyright", "decorated, mypy", "decorated, pyright"],
)
def test_the_wrong_lines_are_caught_and_no_others(tmp_path, program, check):
    (tmp_path / "program.py").write_text(program)
    errors = check(tmp_path, ["program.py"])
    wrong = {number for number, line in enumerate(program.split("\n"), 1) if "# wrong" in line}
    assert {int(line) for _, line, _ in errors} == wrong, errors


def test_the_examples_pass_pyright(tmp_path):
    """Lint has mypy check them."""
    # Some need packages that are not installed, or stubs that their user generates.
    (tmp_path / "pyrightconfig.json").write_text('{"reportMissingImports": "warning"}')
    assert pyright(tmp_path, list(ROOT.glob("examples/**/*.py"))) == []
