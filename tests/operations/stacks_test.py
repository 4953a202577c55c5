"""Where an actor was when it crashed, and where it is when it is stuck."""

import ctypes
import json
import os
import re
import signal
import threading

import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode
from tests.support.actors import Probe
from tests.support.programs import PROBE, ROOT, eventually
from tests.support.programs import daglane as cli


def line_of(text):
    lines = (ROOT / "tests/support/probe.cc").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def death_of(ref):
    with pytest.raises(exceptions.ActorDiedError) as death:
        ref.get()
    return str(death.value)


def read_null():
    return ctypes.string_at(0)


@pytest.mark.unsanitized
@pytest.mark.parametrize("options", [{}, {"max_concurrency": 2}])
def test_a_python_actors_crash_has_both_stacks(place, options):
    actor = Probe.options(name="a", **place(0), **options).remote()
    text = death_of(actor.apply.bind(InputNode()).compile().execute(read_null))
    assert "signal 11 (SIGSEGV)" in text
    assert re.search(r'stacks_test.py", line \d+ in read_null\n.* in apply\n', text)
    assert re.search(r"Native stack.*\n(  .*\n)*  .* (in _ctypes|at .*_ctypes)", text)
    assert "read_null" in cli("logs", "a", "--address", daglane.address()).stdout


@pytest.mark.unsanitized
def test_a_cpp_actors_crash_starts_at_the_faulting_line():
    actor = daglane.cpp(PROBE).remote()
    frames = death_of(actor.Dereference.remote(8)).partition("first):\n")[2].splitlines()
    assert re.fullmatch(rf".*Dereference at .*probe.cc:{line_of('int Dereference')}", frames[0])


@pytest.mark.unsanitized
def test_a_crash_inside_malloc_is_reported():
    text = death_of(daglane.cpp(PROBE).remote().FreeTwice.remote())
    assert "SIGABRT" in text
    assert re.search(r"FreeTwice at .*probe.cc:\d+", text)


@pytest.mark.unsanitized
def test_a_stack_overflow_is_reported():
    text = death_of(daglane.cpp(PROBE).remote().Recurse.remote(1 << 40))
    assert "SIGSEGV" in text
    assert text.count("Probe::Recurse") > 20


def crash_in_a_child():
    if (child := os.fork()) == 0:
        os.abort()
    return os.waitpid(child, 0)[1]


def test_a_childs_crash_is_not_taken_for_the_actors():
    actor = Probe.remote()
    assert os.WTERMSIG(actor.apply.remote(crash_in_a_child).get()) == signal.SIGABRT
    assert "stack" not in death_of(actor.apply.remote(os._exit, 3)).lower()


def test_a_cpp_exception_starts_at_the_actors_own_frame():
    # Daglane's own header throws this.
    with pytest.raises(exceptions.TaskError) as error:
        daglane.cpp(PROBE).remote().Scale.remote(1).get()
    [frame] = str(error.value).partition("\n\n")[2].splitlines()
    assert re.fullmatch(rf""".*Scale at .*probe.cc:{line_of('keywords["gain"]')}""", frame)


def hold_the_gil(gate):
    with open(gate, "rb", buffering=0) as pipe:
        gate.with_suffix(".waiting").touch()
        return ctypes.PyDLL(None).read(pipe.fileno(), ctypes.create_string_buffer(1), 1)


def test_an_actor_that_holds_the_gil_shows_its_stack_and_goes_on(place, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    actor = Probe.options(name="a", **place(0)).remote()
    ref = actor.apply.remote(hold_the_gil, gate)
    with gate.open("wb", buffering=0) as pipe:
        eventually(gate.with_suffix(".waiting").exists)
        text = cli("stack", "a", "--address", daglane.address()).stdout
        pipe.write(b"x")
    assert re.search(r"Actor 'a'.*\n\nThread \d+ \(main\)\n(.*\n)+.* in hold_the_gil\n", text)
    assert "Native stack" in text
    assert ref.get() == 1


def test_a_graph_shows_each_actors_stacks(tmp_path):
    gate = tmp_path / "gate"
    cpp, python = daglane.cpp(PROBE).remote(), Probe.remote()
    graph = python.echo.bind(cpp.Gate.bind(InputNode())).compile()
    ref = graph.execute(str(gate))
    eventually(gate.with_suffix(".waiting").exists)
    stacks = json.loads(cli("stack", graph.name, "--json").stdout)["stacks"]
    assert len(stacks) == 2
    assert sum(bool(re.search(r"AwaitFile at .*probe.cc", each["text"])) for each in stacks) == 1
    gate.touch()
    assert ref.get() == str(gate)


def start_deaf_thread():
    def block():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ready.set()
        threading.Event().wait()

    ready = threading.Event()
    threading.Thread(target=block, daemon=True).start()
    ready.wait()


def test_what_cannot_answer_is_named():
    actor = Probe.options(name="a").remote()
    actor.apply.remote(start_deaf_thread).get()
    assert cli("stack", "a").stdout.count("It did not answer") == 1
    assert "there is no graph or actor called 'b'" in cli("stack", "b", status=1).stderr
    os.kill(actor.pid.remote().get(), signal.SIGKILL)
    eventually(lambda: "SIGKILL" in cli("stack", "a", status=None).stderr)
