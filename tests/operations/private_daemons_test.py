"""The commands that only look find the private daemons of this user's scripts."""

import contextlib
import json
import subprocess
import sys

import daglane
from tests.support.actors import Probe, graph_of
from tests.support.programs import ROOT, Daemon
from tests.support.programs import daglane as cli

SCRIPT = """
import sys, daglane
from tests.support.actors import Probe
actors = [Probe.options(name=name).remote() for name in sys.argv[1:]]
print(daglane.address(), flush=True)
input()
"""


@contextlib.contextmanager
def script(*actors):
    command = [sys.executable, "-c", SCRIPT, *actors]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.communicate("\n")


def test_with_no_daemon_the_error_says_what_to_do(sockets):
    (sockets / "daglane-killed").mkdir(0o700)
    for command in (["list"], ["top"], ["describe", "x"]):
        assert "Start `daglaned`, or give --address" in cli(*command, status=1).stderr
    assert "its socket does not exist" in cli("teardown", "x", status=1).stderr


def test_one_is_used_by_every_command_that_looks(tmp_path):
    graph = graph_of("echo")
    graph.execute(1).get()
    assert f"Private daemon {daglane.address()}" in cli("list").stdout
    assert json.loads(cli("list", "--json").stdout)["graphs"][0]["name"] == graph.name
    assert graph.name in cli("top", "--count=1", "--interval=1ms").stdout
    assert graph.name in cli("__complete", "describe", "").stdout
    cli("logs", graph.name)
    cli("trace", graph.name, tmp_path / "trace.json", "--seconds=1ms")
    for text in (graph.describe(), cli("describe", graph.name).stdout):
        assert "Executions: 1 finished" in text
    # One that changes something must be told which daemon.
    cli("teardown", graph.name, status=1)


def test_several_are_listed_and_a_name_picks_one():
    with script("mine", "both") as first, script("yours", "both") as second:
        for command in (["list"], ["top", "--count=1", "--interval=1ms"]):
            assert {first, second} <= set(cli(*command).stdout.split())
        assert "yours" in cli("describe", "yours").stdout
        for command in (["describe", "both"], ["list", "--json"]):
            assert f"--address {second}" in cli(*command, status=2).stderr


def test_the_default_daemon_comes_first(sockets):
    default = Daemon(sockets)
    daglane.init("default")
    actor = Probe.options(name="both").remote()
    with script("both", "private"):
        assert "private" in cli("list").stdout
        [listed] = json.loads(cli("list", "--json").stdout)["actors"]
        described = json.loads(cli("describe", "both", "--json").stdout)
        assert listed["pid"] == described["pid"] == actor.pid.remote().get()
    daglane.shutdown()
    default.stop()
