"""Daglane, as a module or a repository for Bazel."""

load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

# For a library of actors, which links nothing.
cc_library(
    name = "actor",
    hdrs = glob(["include/daglane/*.h"]),
    includes = ["include"],
)

# For a program that runs graphs.
cc_library(
    name = "client",
    additional_linker_inputs = ["link.flags"],
    linkopts = ["@$(location link.flags)"],
    deps = [":actor"],
)

# The library finds its daemon and its own libraries from where it lies. So a program loads it from
# here, and not through the link that Bazel would make.
genrule(
    name = "link_flags",
    srcs = ["lib/libdaglane.so"],
    outs = ["link.flags"],
    cmd = """lib=$$(dirname "$$(realpath $<)"); echo "'-L$$lib' '-Wl,-rpath,$$lib' -ldaglane" >$@""",
    local = True,
    visibility = ["//visibility:private"],
)
