"""Measures Daglane beside Ray Compiled Graph and bare loops. Run nothing else meanwhile."""

import argparse
import dataclasses
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from tools.bench import report
from tools.bench.baseline import PREFIX, Baseline
from tools.bench.rows import ROWS, Row

HERE = Path(__file__).resolve().parent
BUILT = HERE.parents[1] / "bazel-bin/tools/bench"

PYTHON_GRAPHS = [sys.executable, str(HERE / "python_graphs.py")]
PEER_ECHO = [sys.executable, str(HERE / "peer_echo.py")]
CLUSTER = [sys.executable, str(HERE / "local_cluster.py")]
ISOLATED, COLLECTIVES = [sys.executable, str(HERE / "isolated.py")], str(HERE / "collectives.py")
MPI = os.environ["DAGLANE_MPI"]
MPIRUN = [
    f"{MPI}/bin/mpirun",
    "--allow-run-as-root",
    "--oversubscribe",
    "--bind-to",
    "core",
    "-n",
    "2",
]
PARTITIONING = str(HERE / "partitioning.py")
WITH_PYTORCH = f"{os.environ['DAGLANE_PYTORCH']}/bin/python"
TRAINING = [*ISOLATED, WITH_PYTORCH, str(HERE / "torch_training.py")]
INFERENCE = [*ISOLATED, f"{os.environ['DAGLANE_TRITON']}/bin/python", str(HERE / "inference.py")]
SCRIPTS = {
    "torch": [*TRAINING, "daglane"],
    "torch_gloo": [*TRAINING, "gloo"],
    "parallelize": [WITH_PYTORCH, str(HERE / "torch_inference.py")],
    "daemon": [sys.executable, str(HERE / "daemon.py")],
    "refusals": [sys.executable, str(HERE / "refusals.py")],
    "serving": [sys.executable, str(HERE / "serving.py")],
    "gpt2": [WITH_PYTORCH, str(HERE / "text_generation.py")],
    "partitioner": [sys.executable, PARTITIONING, "daglane"],
    "fx_2.7": [f"{os.environ['DAGLANE_FX']}/bin/python", PARTITIONING, "fx"],
    "fx": [WITH_PYTORCH, PARTITIONING, "fx"],
    "group": [sys.executable, COLLECTIVES, "daglane"],
    "gloo": [*ISOLATED, WITH_PYTORCH, COLLECTIVES, "gloo"],
    "mpi": [*ISOLATED, *MPIRUN, f"{MPI}/bin/python", COLLECTIVES, "mpi"],
    "python": [*PYTHON_GRAPHS, "daglane"],
    "ray": [*ISOLATED, *PYTHON_GRAPHS, "ray"],
    "iceoryx2": [*ISOLATED, *PEER_ECHO, "iceoryx2"],
    "dora": [*ISOLATED, *PEER_ECHO, "dora"],
    "nodes": [*CLUSTER, "2", str(BUILT / "nodes")],
    "tls_nodes": [*CLUSTER, "--tls", "2", str(BUILT / "nodes")],
    "inference": [*INFERENCE, "daglane"],
    "triton": [*INFERENCE, "triton"],
    "idle_server": [*INFERENCE, "idle"],
    "16_nodes": [*CLUSTER, "16", str(BUILT / "nodes")],
    "python_nodes": [*CLUSTER, "2", *PYTHON_GRAPHS, "daglane"],
}


def run_once(program: str, workload: str) -> dict[str, float]:
    command = SCRIPTS.get(program, [str(BUILT / program)])
    done = subprocess.run(
        [*command, workload], capture_output=True, text=True, timeout=300, check=False
    )
    if done.returncode != 0:
        raise SystemExit(f"{program} {workload} failed:\n{done.stderr}")
    figures: dict[str, float] = json.loads(re.findall(r"figures: (.*)", done.stdout)[0])
    return figures


def measure(measurement: str) -> dict[str, float]:
    program, workload, *busy = measurement.split()
    if not busy:
        return run_once(program, workload)
    start = time.monotonic()
    neighbour = subprocess.Popen(["sh", "-c", "while :; do :; done"])
    try:
        figures = run_once(program, workload)
    finally:
        neighbour.kill()
        usage = os.wait4(neighbour.pid, 0)[2]
    return {
        **figures,
        "neighbour": 100 * (usage.ru_utime + usage.ru_stime) / (time.monotonic() - start),
    }


def take_rounds(rows: list[Row], count: int, baseline: Baseline | None) -> report.Rounds:
    names = list(dict.fromkeys(name for row in rows for name in (row.ours, row.peer) if name))
    # A machine's speed drifts, so the baseline takes each measurement straight after this commit.
    ordered = sorted(names, key=lambda name: names.index(name.removeprefix(PREFIX)))
    rounds: report.Rounds = {name: [] for name in ordered}
    for number in range(count):
        print(f"round {number + 1} of {count}", file=sys.stderr)
        for name, figures in rounds.items():
            if baseline and name.startswith(PREFIX):
                figures.append(baseline.measure(name.removeprefix(PREFIX)))
            else:
                figures.append(measure(name))
    return rounds


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=5, help="how often to take each measurement (5)"
    )
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="rows whose 'WORKLOAD / PEER' matches"
    )
    parser.add_argument(
        "--against", metavar="COMMIT", help="also build that commit, and compare each row with it"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("bench-results"),
        help="the folder for the JSON and the chart",
    )
    args = parser.parse_args()
    rows = [row for row in ROWS if re.search(args.only, f"{row.label} / {row.peer_label}")]
    if not (BUILT / "iceoryx").exists():
        print("Leaving out iceoryx: apt install iceoryx libiceoryx-posh-dev", file=sys.stderr)
        rows = [row for row in rows if not row.peer.startswith("iceoryx")]
    if not rows or args.rounds < 1:
        parser.error("that leaves nothing to measure")

    baseline = Baseline(args.against) if args.against else None
    if baseline:
        rows += baseline.comparisons(rows)

    rounds = take_rounds(rows, args.rounds, baseline)
    results = [report.summarise(row, rounds) for row in rows]
    print(f"Medians of {args.rounds} alternating rounds on {machine()}.\n\n{report.table(results)}")
    args.out.mkdir(parents=True, exist_ok=True)
    summary = [{**dataclasses.asdict(result), "met": result.met} for result in results]
    (args.out / "results.json").write_text(
        json.dumps({"machine": machine(), "results": summary, "rounds": rounds}, indent=1)
    )
    report.chart(results, args.out / "chart.png")


if __name__ == "__main__":
    main()
