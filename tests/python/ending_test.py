"""Cancelling ordinary calls, an actor that ends itself, and finding an actor or making it."""

import atexit
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode
from tests.support.actors import Probe
from tests.support.programs import eventually


def hold(actor, gate):
    ref = actor.gate.remote(gate)
    eventually(gate.with_suffix(".waiting").exists)
    return ref


def test_a_cancelled_call_is_skipped_unless_it_has_started(place, tmp_path):
    actor = Probe.options(**place(0)).remote()
    finished = actor.tick.remote()
    running = hold(actor, tmp_path / "gate")
    refs = [actor.tick.remote() for _ in range(4)]
    for ref in (refs[2], finished, running, refs[0], refs[0]):
        daglane.cancel(ref)
    (tmp_path / "gate").touch()
    assert daglane.get([finished, running, refs[1], refs[3]]) == [1, tmp_path / "gate", 2, 3]
    for ref in refs[::2]:
        with pytest.raises(exceptions.CancelledError, match=r"'tick'.*cancelled before it started"):
            ref.get()
    assert actor.tick.remote().get() == 4


def test_a_cancelled_call_is_left_out_of_its_batch():
    class Batcher:
        @daglane.method(batch=3, max_wait=3600)
        def size(self, items):
            return [len(items)] * len(items)

    actor = daglane.remote(Batcher).remote()
    refs = [actor.size.remote(0), actor.size.remote(1)]
    daglane.cancel(refs[0])
    assert daglane.get([refs[1], actor.size.remote(2)]) == [2, 2]
    with pytest.raises(exceptions.CancelledError):
        refs[0].get()


def test_an_execution_is_cancelled_in_the_same_way(tmp_path):
    graph = Probe.remote().gate.bind(InputNode()).compile()
    refs = [graph.execute(tmp_path / "gate"), graph.execute(1)]
    daglane.cancel(refs[1])
    (tmp_path / "gate").touch()
    with pytest.raises(exceptions.CancelledError):
        refs[1].get()


def leave(folder):
    atexit.register((folder / "atexit").touch)
    try:
        daglane.exit_actor()
    finally:
        (folder / "finally").touch()


def is_gone(name):
    try:
        daglane.get_actor(name)
    except ValueError:
        return True
    return False


@pytest.mark.parametrize("in_graph", [False, True])
def test_an_actor_that_exits_cleans_up_and_is_not_restarted(place, tmp_path, in_graph):
    actor = Probe.options(name="a", max_restarts=-1, **place(0)).remote()
    before = actor.tick.remote()
    if in_graph:
        refs = [actor.apply.bind(leave, InputNode()).compile().execute(tmp_path)]
    else:
        refs = [actor.apply.remote(leave, tmp_path), actor.apply.remote((tmp_path / "late").touch)]
    assert before.get() == 1
    for ref in refs:
        with pytest.raises(exceptions.ActorDiedError, match="exit_actor"):
            ref.get()
    eventually(lambda: is_gone("a"))
    assert {each.name for each in tmp_path.iterdir()} == {"atexit", "finally"}
    with pytest.raises(exceptions.ActorDiedError):
        actor.tick.remote().get()


def test_an_async_method_can_exit_and_a_client_cannot():
    class Leaver:
        async def leave(self):
            daglane.exit_actor()

    with pytest.raises(exceptions.ActorDiedError, match="exit_actor"):
        daglane.remote(Leaver).remote().leave.remote().get()
    with pytest.raises(TypeError, match=r"use daglane\.kill"):
        daglane.exit_actor()


def test_get_if_exists_makes_one_actor_however_many_ask_at_once():
    shared = Probe.options(name="shared", get_if_exists=True)
    with ThreadPoolExecutor(8) as pool:
        handles = list(pool.map(lambda _: shared.remote(), range(8)))
    assert [each.tick.remote().get() for each in handles] == list(range(1, 9))
    assert daglane.get(shared.remote().pair.remote((1, 2))) == [1, 2]
    with pytest.raises(ValueError, match="needs a name"):
        Probe.options(get_if_exists=True).remote()


@pytest.mark.parametrize("ending", [daglane.exit_actor, os.abort])
def test_get_if_exists_replaces_an_actor_that_has_ended(ending):
    shared = Probe.options(name="shared", get_if_exists=True)
    first = shared.remote()
    with pytest.raises(exceptions.ActorDiedError):
        first.apply.remote(ending).get()
    eventually(lambda: shared.remote() != first)
    assert shared.remote().tick.remote().get() == 1


def test_a_replica_that_exits_leaves_the_others_under_their_name():
    actor = Probe.options(name="a", replicas=2, max_restarts=-1).remote()
    with pytest.raises(exceptions.ActorDiedError):
        daglane.replicas(actor)[0].apply.remote(daglane.exit_actor).get()
    first, second = daglane.replicas(daglane.get_actor("a"))
    assert second.tick.remote().get() == 1
    with pytest.raises(exceptions.ActorDiedError, match="exit_actor"):
        first.tick.remote().get()


def test_cancelling_a_generators_call_closes_it(tmp_path):
    class Endless:
        def count(self):
            try:
                yield from itertools.count()
            finally:
                (tmp_path / "closed").touch()

    items = daglane.remote(Endless).remote().count.remote()
    assert next(items).get() == 0
    daglane.cancel(items)
    eventually((tmp_path / "closed").exists)


@pytest.mark.parametrize("finishes", [True, False])
def test_a_teardown_can_wait_for_a_method_before_it_kills(tmp_path, finishes):
    gate, actor = tmp_path / "gate", Probe.remote()
    graph = actor.gate.bind(InputNode()).compile()
    graph.execute(gate)
    eventually(gate.with_suffix(".waiting").exists)
    with ThreadPoolExecutor(1) as pool:
        ending = pool.submit(graph.teardown, True, timeout=3600 if finishes else 0.1)
        if finishes:
            # It would have been killed a second after that.
            with pytest.raises(TimeoutError):
                ending.result(1.5)
            gate.touch()
        ending.result()
    with pytest.raises(exceptions.ActorDiedError):
        actor.tick.remote().get()
