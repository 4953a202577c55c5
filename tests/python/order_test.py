"""The order of one client's calls and executions."""

import random
import time

import numpy as np
import pytest

import daglane
from daglane import exceptions
from daglane.collective import allreduce
from daglane.dag import InputNode, MultiOutputNode
from tests.support.actors import Probe, in_channel
from tests.support.programs import PATIENCE, eventually, write_graph


def kept_by(actor):
    return actor.state.remote("kept").get(PATIENCE)


def behind_gate(actor, place, **settings):
    """A graph in which `actor` keeps each input, once another actor has let that through."""
    gated = Probe.options(**place(1)).remote().gate.bind(InputNode())
    return actor.keep.bind(gated).compile(**settings)


@pytest.mark.parametrize("lifetime", [None, "detached"])
@pytest.mark.filterwarnings("ignore:.*is not detached")
def test_an_execution_sees_the_call_before_it(place, lifetime):
    actor = Probe.options(**place(0)).remote()
    graph = actor.tick.bind(InputNode()).compile(name="g", lifetime=lifetime)
    for turn in range(100):
        # The larger calls are still on their way when the execution is submitted.
        actor.tick.remote(bytes(1 << 20 if turn % 10 == 0 else 1))
        assert graph.execute(0).get(PATIENCE) == 2 * turn + 2


@pytest.mark.parametrize("lifetime", [None, "detached"])
@pytest.mark.filterwarnings("ignore:.*is not detached")
def test_only_the_actor_that_has_the_calls_waits_for_them(place, tmp_path, lifetime):
    first, second = (Probe.options(**place(index)).remote() for index in (1, 0))
    opened = first.apply.bind(lambda path: path.touch(), InputNode())
    graph = second.tick.bind(opened).compile(name="g", lifetime=lifetime)
    call = second.gate.remote(tmp_path / "gate")
    second.tick.remote()
    second.tick.remote()
    assert graph.execute(tmp_path / "gate").get(PATIENCE) == 3
    assert call.get() == tmp_path / "gate"


@pytest.mark.parametrize("place", ["one node", "through gRPC"], indirect=True)
@pytest.mark.filterwarnings("ignore:.*is not detached")
def test_calls_that_are_still_in_the_client_may_wait_for_an_execution(place, tmp_path):
    first, second = (Probe.options(**place(index)).remote() for index in (1, 0))
    opened = first.apply.bind(lambda path: path.touch(), InputNode())
    graph = second.tick.bind(opened).compile(name="g", lifetime="detached")
    second.gate.remote(tmp_path / "gate")
    for _ in range(8):
        second.tick.remote(bytes(8 << 20))
    assert graph.execute(tmp_path / "gate").get(PATIENCE) == 9


@pytest.mark.parametrize("lifetime", [None, "detached"])
@pytest.mark.parametrize("order", [None, "graph"])
@pytest.mark.filterwarnings("ignore:.*is not detached")
def test_a_call_may_overtake_an_execution_that_waits_for_its_arguments(
    place, order, lifetime, tmp_path, capfd
):
    actor = Probe.options(**place(0)).remote()
    graph = behind_gate(actor, place, name="slow", order=order, lifetime=lifetime)
    held = graph.execute(tmp_path / "gate")
    for number in range(3):
        actor.keep.remote(number).get(PATIENCE)
    (tmp_path / "gate").touch()
    held.get()
    assert kept_by(actor) == [0, 1, 2, tmp_path / "gate"]
    daglane.shutdown()
    logged = [line for line in capfd.readouterr().err.splitlines() if "earlier execution" in line]
    assert len(logged) == (order is None)
    assert all("'keep'" in line and "'slow" in line and '"client"' in line for line in logged)


def test_of_a_clients_work_that_is_ready_the_oldest_goes_first(tmp_path):
    actor = Probe.remote()
    graphs = [actor.keep.bind(InputNode()).compile() for _ in range(3)]
    submit = [actor.keep.remote, *(graph.execute for graph in graphs)]
    actor.gate.remote(tmp_path / "gate")
    eventually((tmp_path / "gate.waiting").exists)
    refs = [submit[way](number) for number, way in enumerate([3, 3, 0, 2, 1, 0, 0, 3, 1, 2, 0])]
    (tmp_path / "gate").touch()
    daglane.get(refs, PATIENCE)
    assert kept_by(actor) == list(range(len(refs)))


