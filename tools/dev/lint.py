"""./dev lint, and with --fix, ./dev format."""

import subprocess
import sys

from tools.dev import tidy
from tools.dev.workspace import CACHE, ROOT, source_files


def _commands(fix: bool) -> list[list[str]]:
    cpp = source_files("*.cc", "*.cu", "*.h", "*.proto")
    starlark = source_files("BUILD.bazel", "*.BUILD", "WORKSPACE", "*.bzl")
    python = source_files("*.py", "*.pyi")
    # There is no rules_cc to load the C++ rules from; see tools/bazel/workspace.bzl.
    buildifier = [
        "buildifier",
        "-warnings=-native-cc-binary,-native-cc-library,-native-cc-test,"
        "-native-cc-common,-native-cc-info,-native-cc-toolchain,-native-cc-toolchain-suite",
    ]
    contract = ["python", "-m", "tools.dev.contract", "proto"]
    if fix:
        return [
            ["clang-format", "-i", *cpp],
            [*contract, "--fix"],
            [*buildifier, "-lint=fix", *starlark],
            ["ruff", "check", "--no-cache", "--fix-only", *python],
            ["ruff", "format", "--no-cache", *python],
        ]
    typed = [file for file in python if not file.startswith("tests/")]
    return [
        ["clang-format", "--dry-run", "-Werror", *cpp],
        contract,
        [*buildifier, "-mode=check", "-lint=warn", *starlark],
        ["ruff", "check", "--no-cache", *python],
        ["ruff", "format", "--no-cache", "--check", *python],
        ["mypy", f"--cache-dir={CACHE}/mypy", *typed],
        ["shellcheck", "dev", "tools/dev/bazel", ".ci/run"],
    ]


def main() -> None:
    fix = sys.argv[1:] == ["--fix"]
    failed = [
        each[0]
        for each in _commands(fix)
        if subprocess.run(each, cwd=ROOT, check=False).returncode != 0
    ]
    if not fix and not tidy.check_all():
        failed.append("the build or clang-tidy")
    if failed:
        raise SystemExit(f"lint: failed: {', '.join(failed)}")
    print("lint: clean")


if __name__ == "__main__":
    main()
