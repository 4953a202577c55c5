"""Repositories that each hold nanobind, compiled for some versions of Python."""

# Each repository, the variable in which ./dev puts that Python's folder, and its version. From 3.12
# on, one build serves every version, through the stable ABI.
PYTHONS = {
    "python": ("DAGLANE_TOOLCHAIN", "3.12"),
    "python310": ("DAGLANE_PYTHON310", "3.10"),
    "python311": ("DAGLANE_PYTHON311", "3.11"),
}

_BUILD = """
cc_library(
    name = "nanobind",
    srcs = ["nanobind/src/nb_combined.cpp"],
    textual_hdrs = glob(["nanobind/**/*.h", "nanobind/src/*.cpp", "python/**/*.h"]),
    copts = ["-fno-strict-aliasing", "-w"],
    # With a domain of its own, it shares no tables with other extensions that use nanobind.
    defines = ["NB_COMPACT_ASSERTIONS", "NB_DOMAIN=daglane"] + %r,
    includes = ["nanobind/include", "nanobind/ext/robin_map/include", "python"],
    visibility = ["//visibility:public"],
)
"""

def _python_impl(ctx):
    variable, version = PYTHONS[ctx.name]
    prefix = ctx.getenv(variable)
    if not prefix:
        fail("Python %s is not installed. `./dev package` installs it." % version)
    toolchain = ctx.getenv("DAGLANE_TOOLCHAIN")
    ctx.symlink(toolchain + "/lib/python3.12/site-packages/nanobind", "nanobind")
    ctx.symlink("%s/include/python%s" % (prefix, version), "python")
    ctx.file("BUILD.bazel", _BUILD % (["Py_LIMITED_API=0x030C0000"] if version == "3.12" else []))

python_repository = repository_rule(implementation = _python_impl, local = True)
