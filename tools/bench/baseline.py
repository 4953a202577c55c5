"""Another commit, such as a release, which takes measurements with its own build and benchmark."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tools.bench.rows import Row
from tools.dev.workspace import CACHE, ROOT

# What comes before a measurement's name when the other commit takes it.
PREFIX = "baseline "
_SLOWEST = 1.1


class Baseline:
    def __init__(self, revision: str) -> None:
        resolve = ["git", "rev-parse", "--short", "--verify", f"{revision}^{{commit}}"]
        found = subprocess.run(resolve, cwd=ROOT, capture_output=True, text=True, check=False)
        if found.returncode != 0:
            raise SystemExit(f"--against: this repository has no commit {revision!r}")
        self.commit = found.stdout.strip()
        self._tree = CACHE / f"baseline-{self.commit}"
        self._build()

    def _build(self) -> None:
        print(f"building {self.commit} in {self._tree}", file=sys.stderr)
        self._tree.mkdir(exist_ok=True)
        files = subprocess.check_output(["git", "archive", self.commit], cwd=ROOT)
        subprocess.run(["tar", "--extract"], input=files, cwd=self._tree, check=True)
        # No row uses a GPU, so the build is kept from finding the CUDA Toolkit.
        variables = {**os.environ, "CUDA_HOME": os.devnull}
        for verb in (["build", "//tools/bench/..."], ["bazel", "shutdown"]):
            subprocess.run([self._tree / "dev", *verb], env=variables, check=True)

    def _evaluate(self, module: str, expression: str) -> Any:
        """The value of an expression in one of that commit's modules, by way of JSON."""
        code = f"import json; from {module} import *; print(json.dumps({expression}))"
        variables = {
            **os.environ,
            "PATH": f"{self._tree}/bazel-bin/bin:{os.environ['PATH']}",
            "PYTHONPATH": f"{self._tree}:{self._tree}/python",
        }
        command = [sys.executable, "-c", code]
        return json.loads(subprocess.check_output(command, cwd=self._tree, env=variables))

    def measure(self, name: str) -> dict[str, float]:
        return dict(self._evaluate("tools.bench.__main__", f"measure({name!r})"))

    def comparisons(self, rows: Iterable[Row]) -> list[Row]:
        """A row for each time or size that both commits measure."""
        known = self._evaluate("tools.bench.rows", "[row.ours for row in ROWS]")
        found: dict[tuple[str, str], Row] = {}
        for row in rows:
            if row.ours in known and not row.unit.startswith("%"):
                beside = replace(
                    row, peer=PREFIX + row.ours, peer_label=self.commit, limit=_SLOWEST
                )
                found.setdefault((row.ours, row.figure), beside)
        return list(found.values())
