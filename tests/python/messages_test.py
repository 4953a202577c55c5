"""What reaches the client's standard error: log records, progress bars and unused calls."""

import sys

import pytest

from daglane import ops
from daglane.dag import InputNode, MultiOutputNode
from tests.support.actors import Probe
from tests.support.programs import eventually, run

LOGGING = """
import logging, daglane
{setup}
@daglane.remote(name="a")
class Talker:
    def talk(self):
        {in_actor}
        logging.getLogger("chatty").debug("detail")
        logging.getLogger("other").debug("noise")
        logging.getLogger("other").info("news")
        logging.getLogger("other").warning("trouble")
Talker.remote().talk.remote().get()
"""
INFO = "logging.basicConfig(level='INFO')"


@pytest.mark.parametrize(
    ("setup", "in_actor", "lines"),
    [
        ("", "", ["trouble"]),
        ("logging.basicConfig(level='ERROR')", "", []),
        (
            f"{INFO}; logging.getLogger('chatty').setLevel('DEBUG')",
            "",
            ["DEBUG:chatty:detail", "INFO:other:news", "WARNING:other:trouble"],
        ),
        (INFO, "logging.basicConfig(format='%(message)s!')", ["news!", "trouble!"]),
    ],
)
def test_the_clients_logging_levels_reach_its_actors(setup, in_actor, lines):
    done = run(sys.executable, "-c", LOGGING.format(setup=setup, in_actor=in_actor))
    assert done.stderr.splitlines() == [f"(a) {line}" for line in lines]


def test_a_library_still_makes_a_logger_of_its_own_class(tmp_path):
    (tmp_path / "library.py").write_text(
        "import logging\n"
        "class Special(logging.Logger): is_special = True\n"
        "logging.setLoggerClass(Special)\n"
        "logging.getLogger('library').setLevel('INFO')\n"
        "assert logging.getLogger('library').is_special\n"
        "logging.setLoggerClass(logging.Logger)\n"
    )
    program = LOGGING.format(setup="import library", in_actor="import library")
    assert run(sys.executable, "-c", program, cwd=tmp_path).stderr == "(a) trouble\n"


def write(text):
    print(text, end="", file=sys.stderr)


def test_a_progress_bar_moves_before_its_line_ends(place, capsys):
    bar, other = (Probe.options(name=name, **place(0)).remote() for name in "ab")
    for actor, text, shown in [
        (bar, "\r10%", "\r(a) 10%"),
        (bar, "\r20%", "\r(a) 20%"),
        (other, "hello\n", "\n(b) hello\n"),
        (bar, "\r100%\n", "\r(a) 100%\n"),
    ]:
        actor.apply.remote(write, text)
        assert eventually(lambda: capsys.readouterr().err) == shown


def test_a_call_that_leads_to_no_output_is_logged_once(capsys):
    actor = Probe.options(name="a").remote()
    with InputNode() as x:
        y = actor.echo.bind(x)
        actor.keep.bind(ops.relu.bind(y))
        actor.tick.bind()
    y.compile()
    first, second = capsys.readouterr().err.splitlines()
    assert "the call of 'keep' on ActorHandle('a') leads to no output" in first
    assert "'tick'" in second
    y.compile()
    assert capsys.readouterr().err == ""


def test_the_calls_of_other_graphs_are_not(capsys):
    actor = Probe.remote()
    with InputNode() as x:
        first = MultiOutputNode(actor.pair.bind(actor.echo.bind(x))[:1])
    second = actor.keep.bind(InputNode())
    first.compile()
    second.compile()
    assert capsys.readouterr().err == ""
