"""The daemon's log."""

import json
import os
import re
import secrets
import signal
import subprocess

import pytest

import daglane
from daglane.exceptions import ActorDiedError, DaglaneError
from tests.support import programs
from tests.support.actors import Probe
from tests.support.programs import PATIENCE, Daemon, eventually, one_call

pytestmark = pytest.mark.filterwarnings("ignore:.*is not detached")

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"


def logged(sockets, work, *flags):
    """The lines that a daemon logs from its start to its end."""
    with (sockets / "log").open("w") as log:
        daemon = Daemon(sockets, *flags, stderr=log)
    work(daemon)
    daglane.shutdown()
    assert daemon.stop() == 0
    return (sockets / "log").read_text().splitlines()


def restart_and_tear_down(daemon):
    daglane.init(daemon.address)
    actor = Probe.options(name="fragile", max_restarts=1).remote()
    graph = actor.apply.bind(daglane.dag.InputNode()).compile(name="g", lifetime="detached")
    for _ in range(2):
        with pytest.raises(ActorDiedError):
            graph.execute(os.abort).get(PATIENCE)
    graph.teardown()


def test_a_graphs_life_is_logged_as_json(sockets):
    records = list(map(json.loads, logged(sockets, restart_and_tear_down, "--log-format=json")))
    assert all(re.fullmatch(TIME, record["time"]) for record in records)
    story = [
        (record["level"], record["event"], record.get("graph") or record.get("actor"))
        for record in records
    ]
    assert story == [
        ("info", "announcement", None),
        ("info", "actor created", "fragile"),
        ("info", "graph submitted", "g"),
        ("info", "graph running", "g"),
        ("warning", "actor died", "fragile"),
        ("info", "actor restarting", "fragile"),
        ("warning", "graph restarting", "g"),
        ("info", "graph running", "g"),
        ("warning", "actor died", "fragile"),
        ("error", "graph failed", "g"),
        ("info", "graph torn down", "g"),
        ("info", "actor killed", "fragile"),
        ("info", "daemon stopping", None),
    ]
    assert "SIGABRT" in records[4]["cause"]


def test_a_level_leaves_out_the_lesser_lines(sockets):
    listening, *lines = logged(sockets, restart_and_tear_down, "--log-level=error")
    assert listening.startswith("daglaned: node ")
    [line] = lines
    assert re.fullmatch(rf'{TIME} error graph failed graph="g" cause=".*SIGABRT.*"', line)


def test_a_bad_level_is_refused():
    assert "--log-level" in programs.run("daglaned", "--log-level=loud", status=2).stderr


def test_text_from_an_actor_cannot_forge_a_line(sockets):
    @daglane.remote
    class Forger:
        def __init__(self):
            raise ValueError('"\n2026-01-01T00:00:00.000Z info forged\r\x1b[2K')

        def run(self):
            pass

    def fail(daemon):
        daglane.init(daemon.address)
        with pytest.raises(DaglaneError):
            Forger.remote().run.remote().get(PATIENCE)

    lines = logged(sockets, fail)[1:]
    assert all(re.fullmatch(rf'{TIME} [a-z ]+( \w+="([^"\\]|\\.)*")*', line) for line in lines)
    assert [line.split()[2:4] for line in lines if "forged" in line] == [["actor", "died"]]
    assert "\x1b" not in "".join(lines)


def test_a_private_daemon_is_quiet_unless_it_is_asked(tmp_path):
    command = "run", one_call(tmp_path, "Echo"), "--input", "x=1"
    assert programs.daglane(*command).stderr == ""
    asked = programs.daglane(*command, env=os.environ | {"DAGLANE_LOG_LEVEL": "info"})
    assert "graph submitted" in asked.stderr


def test_a_flood_of_refusals_gives_a_few_lines_and_shows_no_token(sockets):
    tokens = {name: secrets.token_hex(16) for name in ("right", "wrong")}
    for name, token in tokens.items():
        (sockets / name).write_text(token)

    def knock(daemon):
        for _ in range(40):
            with pytest.raises(DaglaneError, match="refused the token"):
                daglane.init(daemon.address, token_file=sockets / "wrong")

    lines = logged(sockets, knock, "--listen=127.0.0.1:0", f"--token-file={sockets}/right")
    refusal = 'warning token refused method="/daglane.v1.Daglane/OpenSession" cause="wrong"'
    assert sum(refusal in line for line in lines) == 10
    assert not any(token in line for token in tokens.values() for line in lines)


def test_a_lost_peer_is_logged(cluster):
    graph = Probe.options(node="n1").remote().echo.bind(daglane.dag.InputNode()).compile()
    assert graph.execute(1).get(PATIENCE) == 1
    cluster.signal(1, signal.SIGKILL)
    eventually(lambda: re.search(r'error peer lost graph=".*" node="n1"', cluster.log(0)))


def test_a_log_that_nobody_reads_holds_up_nothing(sockets):
    daemon = Daemon(sockets, stderr=subprocess.PIPE)
    daglane.init(daemon.address)
    node = Probe.remote().echo.bind(daglane.dag.InputNode())
    # These lines are several times what a pipe holds.
    for number in range(300):
        with node.compile(name="n" * 200) as graph:
            assert graph.execute(number).get(PATIENCE) == number
    daglane.shutdown()
    assert daemon.stop() == 0
    daemon.process.stderr.close()


def test_a_published_graphs_long_wait_is_logged(sockets, tmp_path):
    def wait(daemon):
        daemon("submit", one_call(tmp_path, "Gate", options={"long_wait_seconds": 0.01}))
        daglane.init(daemon.address)
        ref = daglane.get_graph("g").execute(str(tmp_path / "gate"))
        eventually(lambda: "long wait" in (sockets / "log").read_text())
        (tmp_path / "gate").touch()
        ref.get(PATIENCE)

    line = next(each for each in logged(sockets, wait) if "long wait" in each)
    assert "still waiting after 0.01 s for 'y' of execution 0, from task 'y'" in line
