"""./dev test: runs the suites, and counts their test cases."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from tools.dev.workspace import ASAN_OPTIONS, BAZEL, HAS_CUDA, ROOT, TOOLCHAIN, ask_bazel


def _count(report: Path) -> Counter[str]:
    """The verdicts in a JUnit file. One that is missing or damaged counts as a failure."""
    try:
        cases = list(ElementTree.parse(report).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        return Counter(failed=1)
    verdicts: Counter[str] = Counter()
    for case in cases:
        tags = {child.tag for child in case}
        verdicts[
            "failed"
            if tags & {"failure", "error"}
            else "skipped"
            if "skipped" in tags
            else "passed"
        ] += 1
    return verdicts


def _run(command: list[str], reports: list[Path]) -> Counter[str]:
    for report in reports:
        report.unlink(missing_ok=True)
    status = subprocess.run(command, cwd=ROOT, check=False).returncode
    verdicts = sum(map(_count, reports), Counter[str]())
    # A sanitizer can fail a program after all of its cases have passed.
    if status != 0 and not verdicts["failed"]:
        verdicts["failed"] = 1
    return verdicts


def _catch2(sanitizer: str = "") -> Counter[str]:
    """Every C++ test, or under a sanitizer, those that are tagged with its name."""
    query = f'attr(tags, "{sanitizer}", tests(//...))' if sanitizer else "tests(//...)"
    targets = ask_bazel("query", query).split()
    # bazel-bin must go on pointing at the ordinary build.
    flags = (
        [f"--config={sanitizer}", "--experimental_convenience_symlinks=ignore"] if sanitizer else []
    )
    logs = Path(ask_bazel("info", *flags, "bazel-testlogs").strip())
    reports = [
        logs / target.removeprefix("//").replace(":", "/") / "test.xml" for target in targets
    ]
    return _run(
        [BAZEL, "test", "--keep_going", "--nocache_test_results", *flags, *targets], reports
    )


def _pytest(python: list[str], *arguments: str) -> Counter[str]:
    ask_bazel(
        "build",
        "//tests/support:libprobe.so",
        "//tests/support:libshard.so",
        "//tests/support:old_kernel",
        "//tests/cluster:random_graphs",
        "//tests/gpu:for_pytest",
    )
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        return _run(
            [*python, "-m", "pytest", "--quiet", f"--junitxml={report}", *arguments], [report]
        )


def _compat() -> Counter[str]:
    """Programs written for each release, which are told where today's headers are."""
    os.environ["DAGLANE_INCLUDE"] = str(ROOT / "include")
    alone, with_torch = "--confcutdir=tests/compat", "tests/compat/torch_test.py"
    plain = _pytest([sys.executable], alone, "tests/compat", f"--ignore={with_torch}")
    return plain + _pytest(_pytorch_python(), alone, with_torch)


def _sanitized() -> Counter[str]:
    """Some of the pytest suite, on programs and an extension that have ASan and UBSan."""
    flags = ["--config=asan", "--experimental_convenience_symlinks=ignore"]
    ask_bazel("build", *flags, "//:programs", "//:lib/libdaglane.so", "//python:_core.so")
    product = Path(ask_bazel("info", *flags, "bazel-bin").strip())
    print_rpath = ["patchelf", "--print-rpath", str(product / "libexec/daglane-worker")]
    with tempfile.TemporaryDirectory() as folder:
        package = shutil.copytree(ROOT / "python/daglane", Path(folder, "daglane"), symlinks=True)
        (package / "_core.so").unlink()
        (package / "_core.so").symlink_to(product / "python/_core.so")
        settings = {
            "DAGLANE_TEST_PRODUCT": product,
            "PYTHONPATH": folder,
            "LD_PRELOAD": TOOLCHAIN / "lib/libasan.so",
            # A worker loads OpenBLAS with dlopen, which under ASan ignores the worker's run path.
            "LD_LIBRARY_PATH": subprocess.check_output(print_rpath, text=True).strip(),
            # Python frees little at its exit.
            "ASAN_OPTIONS": f"{ASAN_OPTIONS}:detect_leaks=0:log_path={folder}/report",
            "UBSAN_OPTIONS": f"print_stacktrace=1:log_path={folder}/report",
        }
        environment = [f"{name}={value}" for name, value in settings.items()]
        chosen = ["-m", "not unsanitized", "tests/daemon", "tests/operations", "tests/python"]
        verdicts = _pytest(["env", *environment, sys.executable], *chosen)
        # A fault in a process that was ending anyway fails no test.
        for report in Path(folder).glob("report.*"):
            print(report.read_text())
            verdicts["failed"] += 1
        return verdicts


def _pytorch_python() -> list[str]:
    return [f"{os.environ['DAGLANE_PYTORCH']}/bin/python"]


SUITES: dict[str, Callable[[], Counter[str]]] = {
    "asan": lambda: _catch2("asan"),
    "tsan": lambda: _catch2("tsan"),
    "cpp": _catch2,
    "pytest": lambda: _pytest([sys.executable]),
    "sanitized": _sanitized,
    "gpu": lambda: _pytest([sys.executable], "tests/gpu") if HAS_CUDA else Counter(skipped=1),
    "torch": lambda: _pytest(_pytorch_python(), "tests/torch"),
    "compat": _compat,
    "package": lambda: _pytest([sys.executable], "tests/package"),
}


def main() -> None:
    chosen = sys.argv[1:] or list(SUITES)
    if unknown := set(chosen) - set(SUITES):
        raise SystemExit(
            f"dev: there is no suite {unknown.pop()!r}; choose from {', '.join(SUITES)}"
        )
    total = sum((SUITES[name]() for name in chosen), Counter[str]())
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
    sys.exit(1 if total["failed"] or not total["passed"] else 0)


if __name__ == "__main__":
    main()
