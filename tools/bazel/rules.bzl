"""The rules that Daglane's BUILD files use."""

load("@cuda//:found.bzl", "CUDA_FOUND")

_WARNINGS = [
    "-Wall",
    "-Wextra",
    "-Wshadow=local",
    "-Wno-missing-field-initializers",
    "-Wno-maybe-uninitialized",  # GCC sees faults that are not there in absl::InlinedVector.
    "-Wno-subobject-linkage",  # It takes the files of a unity build for headers.
    "-Werror",
]

# For code that takes long to optimise and is never timed: Catch2's macros, and CLI11.
UNOPTIMISED = ["-O0", "-U_FORTIFY_SOURCE"]

# Most files in these folders include generated messages.
_USE_MESSAGES = (
    "client",
    "core/graph_file",
    "daemon",
    "feeder",
    "python",
    "scheduler",
    "tools/cli",
    "transport/process_group",
    "transport/setup",
    "worker",
)

def _precompiled(name):
    """What a cc_library needs to start each file with that precompiled header, or with none."""
    package = "tools/bazel/precompiled"
    return struct(
        inputs = ["//{}:{}".format(package, name)] if name else [],
        copts = ["-include", "$(BINDIR)/{}/{}".format(package, name)] if name else [],
    )

def _unity(srcs):
    """Has the compiler read all of a target's .cc files as one unit, by including the others in the last.

    Most of the time for one file goes on the templates of libraries, so this takes less than half as
    long, and clang-tidy gains more. In return, the files' private names must differ.
    """
    others = [file for file in srcs if file.endswith(".cc")][:-1]
    return struct(
        srcs = [file for file in srcs if file not in others],
        included = others,
        copts = ["-include{}/{}".format(native.package_name(), file) for file in others],
    )

def daglane_library(name, srcs = None, hdrs = None, copts = [], precompiled = None, textual_hdrs = [], **kwargs):
    """A library made of NAME.h and NAME.cc, unless its files are given.

    Args:
      name: The library's name.
      srcs: Its sources.
      hdrs: Its headers.
      copts: More flags.
      precompiled: A precompiled header that was made with those flags. Without more flags, the
        default is the one that suits the folder.
      textual_hdrs: As for cc_library.
      **kwargs: Passed to cc_library.
    """
    if not copts:
        precompiled = "messages" if native.package_name().startswith(_USE_MESSAGES) else "libraries"
    header = _precompiled(precompiled)
    unit = _unity(native.glob([name + ".cc"], allow_empty = True) if srcs == None else srcs)
    native.cc_library(
        name = name,
        srcs = unit.srcs,
        hdrs = native.glob([name + ".h"], allow_empty = True) if hdrs == None else hdrs,
        textual_hdrs = textual_hdrs + unit.included,
        additional_compiler_inputs = header.inputs,
        copts = _WARNINGS + copts + header.copts + unit.copts,
        linkstatic = True,
        **kwargs
    )

def daglane_folder(apart = [], **kwargs):
    """A daglane_library of this folder's files, which has the folder's name.

    Args:
      apart: The names, without endings, of the files that have targets of their own. A file needs
        that if it has its own flags, or if some program must link it and not the rest, or the reverse.
      **kwargs: Passed to daglane_library.
    """
    daglane_library(
        name = native.package_name().rpartition("/")[2],
        srcs = native.glob(["*.cc"], exclude = [name + ".cc" for name in apart]),
        hdrs = native.glob(["*.h"], exclude = [name + ".h" for name in apart], allow_empty = True),
        **kwargs
    )

def daglane_binary(name, copts = [], **kwargs):
    native.cc_binary(name = name, copts = _WARNINGS + copts, **kwargs)

def daglane_isolated_binary(name, isolate_flags = [], tags = [], **kwargs):
    """A daglane_binary that uses private copies of the bundled libraries; see isolate.py.

    Args:
      name: The file's name.
      isolate_flags: For `isolate.py program`.
      tags: For each of the targets.
      **kwargs: Passed to daglane_binary.
    """
    daglane_binary(name = "linked/" + name, tags = tags, **kwargs)
    native.genrule(
        name = "isolated/" + name,
        srcs = ["linked/" + name],
        outs = [name],
        tools = ["@deps//:isolate", "//tools/bazel:isolate.py"],
        cmd = " ".join(["$(location @deps//:isolate) $< $@"] + isolate_flags),
        tags = tags,
    )

