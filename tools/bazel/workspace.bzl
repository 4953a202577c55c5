"""Sets up the repositories that the build needs, without downloading any.

Bazel's default workspace would fetch rules_cc and rules_java. The folders of those names here
answer the few loads that it makes; .bazelrc installs the second.
"""

load(":cuda.bzl", "cuda_repository")
load(":iceoryx.bzl", "iceoryx_repository")
load(":python.bzl", "PYTHONS", "python_repository")

# Each target of @deps, and the pkg-config packages behind it.
_LIBRARIES = {
    "absl": [
        "absl_check",
        "absl_flat_hash_map",
        "absl_flat_hash_set",
        "absl_log",
        "absl_log_initialize",
        "absl_random_random",
        "absl_statusor",
        "absl_strings",
        "absl_synchronization",
    ],
    "crypto": ["libcrypto"],
    "grpc": ["grpc++"],
    "protobuf": ["protobuf"],
    "ssl": ["libssl", "libcrypto"],
    "utf8": ["utf8_range"],
    "yaml": ["yaml-0.1"],
}

# The libraries that Daglane bundles, besides those above.
_ALSO_BUNDLED = ["grpc++_reflection", "openblas", "prometheus-cpp-pull", "stdc++"]

_BUILD = """
package(default_visibility = ["//visibility:public"])

exports_files(["protoc", "grpc_cpp_plugin", "isolate"])

cc_library(name = "asio")
cc_library(name = "backtrace", linkopts = ["-lstdc++exp"])
cc_library(name = "catch2", linkopts = ["-lCatch2Main", "-lCatch2"])
cc_library(name = "cli11")
cc_library(name = "grpc_reflection", linkopts = ["-lgrpc++_reflection"], deps = [":grpc"])
cc_library(name = "json")
cc_library(name = "openblas_headers")
cc_library(name = "prometheus", linkopts = ["-lprometheus-cpp-pull", "-lprometheus-cpp-core"])
"""

def _write_isolate(ctx, prefix, bundled):
    """Makes the private libraries, and a command that rewrites a program to use them."""
    script = ctx.path(Label(":isolate.py"))
    result = ctx.execute([prefix + "/bin/python", "-I", script, "libraries"] + bundled)
    if result.return_code:
        fail("Cannot make the private libraries: " + result.stderr)
    command = 'exec "%s/bin/python" -I tools/bazel/isolate.py program "%s" "$@"'
    ctx.file("isolate", "#!/bin/sh\n%s\n" % (command % (prefix, result.stdout.strip())))

def _prebuilt_impl(ctx):
    # The toolchain's compiler already searches its own include and lib folders.
    prefix = ctx.getenv("DAGLANE_TOOLCHAIN")
    if not prefix:
        fail("No toolchain is set. Call Bazel as `./dev bazel`.")
    build = _BUILD
    bundled = list(_ALSO_BUNDLED)
    for name, packages in _LIBRARIES.items():
        result = ctx.execute([prefix + "/bin/pkg-config", "--libs-only-l"] + packages)
        if result.return_code:
            fail("pkg-config failed for %s: %s" % (name, result.stderr))
        flags = {flag: None for flag in result.stdout.strip().split(" ") if flag}
        build += "cc_library(name = %r, linkopts = %r)\n" % (name, flags.keys())
        bundled += [flag.removeprefix("-l") for flag in flags]
    for tool in ["protoc", "grpc_cpp_plugin"]:
        ctx.symlink("%s/bin/%s" % (prefix, tool), tool)
    _write_isolate(ctx, prefix, bundled)
    ctx.file("BUILD.bazel", build)

_prebuilt = repository_rule(implementation = _prebuilt_impl, local = True)

# buildifier: disable=unnamed-macro
def daglane_workspace():
    """Declares the repositories, none of which is downloaded."""
    native.local_repository(name = "rules_cc", path = "tools/bazel/rules_cc")
    _prebuilt(name = "deps")
    cuda_repository(name = "cuda")
    iceoryx_repository(name = "iceoryx")
    for name in PYTHONS:
        python_repository(name = name)
