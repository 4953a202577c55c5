"""Deadlines and cancelling."""

import json
import time

import pytest

import daglane
from daglane import collective, exceptions
from daglane.dag import InputNode, MultiOutputNode
from tests.support import programs
from tests.support.actors import Probe
from tests.support.programs import eventually, one_call

pytestmark = pytest.mark.filterwarnings("ignore:.*is not detached")


@pytest.fixture(params=["0", "1"])
def on_a_node(request, start_cluster):
    """Makes actors on the client's node, or on another."""
    daglane.init(start_cluster(2).socket(0))
    return Probe.options(node=f"n{request.param}").remote


@pytest.mark.parametrize("lifetime", [None, "detached"])
@pytest.mark.parametrize("how", ["deadline", "cancel"])
def test_stale_executions_are_shed(on_a_node, tmp_path, how, lifetime):
    first, second = on_a_node(), on_a_node()
    graph = second.keep.bind(first.gate.bind(InputNode())).compile(name="g", lifetime=lifetime)
    held = graph.execute(tmp_path / "gate")
    eventually((tmp_path / "gate.waiting").exists)
    stale = [graph.options(deadline=0.01 if how == "deadline" else None).execute(n) for n in (1, 2)]
    fresh = [graph.execute(3), graph.options(deadline=1000).execute(4)]
    for ref in stale if how == "cancel" else ():
        ref.cancel()
    # Past the deadline, and long enough for a word to reach another node.
    time.sleep(0.5)
    (tmp_path / "gate").touch()
    assert daglane.get([held, *fresh]) == [tmp_path / "gate", 3, 4]
    # A cancellation may reach the daemon of a published graph before its execution does.
    early = "|cancelled before it started" if (how, lifetime) == ("cancel", "detached") else ""
    for ref in stale:
        with pytest.raises(
            exceptions.CancelledError, match=r"task 'gate' .* was skipped" + early
        ) as raised:
            ref.get()
        assert isinstance(raised.value, exceptions.DeadlineError) == (how == "deadline")
    assert second.state.remote("kept").get() == [tmp_path / "gate", 3, 4]
    # These reuse the places of the limits, and cancelling what has finished does nothing.
    for number in range(20):
        held.cancel()
        assert graph.execute(number).get() == number


@daglane.remote
class Rank:
    calls = 0

    def wait(self, path):
        while path and not path.exists():
            path.with_suffix(".waiting").touch()
            time.sleep(0.001)
        return 1

    def step(self, _after):
        self.calls += 1
        return self.calls


def test_the_ranks_of_a_group_skip_a_task_alike(tmp_path):
    early, late, x = Rank.remote(), Rank.remote(), InputNode()
    waits = [early.wait.bind(None), late.wait.bind(x)]
    steps = collective.together([early.step.bind(waits[0]), late.step.bind(waits[1])])
    graph = MultiOutputNode([*waits, *steps]).compile()
    refs = graph.execute(tmp_path / "gate")
    # One rank has come to the task in time, and the other's task has started and so finishes.
    assert refs[0].get() == 1
    eventually((tmp_path / "gate.waiting").exists)
    refs[0].cancel()
    (tmp_path / "gate").touch()
    assert refs[1].get() == 1
    for ref in refs[2:]:
        with pytest.raises(exceptions.CancelledError):
            ref.get()
    assert daglane.get(graph.execute(None)) == [1, 1, 1, 1]


def test_from_the_command_line_and_over_grpc(daemon, tmp_path):
    path = one_call(tmp_path, "Echo")
    assert programs.daglane("run", path, "--input=x=1", "--deadline=100").stdout == "y = 1\n"
    done = programs.daglane("run", path, "--input=x=1", "--deadline=0", "--json", status=1)
    assert "had passed its deadline" in json.loads(done.stdout)["y"]["error"]
    daemon("submit", path)
    request = {"graph": "g", "inputs": {"x": {"int_value": 1}}}
    [response] = daemon.rpc("Execute", {**request, "deadline_seconds": 0})
    assert response["outputs"][0]["error"]["code"] == "CODE_DEADLINE_PASSED"
    assert "negative" in daemon.rpc("Execute", {**request, "deadline_seconds": -1}, status=67)


def test_cancelling_what_waits_for_room_in_a_published_graph(tmp_path):
    actor = Probe.remote()
    node = actor.keep.bind(actor.gate.bind(InputNode()))
    graph = node.compile(name="g", lifetime="detached", max_inflight=3)
    held = daglane.get_graph("g").execute(tmp_path / "gate")
    eventually((tmp_path / "gate.waiting").exists)
    # The last finds the graph full.
    refs = [graph.execute(number) for number in range(3)]
    refs[0].cancel()
    refs[2].cancel()
    time.sleep(0.5)
    (tmp_path / "gate").touch()
    assert daglane.get([held, refs[1], graph.execute(3)]) == [tmp_path / "gate", 1, 3]
    for ref in refs[::2]:
        with pytest.raises(exceptions.CancelledError):
            ref.get()
    assert actor.state.remote("kept").get() == [tmp_path / "gate", 1, 3]