def if_cuda(items):
    """The items where the CUDA Toolkit was found, and otherwise none."""
    return items if CUDA_FOUND else []

def daglane_cuda_library(name, **kwargs):
    """A daglane_library that exists only where the CUDA Toolkit was found."""
    if CUDA_FOUND:
        daglane_library(name = name, **kwargs)

def daglane_cuda_kernels(name, src, hdrs):
    """A library whose array NAME holds `src`, compiled for the driver to load.

    Args:
      name: The library's and the array's name.
      src: A .cu file.
      hdrs: The project's headers that it includes.
    """
    if not CUDA_FOUND:
        return

    # The driver compiles the PTX for any GPU that is not listed.
    targets = ["-gencode=arch=compute_75,code=compute_75"]
    targets += ["-gencode=arch=compute_{0},code=sm_{0}".format(each) for each in [80, 90, 100]]
    native.genrule(
        name = name + "_compile",
        srcs = [src] + hdrs,
        outs = [name + ".cc"],
        tools = ["@cuda//:nvcc", "@cuda//:bin2c"],
        cmd = " ".join([
            "$(location @cuda//:nvcc) -std=c++20 -Werror=all-warnings -I. -Iinclude -fatbin",
            " ".join(targets),
            "$(location {src}) -o $@.fatbin &&",
            "$(location @cuda//:bin2c) --type longlong --name {name} $@.fatbin >$@",
        ]).format(src = src, name = name),
    )
    native.cc_library(name = name, srcs = [name + ".cc"])

def daglane_actor_library(name, deps = [], **kwargs):
    """A shared library of C++ actors, for a graph file's `cpp`."""
    daglane_binary(name = name, linkshared = True, deps = deps + ["//include:actor"], **kwargs)

def daglane_test_library(name, **kwargs):
    """Test cases or helpers that several tests share."""
    daglane_library(
        name = name,
        copts = UNOPTIMISED,
        precompiled = "tests",
        testonly = True,
        alwayslink = True,
        **kwargs
    )

def daglane_test(name, srcs = None, shared_libraries = [], deps = [], **kwargs):
    """A Catch2 test made of NAME.cc, unless its files are given."""

    # A cc_test cannot take a precompiled header, so a library holds the cases.
    daglane_test_library(name = name + "_cases", srcs = [name + ".cc"] if srcs == None else srcs, deps = deps)
    native.cc_test(
        name = name,
        srcs = shared_libraries,
        deps = [name + "_cases", "//tests/support:tsan_mutex", "@deps//:catch2"],
        args = ["--order=decl"],
        **kwargs
    )

def daglane_proto_library(name, src, imports = [], grpc = False, **kwargs):
    """The C++ code for one .proto file.

    Args:
      name: The library's name.
      src: The file, relative to this package, which is the root for imports.
      imports: The other daglane_proto_library targets here whose files it imports.
      grpc: Also makes NAME_grpc, with the service's stubs.
      **kwargs: Passed to the libraries.
    """
    stem = src.removesuffix(".proto")
    kinds = {"": ".pb", "_grpc": ".grpc.pb"} if grpc else {"": ".pb"}
    plugin = "--plugin=protoc-gen-grpc=$(location @deps//:grpc_cpp_plugin) --grpc_out=$(RULEDIR)"
    native.filegroup(name = name + "_files", srcs = [src] + [i + "_files" for i in imports])
    native.genrule(
        name = name + "_generate",
        srcs = [name + "_files"],
        outs = [stem + kind + ending for kind in kinds.values() for ending in [".h", ".cc"]],
        tools = ["@deps//:protoc", "@deps//:grpc_cpp_plugin"],
        tags = ["generated_sources"],
        cmd = "$(location @deps//:protoc) -I{root} --cpp_out=$(RULEDIR) {plugin} {root}/{src}".format(
            root = native.package_name(),
            plugin = plugin if grpc else "",
            src = src,
        ),
    )
    header = _precompiled("libraries")
    for suffix, kind in kinds.items():
        native.cc_library(
            name = name + suffix,
            srcs = [stem + kind + ".cc"],
            hdrs = [stem + kind + ".h"],
            includes = ["."],
            deps = [name, "@deps//:grpc"] if suffix else imports + ["@deps//:protobuf"],
            additional_compiler_inputs = header.inputs,
            copts = header.copts,
            **kwargs
        )
