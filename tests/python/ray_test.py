"""Programs written for Ray, with only their imports changed."""

import time

import pytest

import daglane.compat.ray as ray
from daglane.compat.ray.dag import DAGContext, InputNode, MultiOutputNode


@ray.remote(num_cpus=0)
class Relay:
    def relay(self, message):
        return message

    def wait_for(self, path):
        while not path.exists():
            time.sleep(0.001)
        return path.name


def test_a_dag_runs_before_and_after_it_is_compiled():
    ray.init()
    relay = Relay.remote()
    with ray.dag.InputNode() as message:
        dag = relay.relay.bind(message)
    assert ray.get(dag.execute("a")) == ray.get(relay.relay.remote("a")) == "a"
    compiled = dag.experimental_compile(_buffer_size_bytes=1e6, _submit_timeout=-1)
    assert isinstance(ref := compiled.execute("b"), ray.ObjectRef)
    assert ray.get(ref) == "b"
    compiled.teardown(kill_actors=True)
    with pytest.raises(ray.exceptions.RayActorError):
        ray.get(relay.relay.remote("c"))


def test_a_killed_actor_fails_the_fetch_and_not_the_others():
    relays = [Relay.remote() for _ in range(3)]
    with InputNode() as message:
        compiled = MultiOutputNode(
            [each.relay.bind(message) for each in relays]
        ).experimental_compile()
    ray.kill(relays[1])
    refs = compiled.execute(0)
    with pytest.raises(ray.exceptions.ActorDiedError):
        ray.get(refs)
    assert ray.get([each.relay.remote(1) for each in relays[::2]]) == [1, 1]


def test_the_context_sets_defaults(monkeypatch):
    monkeypatch.setattr("daglane._graphs.defaults", {})
    DAGContext.get_current().max_inflight_executions = 3
    assert "up to 3 executions" in Relay.remote().relay.bind(0).experimental_compile().visualize(
        format="ascii"
    )


def test_the_context_sets_the_teardowns_timeout(monkeypatch):
    monkeypatch.setattr("daglane._graphs.teardown_defaults", {})
    DAGContext.get_current().teardown_timeout = -1
    assert DAGContext.get_current().teardown_timeout == -1
    with pytest.raises(ValueError, match="timeout must be 0 or more"):
        Relay.remote().relay.bind(0).experimental_compile().teardown()


def test_handles_and_graphs_have_rays_attributes():
    first, second = Relay.options(name="first").remote(), Relay.remote()
    assert isinstance(first, ray.actor.ActorHandle)
    assert first._ray_actor_id == ray.get_actor("first")._ray_actor_id != second._ray_actor_id
    assert ray.get(first.__ray_call__.remote(lambda self, x: self.relay(x), 5)) == 5
    with InputNode() as message:
        node = first.__ray_call__.bind(lambda self, x: 2 * x, message)
        dag = second.relay.options(name="last hop").bind(node)
    graphs = [dag.experimental_compile() for _ in range(2)]
    assert ray.get(graphs[0].execute(4)) == 8
    assert graphs[0].plan["tasks"][1]["name"] == "last hop"
    assert graphs[0].get_id() == graphs[0].options().get_id() != graphs[1].get_id()
    graphs[0].teardown()
    with pytest.raises(ray.exceptions.RaySystemError):
        graphs[0].execute(1)


def test_cancel(tmp_path):
    relay = Relay.remote()
    relay.wait_for.remote(tmp_path / "gate")
    ref = relay.relay.remote(1)
    with pytest.raises(ValueError, match=r"kill\(actor\)"):
        ray.cancel(ref, force=True)
    ray.cancel(ref)
    (tmp_path / "gate").touch()
    with pytest.raises(ray.exceptions.TaskCancelledError):
        ray.get(ref)


def test_a_pool_maps_in_order_or_as_results_come(tmp_path):
    pool = ray.util.ActorPool([Relay.remote(), Relay.remote()])
    pool.submit(lambda actor, value: actor.relay.remote(value), "stale")
    assert list(pool.map(lambda actor, x: actor.relay.remote(x), range(7))) == list(range(7))

    paths = [tmp_path / "slow", tmp_path, tmp_path]
    results = pool.map_unordered(lambda actor, path: actor.wait_for.remote(path), paths)
    assert [next(results), next(results)] == [tmp_path.name] * 2
    with pytest.raises(TimeoutError):
        pool.get_next(timeout=0.01)
    paths[0].touch()
    assert list(results) == ["slow"]
    with pytest.raises(StopIteration):
        pool.get_next()


def test_a_pool_survives_errors_and_changes_of_its_actors():
    pool = ray.util.ActorPool([relay := Relay.remote()])
    assert (pool.has_free(), pool.pop_idle(), pool.pop_idle()) == (True, relay, None)
    pool.submit(lambda actor, path: actor.wait_for.remote(path), None)
    pool.submit(lambda actor, value: actor.relay.remote(value), 2)
    with pytest.raises(RuntimeError, match="no actor"):
        pool.get_next()
    pool.push(relay)
    with pytest.raises(ValueError, match="already"):
        pool.push(relay)
    with pytest.raises(AttributeError):
        pool.get_next()
    assert (pool.get_next_unordered(), pool.has_next()) == (2, False)


def test_what_is_not_supported_names_the_alternative():
    with pytest.raises(AttributeError, match="pass the value itself"):
        ray.put(1)
    with pytest.raises(AttributeError, match="unless it is given timeout="):
        DAGContext.get_current().get_timeout = 5
    with pytest.raises(AttributeError, match=r"Class\.remote\(\)"):
        Relay.bind()
    with pytest.raises(TypeError, match="label_selector"):
        Relay.options(resources={"fast": 1})
    with pytest.raises(AttributeError, match="label_selector"):
        ray.util.placement_group([])
    with pytest.raises(AttributeError, match="waits for the constructor"):
        Relay.remote().__ray_ready__.remote()
