#!/usr/bin/env python3
"""Tests Daglane on this machine's GPUs, and times it.

It runs from the folder that `./dev gpu-bundle` makes, and uses no network but loopback. It needs
Python 3.12 with PyTorch, which is $PYTHON or else the interpreter that runs it. With no NVIDIA
driver, it runs on stand-ins.
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_GIVEN_PYTHON = os.environ.get("PYTHON", sys.executable)
PYTHON = os.path.abspath(shutil.which(_GIVEN_PYTHON) or _GIVEN_PYTHON)
# No suite should take nearly this long, and one that hangs must leave time for the next.
SUITE_SECONDS = 240


def pytest(name):
    return [PYTHON, "-m", "pytest", "--verbose", "--durations=5", f"../tests/gpu/{name}_test.py"]


def catch2(name):
    return [f"tests/gpu/{name}_test", "--order=decl", "--durations=yes"]


# The most informative come first.
DEFAULT_SUITES = {
    "example": pytest("example"),
    "model": pytest("model"),
    "timing": ["tools/bench/gpu"],
    "torch_timing": [PYTHON, "../tools/bench/gpu_torch.py"],
    "faults": pytest("faults"),
    "endings": pytest("endings"),
    "collectives": catch2("collectives"),
    "tensors": pytest("tensors"),
    "ops": catch2("ops"),
}
SUITES = {
    **DEFAULT_SUITES,
    "edges": catch2("edges"),
    "groups": pytest("groups"),
    "graphs": catch2("graphs"),
    "nodes": pytest("nodes"),
    "sharding": pytest("sharding"),
    "cuda_ipc": catch2("cuda_ipc"),
    "nccl": catch2("nccl"),
}
# Stand-ins have no speed, and cannot run the real PyTorch, which then uses the processor.
ON_STAND_INS = {
    "model": [PYTHON, "../tests/gpu/model.py"],
    "timing": [
        *("env", "LD_LIBRARY_PATH=tests/gpu/standin"),
        *SUITES["timing"],
        "--untimed",
    ],
    "torch_timing": [*SUITES["torch_timing"], "--untimed", "--device=cpu"],
}


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"all, or some of: {', '.join(SUITES)}. By default, the first {len(DEFAULT_SUITES)}",
    )
    parser.add_argument(
        "--logs", type=Path, default="daglane-gpu-logs", metavar="FOLDER", help="(%(default)s)"
    )
    parser.add_argument(
        "--time-limit", type=float, default=470, metavar="SECONDS", help="in all (%(default)s)"
    )
    args = parser.parse_args()
    for name in set(args.suites) - {*SUITES, "all"}:
        parser.error(f"there is no suite {name!r}; choose from all, {', '.join(SUITES)}")
    args.suites = list(SUITES if "all" in args.suites else args.suites or DEFAULT_SUITES)
    args.logs = args.logs.resolve()
    return args


def prepend(variable, *folders):
    os.environ[variable] = os.pathsep.join(filter(None, [*map(str, folders), os.getenv(variable)]))


def unpack(folder):
    archive = Path(__file__).resolve().with_name("files.tar.gz")
    subprocess.run(["tar", "-xozf", archive, "-C", folder], check=True)
    os.chdir(folder / "bazel-bin")
    # C++ actors ask the daemon's `python` where PyTorch keeps NCCL and cuBLAS.
    Path("bin/python").write_text(f'#!/bin/sh\nexec {shlex.quote(PYTHON)} "$@"\n')
    Path("bin/python").chmod(0o755)
    prepend("PATH", folder / "bazel-bin/bin")
    prepend("PYTHONPATH", folder / "python", folder / "site-packages")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    for name in ("DAGLANE_ADDRESS", "DAGLANE_PYTHON", "DAGLANE_TEST_GPUS"):
        os.environ.pop(name, None)


def find_gpus(folder):
    """Their names, as a daemon gives them. There are none if the machine has no driver."""
    address, ready = f"unix:{folder}/socket", folder / "address"
    command = ["daglaned", "--listen", address, "--address-file", ready]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        while not ready.exists():
            if daemon.poll() is not None:
                sys.exit(f"The daemon does not start: {daemon.stderr.read()}")
            time.sleep(0.05)
        try:
            nodes = ["daglane", "nodes", "--address", address]
            gpus = json.loads(subprocess.check_output([*nodes, "--json"]))["nodes"][0]["gpus"]
            table = subprocess.check_output(nodes, text=True)
        finally:
            daemon.terminate()
    if not gpus and "driver is not installed" not in table:
        sys.exit(table)
    return gpus


def describe_machine(on_gpus):
    card = "torch.cuda.get_device_name()" if on_gpus else "'no card'"
    program = f"""
import sys, torch
assert sys.version_info >= (3, 12), sys.version
print({card}, "with PyTorch", torch.__version__, "and Python", sys.version.split()[0])
"""
    done = subprocess.run([PYTHON, "-c", program], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{done.stderr}{PYTHON} is not Python 3.12 with a PyTorch that works. Set PYTHON.")
    return done.stdout.strip()


def run_suite(command, log, seconds):
    """Its verdict. Whatever it has left running is killed."""
    with log.open("w") as out:
        suite = subprocess.Popen(command, stdout=out, stderr=out, start_new_session=True)
    try:
        return "passed" if suite.wait(seconds) == 0 else "FAILED"
    except subprocess.TimeoutExpired:
        return "OUT OF TIME"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(suite.pid, signal.SIGKILL)
        suite.wait()


def check(args, folder, say):
    start = time.monotonic()
    unpack(folder)
    if gpus := find_gpus(folder):
        os.environ["DAGLANE_TEST_GPUS"] = " ".join(gpus)
        commands, ground = SUITES, "real GPUs"
    else:
        say("There is no NVIDIA driver, so this runs on STAND-INS. It says nothing about hardware.")
        prepend("PYTHONPATH", folder / "standin-wheels")
        commands, ground = {**SUITES, **ON_STAND_INS}, "stand-ins"
    say(f"Machine: {describe_machine(bool(gpus))}")
    failed = []
    for name in args.suites:
        log, began = args.logs / f"{name}.log", time.monotonic()
        left = min(start + args.time_limit - began, SUITE_SECONDS)
        verdict = run_suite(commands[name], log, left) if left > 0 else "NOT RUN, OUT OF TIME"
        say(f"{name}: {verdict} ({time.monotonic() - began:.0f} s)")
        if verdict != "passed":
            failed.append(name)
        if left > 0 and (verdict != "passed" or name.endswith("timing")):
            for line in log.read_text(errors="replace").splitlines()[-40:]:
                say(f"    {line}")
    outcome = f"FAILED on {ground}: {' '.join(failed)}" if failed else f"Passed on {ground}"
    say(f"{outcome}. It took {time.monotonic() - start:.0f} s, and the logs are in {args.logs}.")
    return not failed


def main():
    args = parse_arguments()
    args.logs.mkdir(parents=True, exist_ok=True)
    # A socket's path must be short.
    scratch = tempfile.TemporaryDirectory(dir="/tmp")
    with scratch as folder, (args.logs / "summary.txt").open("w") as summary:

        def say(line):
            for out in (sys.stdout, summary):
                print(line, file=out, flush=True)

        sys.exit(0 if check(args, Path(folder), say) else 1)


if __name__ == "__main__":
    main()