@pytest.mark.parametrize("lifetime", [None, "detached"])
@pytest.mark.filterwarnings("ignore:.*is not detached")
def test_a_call_follows_the_executions_that_are_ready(place, tmp_path, lifetime, capfd):
    actor = Probe.options(**place(0)).remote()
    graph = actor.keep.bind(actor.gate.bind(InputNode())).compile(name="g", lifetime=lifetime)
    steps = [tmp_path / "gate", *range(5)]
    for step in steps:
        graph.execute(step)
    # A call may overtake a published graph's execution that is still on its way to the actor.
    if lifetime == "detached":
        eventually((tmp_path / "gate.waiting").exists)
    checkpoint = actor.state.remote("kept")
    # Long enough for all of them to reach the actor.
    time.sleep(0.5)
    (tmp_path / "gate").touch()
    assert checkpoint.get(PATIENCE) == steps
    daglane.shutdown()
    assert "earlier execution" not in capfd.readouterr().err


@pytest.mark.parametrize("lifetime", [None, "detached"])
@pytest.mark.filterwarnings("ignore:.*is not detached")
def test_under_client_order_a_checkpoint_has_every_step_before_it(place, tmp_path, lifetime):
    actor = Probe.options(**place(0)).remote()
    graph = behind_gate(actor, place, name="g", order="client", lifetime=lifetime)
    steps = [tmp_path / "gate", *range(5)]
    for step in steps:
        graph.execute(step)
    checkpoint = actor.state.remote("kept")
    graph.execute("later")
    with pytest.raises(TimeoutError):
        checkpoint.get(timeout=0.1)
    (tmp_path / "gate").touch()
    assert checkpoint.get(PATIENCE) == steps


@pytest.mark.parametrize("order", ["graph", "client"])
@pytest.mark.parametrize(("seed", "lifetime"), [(0, None), (1, None), (2, "detached")])
@pytest.mark.filterwarnings("ignore:.*is not detached")
def test_random_mixes_agree_with_a_sequential_model(place, order, seed, lifetime):
    rng, names = random.Random(seed), map("g{}".format, range(4))
    actors = [Probe.options(**place(index)).remote() for index in range(3)]

    def chain(path):
        value = InputNode()
        for index in path:
            value = actors[index].keep.bind(value)
        settings = {"order": order, "max_inflight": rng.choice([1, 4]), "lifetime": lifetime}
        return value.compile(name=next(names), **settings).execute

    paths = [rng.sample(range(3), rng.randint(1, 3)) for _ in range(4)]
    ways = [(chain(path), path, False) for path in paths]
    ways += [(actor.keep.remote, [index], True) for index, actor in enumerate(actors)]
    chosen = rng.choices(ways, k=300)
    # The padding makes some too large to arrive at once.
    refs = [
        submit((number, bytes(rng.choice([0] * 20 + [300_000]))))
        for number, (submit, _, _) in enumerate(chosen)
    ]
    assert [each for each, _ in daglane.get(refs, PATIENCE)] == list(range(len(chosen)))

    for index, actor in enumerate(actors):
        model = [number for number, (_, path, _) in enumerate(chosen) if index in path]
        ran = [number for number, _ in kept_by(actor)]
        assert (ran if order == "client" else sorted(ran)) == model
        for position, number in enumerate(ran):
            for earlier in (each for each in ran[position:] if each < number):
                assert not chosen[earlier][2], f"{number} overtook the call {earlier}"
                assert chosen[earlier] is not chosen[number], f"{number} overtook {earlier}"


def test_ranks_that_mix_calls_with_executions_reduce_the_same_step(place):
    ranks = [Probe.options(**place(index)).remote() for index in range(2)]
    start = InputNode()
    graph = MultiOutputNode(allreduce.bind([rank.tick.bind(start) for rank in ranks]))
    graph, sums = graph.compile(order="client"), []
    for _ in range(50):
        sums.append(graph.execute(0)[0])
        for rank in ranks:
            rank.tick.remote()
    assert daglane.get(sums, PATIENCE) == list(range(2, 200, 4))


def test_an_actor_without_a_rank_runs_once_for_each_execution():
    start, bystander = InputNode(), Probe.remote()
    sums = allreduce.bind([Probe.remote().echo.bind(start) for _ in range(2)])
    graph = MultiOutputNode([*sums, bystander.tick.bind()]).compile()
    assert daglane.get(graph.execute(1)) == [2, 2, 1]
    assert bystander.tick.remote().get() == 2


