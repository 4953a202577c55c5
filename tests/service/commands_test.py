"""What an operator watches a service with: `logs` and `top`."""

import datetime
import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import termios

import daglane
from tests.support.programs import PATIENCE, eventually, json_lines, one_call


def test_logs_follow_until_the_graph_has_ended(daemon, tmp_path):
    began = datetime.datetime.now(datetime.UTC) - datetime.timedelta(milliseconds=1)
    daemon("submit", one_call(tmp_path, "Print"))
    daemon("exec", "g", "--input", 'x="first"')
    command = ["daglane", "logs", "g", "--follow", "--times", "--address", daemon.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        lines = [follower.stdout.readline() for _ in range(2)]
        daemon("exec", "g", "--input", 'x="second"')
        lines += [follower.stdout.readline() for _ in range(2)]
        daemon("teardown", "g")
        assert follower.communicate(timeout=PATIENCE)[0] == ""
    assert follower.returncode == 0
    stamps, texts = zip(*(line.split(" ", 1) for line in lines if "error" not in line), strict=True)
    assert texts == ("(g/probe) first\n", "(g/probe) second\n")
    first, second = map(datetime.datetime.fromisoformat, stamps)
    assert began <= first <= second <= datetime.datetime.now(datetime.UTC)
    as_json = json_lines(daemon("logs", "g", "--times", "--json"))
    assert {"time": stamps[1], "actor": "g/probe", "text": "second"} in as_json


def test_following_ends_with_a_graph_that_fails(daemon, tmp_path):
    daemon("submit", one_call(tmp_path, "Crash"))
    daglane.init(daemon.address)
    daglane.get_actor("g/probe").Print.remote("last words").get()
    daemon("exec", "g", "--input", "x=null", status=1)
    assert "last words" in daemon("logs", "g", "--follow").stdout


def test_top_puts_the_busiest_first_says_what_it_cuts_and_quits(daemon, tmp_path):
    daglane.init(daemon.address)
    for name in ("idle1", "idle2", "idle3", "idle4", "working"):
        daemon("submit", one_call(tmp_path, "Echo", name=name))
    graph = daglane.get_graph("working")
    terminal, its_end = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 10, 120, 0, 0))
    settings = termios.tcgetattr(its_end)
    command = ["setsid", "--ctty", "daglane", "top", "--interval=50ms", "--address", daemon.address]
    top = subprocess.Popen(command, stdin=its_end, stdout=its_end)
    shown = bytearray()

    def shows_only_the_first_rows():
        graph.execute(1).get()
        if select.select([terminal], [], [], 0)[0]:
            shown.extend(os.read(terminal, 1 << 16))
        screens = shown.split(b"\033[H")
        return any(b"working" in each and b"more rows do not fit" in each for each in screens)

    eventually(shows_only_the_first_rows)
    assert b"idle4" not in shown
    os.write(terminal, b"q")
    assert top.wait(PATIENCE) == 0
    assert termios.tcgetattr(its_end) == settings
    os.close(terminal)
    os.close(its_end)


def test_inputs_may_be_files_and_numbers_that_are_not_finite(daemon, tmp_path):
    daglane.init(daemon.address)
    daemon("submit", one_call(tmp_path, "Keep"))
    (tmp_path / "image").write_bytes(bytes(range(256)))
    daemon("exec", "g", "--input", f"x=@{tmp_path}/image", "--deadline=10m")
    assert daglane.get_actor("g/probe").Kept.remote().get()[-1] == bytes(range(256))
    assert "none': cannot open it" in daemon("exec", "g", "--input", "x=@none", status=2).stderr

    numbers = [float("nan"), float("inf"), float("-inf"), "NaN"]
    daemon("exec", "g", "--inputs", "-", input=json.dumps({"x": numbers}))
    assert repr(daglane.get_actor("g/probe").Kept.remote().get()[-1]) == repr(numbers)
