"""The ways to install the wheel."""

import json
import os
import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

import daglane
from tests.package.outside import (
    BUILDING,
    LINEAR,
    NEIGHBOURS,
    TOOLCHAIN,
    check_self_contained,
    install,
)
from tests.support.manual import blocks, shell
from tests.support.programs import ROOT, run

PYTHONS = {
    "3.10": f"{os.environ['DAGLANE_PYTHON310']}/bin/python",
    "3.11": f"{os.environ['DAGLANE_PYTHON311']}/bin/python",
    "3.12": sys.executable,
}
PYTHON_ACTOR = """
actors: [{name: a, python: "actor.py:Actor"}]
tasks: [{name: y, actor: a, method: where}]
outputs: [y]
"""
FAILING = """
import daglane

@daglane.remote
class Failing:
    def run(self):
        return 1 / 0

Failing.remote().run.remote().get()
"""


def check_works(programs):
    for name in ("daglane", "daglaned"):
        assert run(programs / name, "--version").stdout.split()[-1] == daglane.__version__
    assert run(programs / "python", "-c", blocks("../README.md", "python")[0]).stdout == "40\n"
    Path("linear.yaml").write_text(LINEAR)
    assert (
        run(programs / "daglane", "run", "linear.yaml", "--input=x=[1,1]", "--json").stdout
        == '{"y": [3.0, 7.0]}\n'
    )
    Path("g.yaml").write_text(PYTHON_ACTOR)
    Path("actor.py").write_text("import sys\nclass Actor:\n  def where(self): return sys.prefix")
    assert str(programs.parent) in run(programs / "daglane", "run", "g.yaml").stdout
    Path("failing.py").write_text(FAILING)
    complaint = run(programs / "python", "failing.py", status=1).stderr
    assert "ZeroDivisionError: division by zero" in complaint
    assert 'failing.py", line 7, in run\n    return 1 / 0' in complaint


@pytest.mark.parametrize("version", PYTHONS)
def test_the_wheel(dist, tmp_path, version):
    programs = install(PYTHONS[version], tmp_path / "an environment", *dist.glob("*.whl"))
    check_works(programs)
    for page in ("python.md", "collectives.md"):
        assert run(programs / "python", "-c", blocks(page, "python")[0]).stdout.startswith("[ ")
    check_self_contained(programs.parent / f"lib/python{version}/site-packages/daglane")


def test_from_the_checkout(tmp_path):
    check_works(install(PYTHONS["3.10"], tmp_path / "venv", ROOT))


def test_from_git(tmp_path):
    # A repository of what is here now, committed or not.
    git = "git", f"--git-dir={tmp_path}/source/.git", f"--work-tree={ROOT}"
    run("git", "init", "source")
    run(*git, "add", "--all")
    run(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "--message=All")
    check_works(install(PYTHONS["3.11"], tmp_path / "venv", f"git+file://{tmp_path}/source"))


def test_the_wheel_keeps_to_its_tag(dist):
    [wheel] = dist.glob("*.whl")
    assert wheel.name.endswith("manylinux_2_28_x86_64.whl")
    variables = {**os.environ, "PYTHONPATH": str(NEIGHBOURS)}
    # The driver is the machine's, as it is for every wheel that uses CUDA.
    repair = ["repair", "--plat=manylinux_2_28_x86_64", "--only-plat", "--exclude=libcuda.so.1"]
    variables["PATH"] += f":{TOOLCHAIN}/bin"
    run(sys.executable, "-m", "auditwheel", *repair, wheel, env=variables, patience=BUILDING)
    [repaired] = Path("wheelhouse").iterdir()
    added = set(ZipFile(repaired).namelist()) - set(ZipFile(wheel).namelist())
    # It has had to bring no library of this machine's.
    assert [name for name in added if not name.endswith("/")] == []


BESIDE_PACKAGES = """
import json, daglane, numpy, helper

@daglane.remote(node="n1")
class Far:
    def run(self):
        return [int(numpy.ones(3) @ numpy.ones(3)), daglane.__file__, helper.where()]

print(json.dumps(Far.remote().run.remote().get()))
"""


@pytest.mark.parametrize("project", ["target", "project"])
def test_a_folder_from_pip_install_target_works_on_other_nodes(
    dist, start_cluster, tmp_path, monkeypatch, project
):
    python, target = PYTHONS["3.10"], tmp_path / "target"
    run(python, "-m", "pip", "install", "--target", target, *dist.glob("*.whl"), patience=BUILDING)
    (tmp_path / project).mkdir(exist_ok=True)
    (tmp_path / project / "main.py").write_text(BESIDE_PACKAGES)
    (tmp_path / project / "helper.py").write_text("def where(): return __file__")
    monkeypatch.setenv("PATH", str(target / "daglane/bin"), prepend=os.pathsep)
    cluster = start_cluster(2)
    variables = {**os.environ, "PYTHONPATH": str(target), "DAGLANE_ADDRESS": cluster.socket(0)}
    total, package, helper = json.loads(run(python, "main.py", cwd=project, env=variables).stdout)
    assert (total, package) == (3, f"{target}/daglane/__init__.py")
    assert Path(helper).is_relative_to(cluster.cache(1))
    assert len(list(cluster.cache(1).glob("*/blobs/*"))) == 2


def test_the_grpc_example(beside_pypi, prefix, tmp_path):
    shutil.copytree(ROOT / "examples/grpc_client", tmp_path, dirs_exist_ok=True)
    [script] = blocks("../examples/grpc_client/README.md", "sh")
    printed = shell(
        script,
        tmp_path,
        PROTO=f"{prefix}/share/daglane/proto",
        PATH=f"{beside_pypi}:/usr/bin:/bin",
    )
    assert printed == "[0.0, 2.0, 6.0]\n[12.0]\n[20.0]\n6.0\n"
