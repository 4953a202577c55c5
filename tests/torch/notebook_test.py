"""Actors that are defined in a real notebook's cells."""

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support.programs import PATIENCE, eventually
from tests.support.programs import daglane as cli

ACTOR = """
import daglane, pathlib, time, tqdm

@daglane.remote(name="cell")
class Cell:
    def divide(self, x):
        return 1 / x  # the line at fault

    def work(self, gate):
        for step in tqdm.trange(2, mininterval=0):
            while step == 1 and not pathlib.Path(gate).exists():
                time.sleep(0.001)

    def stop(self):
        breakpoint()
        return "the line after the breakpoint"

cell = Cell.remote()
"""


@pytest.fixture
def notebook(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, client = start_new_kernel()
    assert client.execute_interactive(ACTOR)["content"]["status"] == "ok"
    yield client
    client.stop_channels()
    manager.shutdown_kernel()


def test_a_traceback_and_pdb_have_the_cells_source(notebook):
    reply = notebook.execute_interactive("cell.divide.remote(0).get()", timeout=PATIENCE)
    assert "return 1 / x  # the line at fault" in reply["content"]["evalue"]
    notebook.execute_interactive("ref = cell.stop.remote()")
    eventually(lambda: "breakpoint" in cli("describe", "cell").stdout)
    assert "the line after the breakpoint" in cli("debug", "cell", input="list\nc\n").stdout


def test_a_progress_bar_moves(notebook, tmp_path):
    gate = tmp_path / "gate"

    def open_gate_at_half(message):
        if "\r(cell)  50%" in message["content"].get("text", ""):
            gate.touch()

    code = f"cell.work.remote({str(gate)!r}).get()"
    reply = notebook.execute_interactive(code, output_hook=open_gate_at_half, timeout=PATIENCE)
    assert reply["content"]["status"] == "ok"