def test_no_execution_waits_for_a_call_that_died_with_a_worker(place):
    actor = Probe.options(max_restarts=-1, **place(0)).remote()
    graph = actor.echo.bind(InputNode()).compile()
    for number in range(3):
        doomed = actor.apply.remote(lambda: __import__("os")._exit(1))

        def answers(number=number):
            try:
                return graph.execute(number).get(PATIENCE) == number
            except exceptions.ActorDiedError:
                return False

        eventually(answers)
        with pytest.raises(exceptions.ActorDiedError):
            doomed.get()


def test_a_call_does_not_wait_for_a_graph_that_was_torn_down(place, tmp_path):
    actor = Probe.options(**place(0)).remote()
    graph = behind_gate(actor, place, order="client")
    graph.execute(tmp_path / "never")
    call = actor.echo.remote(1)
    graph.teardown()
    assert call.get(PATIENCE) == 1


@pytest.mark.filterwarnings("ignore:.*is not detached")
def test_a_cancellation_does_not_wait_behind_an_execution_that_waits_for_a_call(tmp_path):
    actor = Probe.remote()
    graph = behind_gate(actor, lambda _index: {}, name="g", lifetime="detached", order="client")
    cancelled = graph.execute(tmp_path / "gate")
    eventually((tmp_path / "gate.waiting").exists)
    actor.keep.remote("call")
    later = graph.execute("later")
    cancelled.cancel()
    with pytest.raises(TimeoutError):
        later.get(timeout=0.5)
    (tmp_path / "gate").touch()
    assert later.get(PATIENCE) == "later"
    assert kept_by(actor) == ["call", "later"]


def test_a_ticket_goes_with_an_error_and_costs_a_borrowed_result_no_copy(tmp_path):
    def produce(fails):
        if fails:
            raise ValueError("as asked")
        lent = daglane.borrow_output((1 << 16,), "uint8")
        lent[:] = 7
        return lent

    reader = Probe.remote()
    made = Probe.remote().apply.bind(produce, InputNode())
    seen = reader.apply.bind(lambda array: (in_channel(array), int(np.sum(array))), made)
    graph = MultiOutputNode([seen, reader.tick.bind()]).compile()
    for turn, fails in enumerate([False, True]):
        gate = tmp_path / f"gate{turn}"
        reader.gate.remote(gate)
        reader.tick.remote()
        first, count = graph.execute(fails)
        gate.touch()
        assert count.get(PATIENCE) == 2 * turn + 2
        if fails:
            with pytest.raises(ValueError, match="as asked"):
                first.get()
        else:
            assert first.get() == (True, 7 << 16)


def test_a_compile_sees_the_calls_before_it():
    class Late:
        def prepare(self, _weights):
            self.run = abs

    actor = daglane.remote(Late).remote()
    actor.prepare.remote(bytes(8 << 20))
    named = daglane.get_actor(actor._client.name)
    assert named.run.bind(InputNode()).compile().execute(-1).get() == 1


@pytest.mark.filterwarnings("ignore:.*is not detached")
def test_orders_that_cannot_be_kept_are_refused(daemon):
    daglane.init(daemon.address)
    node = Probe.remote().echo.bind(InputNode())
    with pytest.raises(exceptions.DaglaneError, match=r"no order 'clint'.*'client'"):
        node.compile(order="clint")
    own = node.compile(order="client")
    with pytest.raises(exceptions.DaglaneError, match="Publish both, or neither"):
        node.compile(order="client", name="g", lifetime="detached")
    assert [graph["name"] for graph in daemon.listing()["graphs"]] == [own.name]
    own.teardown()
    assert node.compile(order="client", name="g", lifetime="detached").execute(1).get() == 1


def test_a_graph_file_can_ask_for_client_order(tmp_path):
    first, second = (Probe.options(name=name).remote() for name in "ab")
    path = write_graph(
        tmp_path,
        options={"order": "client"},
        actors=[{"name": name, "existing": name} for name in "ab"],
        inputs=[{"name": "x"}],
        tasks=[
            {"name": "opened", "actor": "a", "method": "gate", "args": ["x"]},
            {"name": "kept", "actor": "b", "method": "keep", "args": ["opened"]},
        ],
        outputs=["kept"],
    )
    graph = daglane.load_graph(path)
    graph.execute(tmp_path / "gate")
    checkpoint = second.state.remote("kept")
    with pytest.raises(TimeoutError):
        checkpoint.get(timeout=0.1)
    (tmp_path / "gate").touch()
    assert checkpoint.get(PATIENCE) == [tmp_path / "gate"]
    assert first.echo.remote(1).get() == 1
