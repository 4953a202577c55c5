"""The actor that upload.py sends to the daemon, with the weights beside it."""

import json
from pathlib import Path


class Scale:
    def __init__(self) -> None:
        self.factor: float = json.loads(Path("weights.json").read_text())["factor"]

    def apply(self, x: float) -> float:
        return self.factor * x
