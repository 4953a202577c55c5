"""A Bazel project that uses the archive, as a module and from a WORKSPACE.

Bazel would download its own modules, so stand-ins take their place.
"""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.package.outside import BUILDING, TOOLCHAIN
from tests.support.manual import blocks
from tests.support.programs import ROOT, run

MODULE, BUILD, WORKSPACE = blocks("cpp.md", "starlark")
HOST_PLATFORM = 'use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")'


def bazel(*args):
    start = [f"--output_user_root={TOOLCHAIN}/share/bazel", f"--output_base={Path.cwd()}/out"]
    variables = {**os.environ, "CC": "/usr/bin/gcc", "JAVA_HOME": f"{TOOLCHAIN}/lib/jvm"}
    command = [TOOLCHAIN / "bin/bazel-real", *start, "--batch", *args]
    return run(*command, env=variables, patience=BUILDING).stdout


def as_a_workspace(prefix):
    stand_in = 'local_repository(name = "rules_cc", path = "tools/bazel/rules_cc")\n'
    Path("WORKSPACE").write_text(stand_in + WORKSPACE.replace("/opt/daglane", str(prefix)))
    rules_java = Path("tools/bazel/rules_java").absolute()
    return ["--noenable_bzlmod", f"--override_repository=rules_java_builtin={rules_java}"]


def as_a_module(prefix):
    Path("MODULE.bazel").write_text(MODULE.replace("/opt/daglane", str(prefix)))
    [installed] = TOOLCHAIN.glob("share/bazel/install/*/embedded_tools")
    modules = Path("tools/bazel").absolute()
    shutil.copytree(installed.with_name("platforms"), modules / "platforms")
    names = re.findall(r'bazel_dep\(name = "(\w+)"', (installed / "MODULE.bazel").read_text())
    for name in names:
        (modules / name).mkdir(exist_ok=True)
        rest = HOST_PLATFORM if name == "platforms" else ""
        (modules / name / "MODULE.bazel").write_text(f'module(name = "{name}")\n{rest}')
    overrides = [f"--override_module={name}={modules / name}" for name in names]
    return ["--noenable_workspace", f"--registry=file://{modules}", *overrides]


@pytest.mark.parametrize("declare", [as_a_module, as_a_workspace])
def test_the_manuals_project(prefix, project, declare):
    shutil.copytree(ROOT / "tools/bazel", project / "tools/bazel")
    (project / "BUILD.bazel").write_text(BUILD)
    # The sandbox has a /tmp of its own.
    flags = [*declare(prefix), f"--sandbox_add_mount_pair={prefix}", "--cxxopt=-std=c++20"]
    bazel("build", *flags, "//:main", "//:libscale.so")
    assert run("./main", cwd=project / "bazel-bin").stdout == "6\n"
