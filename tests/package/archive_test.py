"""Projects outside the checkout, built against the archive as the manual says."""

import json
import os
import pwd
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.package.outside import BUILDING, LINEAR, TOOLCHAIN, check_self_contained, hiding
from tests.support.manual import blocks, shell
from tests.support.programs import ROOT, run


def test_it_needs_nothing_else(prefix):
    check_self_contained(prefix)
    assert "libgrpc 1." in (prefix / "share/daglane/licenses/THIRD_PARTY").read_text()
    assert "Copyright" in (prefix / "share/daglane/licenses/gcc/libbacktrace.LICENSE").read_text()


def test_it_can_be_made_after_condas_package_cache_has_been_cleaned(tmp_path):
    records = [json.loads(each.read_text()) for each in TOOLCHAIN.glob("conda-meta/*.json")]
    caches = {Path(each["extracted_package_dir"]).parent for each in records}
    within = hiding(*filter(Path.exists, caches))
    run(*within, ROOT / "dev", "package", "--only=archive", tmp_path, patience=BUILDING)
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as archive:
        assert any(name.endswith("licenses/libgrpc/LICENSE") for name in archive.getnames())


def test_as_another_user(prefix, sockets):
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    os.chown(sockets, user.pw_uid, -1)
    (sockets / "g.yaml").write_text(LINEAR)
    options = {"user": user.pw_uid, "cwd": sockets, "env": {"HOME": "/nonexistent"}}
    done = run(prefix / "bin/daglane", "run", "g.yaml", "--input=x=[1,1]", "--json", **options)
    assert json.loads(done.stdout) == {"y": [3, 7]}


@pytest.mark.parametrize("compiler", ["/usr/bin/g++", TOOLCHAIN / "bin/g++"], ids=["system", "new"])
def test_pkg_config(prefix, project, compiler):
    # The other ABI for std::string shows that nothing of C++ crosses into Daglane.
    strict = f"{compiler} -Wall -Wextra -Wpedantic -Werror -D_GLIBCXX_USE_CXX11_ABI=0"
    script = blocks("cpp.md", "sh")[0].replace("g++", strict) + "./main"
    script = script.replace("pkg-config", f"{TOOLCHAIN}/bin/pkg-config")
    assert shell(script, project, D=str(prefix)) == "6\n"


def test_cmake(prefix, project):
    (project / "CMakeLists.txt").write_text(blocks("cpp.md", "cmake")[0])
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build", "--parallel", "2", patience=BUILDING)
    assert run("./main", cwd=project / "build").stdout == "6\n"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(prefix):
    done = run("systemd-analyze", "verify", prefix / "share/systemd/user/daglaned.service")
    assert "daglaned.service" not in done.stderr


@pytest.mark.parametrize("header", ["actor", "client", "test_context"])
def test_an_older_standard_gets_one_error(prefix, tmp_path, header):
    (tmp_path / "old.cc").write_text(f"#include <daglane/{header}.h>\ndaglane::Value value;\n")
    done = run("/usr/bin/g++", "-std=c++17", f"-I{prefix}/include", "-c", "old.cc", status=1)
    [error] = [line for line in done.stderr.splitlines() if "error" in line]
    assert "Daglane needs C++20" in error


def test_an_actors_unit_test_needs_no_daemon(prefix, project):
    (project / "test.cc").write_text(blocks("cpp.md", "c\\+\\+")[0])
    flags = f"-I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib -ldaglane"
    assert shell(f"g++ -std=c++20 test.cc {flags} && ./a.out && echo passed", project) == "passed\n"


PYTHON_ACTOR = """
#include <daglane/client.h>
#include <iostream>
int main(int, char** argv) {
  daglane::GraphBuilder builder;
  auto actor = builder.PythonActor("a", "model.py:Affine", {
      .init = daglane::Value::Map({{"offset", 1}}), .init_args = {10}, .py_executable = argv[1]});
  builder.Output(actor.Bind("run", builder.Input("x")));
  std::cout << daglane::Client::Start().Compile(builder).Execute(4).Get().AsInt();
}
"""


def test_a_cpp_program_declares_a_python_actor(prefix, project, beside_pypi):
    (project / "main.cc").write_text(PYTHON_ACTOR)
    (project / "model.py").write_text(
        "class Affine:\n"
        "    def __init__(self, gain, offset):\n"
        "        self.run = lambda x: gain * x + offset\n"
    )
    flags = f"-I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib -ldaglane"
    assert shell(f"g++ -std=c++20 main.cc {flags} && ./a.out {beside_pypi}/python", project) == "41"
