"""breakpoint() in an actor, and `daglane debug`."""

import json
import os
import pwd
import re
import socket
import subprocess

import pytest

import daglane
from daglane.dag import InputNode
from tests.support.programs import PATIENCE, eventually, run
from tests.support.programs import daglane as cli


@daglane.remote(name="a b")
class Suspect:
    def add(self, x):
        y = x + 1
        breakpoint()
        y += 10
        breakpoint(header="second stop") if x == 2 else None
        return y

    async def later(self, x):
        breakpoint()
        return x


def await_breakpoint(*flags):
    def waiting():
        return json.loads(cli("describe", "a b", "--json", *flags).stdout)["waiting"]

    return eventually(waiting)


def debug(commands, *flags, name="a b"):
    await_breakpoint(*flags)
    return cli("debug", name, *flags, input=commands).stdout


def test_the_command_that_the_actor_prints_gives_a_working_pdb(capfd):
    actor = Suspect.remote()
    ref = actor.add.remote(1)
    assert re.search(r"breakpoint_test.py:\d+", await_breakpoint())
    command = eventually(lambda: re.search("(daglane debug .*)", capfd.readouterr().err))[1]
    printed = run("sh", "-c", command, input="p x * 1234\nlist\n!y = 100\ncontinue\n").stdout
    assert "1234" in printed
    assert "y = x + 1" in printed
    assert ref.get() == 110
    assert "not waiting at a breakpoint" in cli("debug", "a b", status=1).stderr


@pytest.mark.parametrize("commands", ["", "quit\n", "next\n", "break self.add\nstep\nreturn\n"])
def test_however_the_user_leaves_the_actor_goes_on(commands):
    graph = Suspect.remote().add.bind(InputNode()).compile()
    for x in (0, 1):
        ref = graph.execute(x)
        debug(commands, name=graph.name)
        assert ref.get() == x + 11


def test_a_debugger_that_is_killed_lets_the_actor_go_on():
    ref = Suspect.remote().add.remote(1)
    await_breakpoint()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["daglane", "debug", "a b"], **pipes) as debugger:
        debugger.stdout.read(1)
        debugger.kill()
    assert ref.get(PATIENCE) == 12


def test_a_second_breakpoint_waits_again():
    ref = Suspect.remote().add.remote(2)
    debug("continue\n")
    assert "second stop" in debug("continue\n")
    assert ref.get() == 13


def test_an_async_method_on_another_node_of_this_machine(cluster):
    ref = Suspect.options(node="n1").remote().later.remote(41)
    assert "42" in debug("p x + 1\nc\n", "--address", cluster.socket(0))
    assert ref.get() == 41


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_gets_no_debugger(daemon):
    daglane.init(daemon.address)
    ref = Suspect.remote().add.remote(1)
    await_breakpoint("--address", daemon.address)
    name = daemon.rpc("Describe", {"name": "a b"})[0]["actor"]["debugger_socket"]
    if (child := os.fork()) == 0:
        try:
            os.setuid(pwd.getpwnam("nobody").pw_uid)
            connection = socket.socket(socket.AF_UNIX)
            connection.connect("\0" + name[1:])
            os._exit(0 if connection.recv(1) == b"" else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert "(Pdb)" in debug("c\n", "--address", daemon.address)
    assert ref.get() == 12


def test_pythonbreakpoint_is_obeyed():
    actor = Suspect.options(runtime_env={"env_vars": {"PYTHONBREAKPOINT": "0"}}).remote()
    assert actor.add.remote(1).get() == 12
