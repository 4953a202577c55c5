"""`replicas`."""

import itertools
import os
import signal

import numpy as np
import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode, MultiOutputNode
from tests.serving.stages import Stage, await_holding, get
from tests.support.programs import activity, await_stillness, eventually


def pids_of(actor):
    return get([replica.pid.remote() for replica in daglane.replicas(actor)])


def test_work_goes_to_the_least_busy(place, build, tmp_path):
    stage = Stage.options(replicas=3, **place(0)).remote()
    pids = pids_of(stage)
    graph = build(stage.pid.bind(stage.run.bind(InputNode())))
    held = graph.execute(tmp_path / "go")
    await_holding(tmp_path / "go")
    free = {get(graph.execute(number)) for number in range(10)}
    (tmp_path / "go").touch()
    assert len(free) == 2
    assert {*free, get(held)} == set(pids)

    held = stage.run.remote(tmp_path / "call")
    await_holding(tmp_path / "call")
    assert len({get(stage.pid.remote()) for _ in range(10)}) == 2
    (tmp_path / "call").touch()
    assert get(held) == "held"


def test_only_the_chosen_replica_is_woken():
    stage = Stage.options(replicas=3).remote()
    graph, pids = stage.pid.bind(Stage.remote().run.bind(InputNode())).compile(), pids_of(stage)
    await_stillness(pids)
    before = {pid: activity([pid]) for pid in pids}
    chosen = get(graph.execute(0))
    await_stillness(pids)
    assert [pid for pid in pids if activity([pid]) != before[pid]] == [chosen]


@pytest.mark.parametrize("order", ["graph", "none"])
def test_what_follows_replicas_keeps_the_order(place, build, order, tmp_path):
    first, second = (Stage.options(replicas=2 + n, **place(n)).remote() for n in range(2))
    last = Stage.remote()
    graph = build(last.run.bind(second.run.bind(first.run.bind(InputNode()))), order=order)
    refs = [graph.execute(tmp_path / "go")]
    await_holding(tmp_path / "go")
    refs.append(graph.execute(1))
    eventually(lambda: [1] in get([each.seen.remote() for each in daglane.replicas(first)[1:]]))
    if order == "none":
        assert get(refs[1]) == 1
    (tmp_path / "go").touch()
    assert get(refs) == ["held", 1]
    assert get(last.seen.remote()) == (["held", 1] if order == "graph" else [1, "held"])


@pytest.mark.parametrize("order", ["graph", "none"])
def test_a_death_fails_only_that_replicas_work(place, build, order, tmp_path):
    first, last = Stage.remote(), Stage.remote()
    stage = Stage.options(replicas=2, **place(0)).remote()
    with InputNode() as x:
        served = stage.run.bind(first.apply.bind(lambda x: x, x))
        graph = build(MultiOutputNode([served, last.run.bind(served)]), order=order)
    pids = pids_of(stage)
    doomed, spared = (graph.execute(tmp_path / name) for name in "ab")
    await_holding(tmp_path / "a")
    await_holding(tmp_path / "b")
    os.kill(pids[0], signal.SIGKILL)
    for ref in doomed:
        with pytest.raises(exceptions.ActorDiedError, match="SIGKILL"):
            get(ref)
    (tmp_path / "b").touch()
    assert get(spared) == ["held"] * 2
    large = np.ones(1 << 20)
    assert all(get(graph.execute(large)[1]).sum() == len(large) for _ in range(30))

    os.kill(pids[1], signal.SIGKILL)
    with pytest.raises(exceptions.ActorDiedError):
        get(graph.execute(0))


def test_a_death_ends_only_that_replicas_streams(place, build):
    stage = Stage.options(replicas=2, **place(0)).remote()
    with InputNode() as x:
        n, done = stage.count.bind(x, 200)
        graph = build(Stage.remote().run.bind(n).repeat(feed={x: n}, until=done))
    doomed, spared = graph.stream(0), graph.stream(0)
    for replica in daglane.replicas(stage):
        eventually(lambda replica=replica: get(replica.held.remote()) == (1, 64))
    os.kill(pids_of(stage)[0], signal.SIGKILL)
    with pytest.raises(exceptions.ActorDiedError):
        list(doomed)
    assert list(spared) == list(graph.stream(0)) == list(range(1, 201))


def test_calls_avoid_a_dead_replica_until_it_is_back(place):
    stage = Stage.options(replicas=2, max_restarts=1, **place(0)).remote()
    first, second = daglane.replicas(stage)
    graph = stage.pid.bind().compile()
    old = pids_of(stage)

    def pid_or_none(start):
        try:
            return get(start())
        except exceptions.ActorDiedError:
            return None

    daglane.kill(first, no_restart=False)
    new = eventually(lambda: {pid_or_none(stage.pid.remote)} - {None, *old}).pop()
    eventually(lambda: pid_or_none(graph.execute) == new)
    assert {get(graph.execute()) for _ in range(4)} == {new, old[1]}
    daglane.kill(second)
    assert {get(stage.pid.remote()) for _ in range(10)} == {new}
    assert {get(stage.pid.bind().execute()) for _ in range(2)} == {new}


def test_a_handle_stands_for_all_wherever_it_goes_and_a_replicas_for_one(daemon):
    daglane.init(daemon.address)
    stage = Stage.options(name="stage", replicas=2).remote()
    pids = pids_of(stage)
    assert pids_of(daglane.get_actor("stage")) == pids
    assert get(Stage.remote().apply.remote(pids_of, stage)) == pids
    alone = daglane.replicas(stage)[0]
    assert alone != stage
    graph = alone.pid.bind().compile()
    assert {get(graph.execute()) for _ in range(4)} == {pids[0]}
    assert [get(ref) for ref in itertools.chain(*(stage.items.remote(2) for _ in "ab"))] == [
        0,
        1,
    ] * 2
    daemon.rpc("KillActor", {"name": "stage"})
    assert not [actor for actor in daemon.listing()["actors"] if actor["name"].startswith("stage")]


def test_what_needs_every_execution_cannot_have_replicas():
    stage, other = Stage.options(replicas=2).remote(), Stage.remote()
    with InputNode() as x:
        parts = [stage.run.bind(x), other.run.bind(x)]
    for node, settings, message in [
        (MultiOutputNode(daglane.collective.all_reduce.bind(parts)), {}, "cannot be a rank"),
        (daglane.collective.accumulate.bind(parts, actor=stage), {}, "must see every execution"),
        (parts[0], {"order": "client"}, "cannot keep the order"),
    ]:
        with pytest.raises(exceptions.CompileError, match=message):
            node.compile(**settings)
    total = daglane.collective.accumulate.bind(parts).compile()
    assert get([total.execute(number) for number in range(5)]) == [0, 2, 6, 12, 20]
    with pytest.raises(exceptions.DaglaneError, match="replicas must be from 1"):
        Stage.options(replicas=0).remote()


def test_what_a_replica_gave_before_it_died_stays_valid():
    stage = Stage.options(replicas=2).remote()
    graph, first = stage.run.bind(InputNode()).compile(), daglane.replicas(stage)[0]
    refs = [graph.execute(number) for number in range(4)]
    eventually(lambda: len(get(first.seen.remote())) == 2)
    daglane.kill(first)
    await_stillness([os.getpid()], "daglane-client")
    assert get(refs) == [0, 1, 2, 3]
