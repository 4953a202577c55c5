"""Runs the targets in tests/fuzz with libFuzzer, under ASan and UBSan."""

import argparse
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.dev.workspace import ASAN_OPTIONS, CACHE, ROOT, TOOLCHAIN, ask_bazel

_CLANG = Path(os.environ["DAGLANE_FUZZ"], "bin")
_WORK = CACHE / "fuzzing"
_TARGETS = sorted(each.name for each in (ROOT / "tests/fuzz").iterdir() if each.is_dir())
_SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_FLAGS = [
    *("-std=c++20", "-O1", "-gline-tables-only", "-w", "-fsanitize=fuzzer-no-link"),
    # These keep Abseil's names and layouts equal to those of the prebuilt libraries.
    *("-DNDEBUG", "-DNDEBUG_SANITIZER", "-fclang-abi-compat=17"),
    *("-I.", "-Iinclude", "-Ibazel-bin/proto", f"-isystem{TOOLCHAIN}/include"),
]


def _sources(target: str) -> list[str]:
    """Bazel's compiler is GCC, so it is only asked what the target is made of."""
    query = f'filter("^//.*[.]cc$", deps(//tests/fuzz:{target}))'
    labels = re.findall(r"//\S+", ask_bazel("cquery", "--noimplicit_deps", query))
    paths = [label.removeprefix("//").replace(":", "/") for label in labels]
    return [path if (ROOT / path).exists() else f"bazel-bin/{path}" for path in paths]


def _object(source: str) -> Path:
    return _WORK / "objects" / (source.replace("/", "-") + ".o")


def _compile(source: str) -> None:
    built = _object(source)
    listing = built.with_suffix(".d")
    if built.exists() and listing.exists():
        read = [ROOT / each for each in listing.read_text().replace("\\\n", " ").split()[1:]]
        if all(each.exists() and each.stat().st_mtime < built.stat().st_mtime for each in read):
            return
    command = [str(_CLANG / "clang++"), *_FLAGS, *_SANITIZERS, "-MMD", "-c", source]
    subprocess.run([*command, "-o", str(built)], cwd=ROOT, check=True)


def _fuzz(target: str, sources: list[str], seconds: int) -> bool:
    packages = ["protobuf", "yaml-0.1", "libssl", "libcrypto"]
    packages += ["absl_check", "absl_statusor", "absl_flat_hash_set"]
    libraries = subprocess.check_output(["pkg-config", "--libs", *packages], text=True).split()
    program, corpus = _WORK / target, _WORK / "corpus" / target
    link = [str(_CLANG / "clang++"), "-fsanitize=fuzzer", *_SANITIZERS, "-o", str(program)]
    objects = [str(_object(source)) for source in sources]
    subprocess.run([*link, *objects, *libraries, f"-Wl,-rpath,{TOOLCHAIN}/lib"], check=True)
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = ROOT / "tests/fuzz" / target
    options = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={seeds}/"]
    variables = {
        "ASAN_OPTIONS": ASAN_OPTIONS,
        "ASAN_SYMBOLIZER_PATH": str(_CLANG / "llvm-symbolizer"),
    }
    done = subprocess.run(
        [str(program), *options, str(corpus), str(seeds)],
        env={**os.environ, **variables},
        capture_output=True,
        check=False,
    )
    log = done.stderr.decode(errors="replace")
    outcome = re.findall("Done .*", log) or [re.sub("(?m)^(#\\d+\\t|INFO).*\n", "", log)[-6000:]]
    print(f"{target}: {outcome[0]}", flush=True)
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"some of {', '.join(_TARGETS)}")
    parser.add_argument("--seconds", type=int, default=300, help="for each target (300)")
    args = parser.parse_args()
    if unknown := set(args.targets) - set(_TARGETS):
        parser.error(f"there is no target {unknown.pop()!r}")
    sources = {target: _sources(target) for target in args.targets or _TARGETS}
    (_WORK / "objects").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(_compile, sorted({each for listed in sources.values() for each in listed})))
        passed = list(pool.map(lambda each: _fuzz(each, sources[each], args.seconds), sources))
    if not all(passed):
        raise SystemExit("fuzz: the inputs that failed are now in tests/fuzz, as tests.")


if __name__ == "__main__":
    main()
