"""A state folder of each format opens whole."""

import shutil
from pathlib import Path

from harness.programs import eventually

import daglane

SAMPLES = Path(__file__).parent / "state_folders"


def test_format_1(start_daemon, sockets, tmp_path):
    state = shutil.copytree(SAMPLES / "1", tmp_path / "state")
    daemon = start_daemon(f"--listen=unix:{sockets}/daemon.sock", f"--state-dir={state}")
    daglane.init(daemon.address)

    def execute():
        try:
            return daglane.get(daglane.get_graph("shifted").execute([1, 2]))
        except daglane.exceptions.DaglaneError:
            return None

    # Its second version doubles, adds a constant from a file, and asks the detached actor.
    shifted, greeting = eventually(execute)
    assert shifted.tolist() == [12, 24]
    assert greeting == "hello from a file"
    assert daglane.get_actor("greeter").greet.remote().get() == greeting
    assert not (state / "damaged").exists()
