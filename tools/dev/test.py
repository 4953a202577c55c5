"""./dev test: runs the suites, and counts their test cases."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from tools.dev.workspace import ASAN_OPTIONS, BAZEL, HAS_CUDA, ROOT, TOOLCHAIN, ask_bazel


class Case(NamedTuple):
    verdict: Literal["passed", "failed", "skipped"]
    name: str
    reason: str = ""


def _read(report: Path) -> Iterator[Case]:
    """The cases in a JUnit file. A file that is missing or damaged counts as a failure."""
    try:
        tree = ElementTree.parse(report)
    except (OSError, ElementTree.ParseError) as error:
        yield Case("failed", str(report), str(error))
        return
    for case in tree.iter("testcase"):
        name = f"{case.get('classname')}: {case.get('name')}"
        if faults := [each for each in case if each.tag in ("failure", "error")]:
            yield Case("failed", name, faults[0].get("message", ""))
        else:
            yield Case("passed" if case.find("skipped") is None else "skipped", name)


def _run(suite: str, command: list[str], reports: list[Path]) -> list[Case]:
    """Puts the suite's name before each line of output, since other suites print meanwhile."""
    for report in reports:
        report.unlink(missing_ok=True)
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        for line in process.stdout or ():
            print(f"{suite:>9} | {line}", end="", flush=True)
    cases = [case for report in reports for case in _read(report)]
    # A sanitizer can fail a program after all of its cases have passed.
    if process.returncode != 0 and all(case.verdict != "failed" for case in cases):
        cases.append(Case("failed", "the runner", f"it exited with {process.returncode}"))
    return cases


def _with_sanitizer(name: str) -> list[str]:
    # bazel-bin must go on pointing at the ordinary build.
    return [f"--config={name}", "--experimental_convenience_symlinks=ignore"]


def _catch2(suite: str) -> list[Case]:
    """Every C++ test, or under a sanitizer, those that are tagged with its name."""
    query = "tests(//...)" if suite == "cpp" else f'attr(tags, "{suite}", tests(//...))'
    flags = [] if suite == "cpp" else _with_sanitizer(suite)
    targets = ask_bazel("query", query).split()
    logs = Path(ask_bazel("info", *flags, "bazel-testlogs").strip())
    reports = [
        logs / target.removeprefix("//").replace(":", "/") / "test.xml" for target in targets
    ]
    command = [BAZEL, "test", "--keep_going", "--nocache_test_results", *flags, *targets]
    return _run(suite, command, reports)


def _pytest(suite: str, python: list[str], *arguments: str) -> list[Case]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        command = [*python, "-m", "pytest", "--quiet", f"--junitxml={report}", *arguments]
        return _run(suite, command, [report])


def _pytorch_python() -> list[str]:
    return [f"{os.environ['DAGLANE_PYTORCH']}/bin/python"]


def _compat(suite: str) -> list[Case]:
    """Programs written for each release, which are told where today's headers are."""
    told = ["env", f"DAGLANE_INCLUDE={ROOT}/include"]
    alone, with_torch = "--confcutdir=tests/compat", "tests/compat/torch_test.py"
    plain = _pytest(suite, [*told, sys.executable], alone, "tests/compat", f"--ignore={with_torch}")
    return plain + _pytest(suite, [*told, *_pytorch_python()], alone, with_torch)


def _inference(suite: str) -> list[Case]:
    path = f"PYTHONPATH={os.environ['PYTHONPATH']}:{os.environ['DAGLANE_TRITONCLIENT']}"
    return _pytest(suite, ["env", path, sys.executable], "tests/inference")


def _gpu(suite: str) -> list[Case]:
    if not HAS_CUDA:
        return [Case("skipped", "tests/gpu")]
    return _pytest(suite, [sys.executable], "tests/gpu")


def _sanitized(suite: str) -> list[Case]:
    """Some of the pytest suite, on programs and an extension that have ASan and UBSan."""
    product = Path(ask_bazel("info", *_with_sanitizer("asan"), "bazel-bin").strip())
    print_rpath = ["patchelf", "--print-rpath", str(product / "libexec/daglane-worker")]
    with tempfile.TemporaryDirectory() as folder:
        unwanted = shutil.ignore_patterns("__pycache__", "_core.so")
        package = shutil.copytree(ROOT / "python/daglane", Path(folder, "daglane"), ignore=unwanted)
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
        # The other ways in which a call can travel would triple the time.
        chosen += ["tests/service", "tests/serving", "-k", "not (serving and (nodes or gRPC))"]
        cases = _pytest(suite, ["env", *environment, sys.executable], *chosen)
        # A fault in a process that was ending anyway fails no test.
        for report in Path(folder).glob("report.*"):
            print(report.read_text())
            cases.append(Case("failed", report.name, report.read_text()))
        return cases


_CATCH2_SUITES = ["asan", "tsan", "cpp"]
# They start in this order, which has the longest first.
_PYTEST_SUITES: dict[str, Callable[[str], list[Case]]] = {
    "package": lambda suite: _pytest(suite, [sys.executable], "tests/package"),
    "pytest": lambda suite: _pytest(suite, [sys.executable]),
    "sanitized": _sanitized,
    "torch": lambda suite: _pytest(suite, _pytorch_python(), "tests/torch"),
    "compat": _compat,
    "gpu": _gpu,
    "inference": _inference,
}
_SUITES = {**dict.fromkeys(_CATCH2_SUITES, _catch2), **_PYTEST_SUITES}


def _build_for_pytest(suites: list[str]) -> None:
    if "sanitized" in suites:
        product = ["//:programs", "//:lib/libdaglane.so", "//python:_core.so"]
        ask_bazel("build", *_with_sanitizer("asan"), *product)
    support = (f"//tests/support:{each}" for each in ("libprobe.so", "libshard.so", "old_kernel"))
    ask_bazel("build", *support, "//tests/cluster:random_graphs", "//tests/gpu:for_pytest")


def _run_suite(suite: str) -> list[Case]:
    began = time.monotonic()
    cases = _SUITES[suite](suite)
    print(f"{suite:>9} | finished in {time.monotonic() - began:.0f} s", flush=True)
    return [case._replace(name=f"{suite}: {case.name}") for case in cases]


def _run_suites(chosen: list[str]) -> Iterator[list[Case]]:
    # Bazel keeps every processor busy by itself.
    yield from map(_run_suite, (each for each in _CATCH2_SUITES if each in chosen))
    if suites := [each for each in _PYTEST_SUITES if each in chosen]:
        _build_for_pytest(suites)
        # Each of these runs one test at a time, and spends some of that time waiting.
        with ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1) as pool:
            yield from pool.map(_run_suite, suites)


def main() -> None:
    chosen = sys.argv[1:] or list(_SUITES)
    if unknown := set(chosen) - set(_SUITES):
        raise SystemExit(
            f"dev: there is no suite {unknown.pop()!r}; choose from {', '.join(_SUITES)}"
        )
    cases = [case for suite in _run_suites(chosen) for case in suite]
    # The whole story of each failure is far above by now.
    for case in cases:
        if case.verdict == "failed":
            print(f"FAILED {case.name}\n{case.reason[:1000]}")
    total = Counter(case.verdict for case in cases)
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
    sys.exit(1 if total["failed"] or not total["passed"] else 0)


if __name__ == "__main__":
    main()
