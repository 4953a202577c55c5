"""@cuda: the CUDA Toolkit and NCCL's header that ./dev found, if it found them."""

_BUILD = """
package(default_visibility = ["//visibility:public"])

exports_files(["nvcc", "bin2c"])

cc_library(name = "headers", includes = ["include"], textual_hdrs = glob(["include/*.h*", "include/crt/*", "include/nv/**"]))

# The stub stands for the driver's library, which only a machine with a GPU has. The Toolkit's
# folder is where NCCL and cuBLAS are looked for last.
cc_library(
    name = "driver",
    linkopts = ["-L{lib}/stubs", "-lcuda", "-Wl,--enable-new-dtags,-rpath,{lib}"],
    deps = [":headers"],
)
"""

def _first(ctx, paths):
    found = [path for path in paths if ctx.path(path).exists]
    return found[0] if found else None

def _cuda_impl(ctx):
    home = ctx.getenv("DAGLANE_CUDA")
    ctx.file("found.bzl", "CUDA_FOUND = %s\n" % bool(home))
    if not home:
        ctx.file("BUILD.bazel")
        return
    for entry in ctx.path(home + "/include").readdir():
        ctx.symlink(entry, "include/" + entry.basename)

    # NVIDIA's packages put NCCL with the system's headers.
    if not ctx.path(home + "/include/nccl.h").exists:
        ctx.symlink("/usr/include/nccl.h", "include/nccl.h")
    lib = _first(ctx, [home + "/lib64", home + "/lib"])
    compiler = ctx.getenv("DAGLANE_TOOLCHAIN") + "/bin/g++"
    ctx.file("nvcc", '#!/bin/sh\nexec "%s/bin/nvcc" -ccbin "%s" "$@"\n' % (home, compiler))
    ctx.symlink(home + "/bin/bin2c", "bin2c")
    ctx.file("BUILD.bazel", _BUILD.format(lib = lib))

cuda_repository = repository_rule(implementation = _cuda_impl, local = True)
