"""With a state folder, published graphs and detached actors outlive their daemon."""

import json
import random
import re
import shutil
import signal
import threading
from pathlib import Path

import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode
from tests.service.versions import DurableDaemon, health, probes, python_model
from tests.support import network
from tests.support.actors import Probe
from tests.support.programs import PATIENCE, eventually, json_lines, run, started


@pytest.fixture
def durable(sockets):
    running = DurableDaemon(sockets)
    yield running
    daglane.shutdown()
    running.stop()


def await_restored(daemon):
    eventually(lambda: set(daemon.states().values()) <= {"running"})
    return set(daemon.states())


def answer(daemon, name="model"):
    return json_lines(daemon("exec", name, "--input", "x=0", "--json"))[0]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_graph_returns_with_the_files_that_were_submitted(durable, tmp_path, ending):
    durable("submit", python_model(tmp_path / "project", "old code", "old weights"))
    python_model(tmp_path / "project", "new code", "new weights")
    durable.process.send_signal(ending)
    durable.process.wait(PATIENCE)
    durable.start()
    assert await_restored(durable) == {"model"}
    assert answer(durable) == {"y": ["old code", "old weights"]}

    durable("submit", tmp_path / "project/model.json", "--replace")
    durable.kill()
    shutil.rmtree(tmp_path / "project")
    durable.start()
    await_restored(durable)
    assert answer(durable) == {"y": ["new code", "new weights"]}
    assert json.loads(durable("describe", "model", "--json").stdout)["version"] == 2

    durable("teardown", "model")
    assert not list(durable.state.glob("entries/*"))
    eventually(lambda: not list(durable.state.glob("files/*")))


def test_python_connects_again_to_detached_actors_and_their_graphs(durable):
    daglane.init(durable.address)
    kept = Probe.options(name="kept", lifetime="detached").remote("argument")
    killed = Probe.options(name="killed", lifetime="detached").remote()
    owned = Probe.options(name="owned").remote()
    graph = kept.tick.bind(InputNode()).compile(name="ticks", lifetime="detached")
    assert [graph.execute(0).get(), graph.execute(0).get(), owned.tick.remote().get()] == [1, 2, 1]
    daglane.kill(killed)

    durable.kill()
    durable.start()
    await_restored(durable)
    advice = r"daglane.shutdown\(\) and daglane.init\(\)"
    with pytest.raises(exceptions.DaglaneError, match=advice):
        graph.execute(0).get()
    with pytest.raises(exceptions.DaglaneError, match=advice):
        owned.tick.remote().get()
    with pytest.raises(exceptions.DaglaneError, match=advice):
        Probe.remote().tick.remote().get()
    daglane.shutdown()
    daglane.init(durable.address)
    assert [each["name"] for each in durable.listing()["actors"]] == ["kept"]
    assert daglane.get_graph("ticks").execute(0).get() == 1
    assert daglane.get_actor("kept").state.remote("arguments").get() == (("argument",), {})


def test_what_was_acknowledged_holds_wherever_the_daemon_is_killed(durable, tmp_path):
    chance, names = random.Random(17), ["a", "b", "c"]
    # For each name, the versions that it may be at. None stands for being absent.
    allowed, version = {name: {None} for name in names}, 0
    for _ in range(15):
        killer = threading.Timer(chance.uniform(0, 0.6), durable.kill)
        killer.start()
        while durable.process.poll() is None:
            name, version = chance.choice(names), version + 1
            wanted = version if chance.random() < 0.65 else None
            command = ("teardown", name)
            if wanted:
                command = ("submit", probes(tmp_path, version, name), "--replace")
            is_acknowledged = durable(*command, status=None).returncode == 0
            allowed[name] = {wanted} if is_acknowledged else {wanted, *allowed[name]}
        killer.join()
        durable.start()
        restored = await_restored(durable)
        for name in names:
            found = answer(durable, name)["first"] if name in restored else None
            assert found in allowed[name]
            allowed[name] = {found}
        assert "damaged" not in durable.log()
    assert version > 15


@pytest.mark.skipif(not network.available(), reason="this user may not make namespaces")
def test_a_full_disk_fails_that_submit_alone(sockets, tmp_path):
    (sockets / "state").mkdir()
    script = f'mount -t tmpfs -o size=1m none {sockets}/state && exec "$@"'
    durable = DurableDaemon(sockets, within=["unshare", "--mount", "sh", "-c", script, "sh"])
    disk = Path(f"/proc/{durable.process.pid}/root{durable.state}")
    durable("submit", python_model(tmp_path / "small", "code", "small"))
    before = sorted(disk.rglob("*"))
    large = python_model(tmp_path / "large", "other code", "w" * (2 << 20))
    for flag in ("--name=second", "--replace"):
        refusal = durable("submit", large, flag, status=1).stderr
        assert re.search("cannot keep it in the state folder.*No space left", refusal)
    eventually(lambda: sorted(disk.rglob("*")) == before)
    assert durable.states() == {"model": "running"}
    assert answer(durable) == {"y": ["code", "small"]}

    # Here the files are there already, and only the entry finds no room.
    with pytest.raises(OSError, match="No space left"):
        (disk / "filler").write_bytes(bytes(1 << 20))
    durable("submit", tmp_path / "small/model.json", "--name=second", status=1)
    assert durable.states() == {"model": "running"}
    (disk / "filler").unlink()
    durable("submit", tmp_path / "small/model.json", "--name=second")
    durable.stop()


@pytest.mark.parametrize("part", ["entry", "file"])
@pytest.mark.parametrize("damage", ["changed", "cut short"])
def test_a_damaged_entry_is_set_aside(durable, tmp_path, part, damage):
    durable("submit", python_model(tmp_path / "bad", "code", "harmed weights", name="bad"))
    [entry] = durable.state.glob("entries/*")
    [file] = [each for each in durable.state.glob("files/*") if each.read_bytes()[:6] == b"harmed"]
    durable("submit", python_model(tmp_path / "good", "code", "weights"))
    durable.stop()
    victim = entry if part == "entry" else file
    victim.write_bytes(victim.read_bytes()[:-1] + (b"?" if damage == "changed" else b""))

    durable.start()
    assert await_restored(durable) == {"model"}
    assert answer(durable) == {"y": ["code", "weights"]}
    eventually(lambda: "state entry damaged" in durable.log())
    eventually(lambda: list(durable.state.glob(f"damaged/*/{victim.name}")))
    durable("submit", tmp_path / "bad/bad.json")


def test_a_file_that_was_not_copied_is_explained(durable, tmp_path):
    path = python_model(tmp_path, "code", "weights", runtime_env={})
    assert "name their folder as" in durable("submit", path, status=1).stderr


def test_a_graph_that_cannot_start_yet_is_tried_again(durable, tmp_path):
    project, mount = tmp_path / "project", tmp_path / "mount"
    path = python_model(project, "code", "weights")
    with (project / "model.py").open("a") as source:
        source.write(f"Path({str(mount)!r}).stat()\n")
    mount.touch()
    durable("submit", path)
    durable.kill()
    mount.unlink()
    durable.start()
    eventually(lambda: "cannot restore yet" in durable.log())
    assert health(durable, "model") == "NOT_SERVING"
    eventually(lambda: "FileNotFoundError" in durable("list").stdout)
    assert "already a graph" in durable("submit", path, status=1).stderr
    mount.touch()
    eventually(lambda: health(durable, "model") == "SERVING")

    durable.kill()
    mount.unlink()
    durable.start()
    durable("teardown", "model")
    assert not list(durable.state.glob("entries/*"))
    eventually(lambda: not started("python") and durable.states() == {})


def test_actors_that_cannot_be_constructed_yet_are_tried_again_or_killed(durable, tmp_path):
    @daglane.remote
    class Reader:
        def __init__(self):
            self.text = (tmp_path / "mount").read_text()

        def read(self):
            return self.text

    (tmp_path / "mount").write_text("before")
    daglane.init(durable.address)
    for name, replicas in (("kept", 1), ("killed", 3)):
        Reader.options(
            name=name, lifetime="detached", replicas=replicas
        ).remote().read.remote().get()
    daglane.shutdown()
    durable.kill()
    (tmp_path / "mount").unlink()
    durable.start()
    eventually(lambda: durable.log().count("cannot restore yet") >= 4)
    durable.rpc("KillActor", {"name": "killed"})
    assert len(list(durable.state.glob("entries/*"))) == 1
    (tmp_path / "mount").write_text("after")
    eventually(lambda: 'restored actor="kept"' in durable.log())
    daglane.init(durable.address)
    assert daglane.get_actor("kept").read.remote().get() == "after"


def test_a_graph_returns_after_another_node_does(start_cluster, tmp_path):
    cluster = start_cluster(2, "--state-dir={folder}/state")
    cluster(0, "submit", probes(tmp_path, 1, nodes=("n0", "n1")))
    for node in (1, 0):
        cluster.signal(node, signal.SIGKILL)
        cluster.restart(node)
        eventually(lambda: "restored" in cluster.log(0))
        done = cluster(1, "exec", "model", "--input", "x=0", "--json")
        assert json_lines(done) == [{"y": 0, "first": 1, "second": 1}]


def test_a_folder_that_cannot_be_used_is_refused(durable, sockets):
    def refusal(status):
        flags = f"--listen=unix:{sockets}/other.sock", f"--state-dir={durable.state}"
        return run("daglaned", *flags, status=status).stderr

    assert "another daemon is using it" in refusal(1)
    durable.stop()
    (durable.state / "format").write_text("2\n")
    assert "its format is '2'" in refusal(2)


@pytest.mark.parametrize("keeps_state", [True, False])
def test_an_actor_that_restarts_runs_its_own_code_or_says_that_it_does_not(
    request, tmp_path, keeps_state
):
    running = request.getfixturevalue("durable" if keeps_state else "daemon")
    running("submit", python_model(tmp_path, "old", "weights", max_restarts=1))
    python_model(tmp_path, "newer", "weights")
    running.rpc("KillActor", {"name": "model/m", "restart": True})
    eventually(lambda: running.listing()["graphs"][0]["state"] == "running")
    assert answer(running)["y"][0] == ("old" if keeps_state else "newer")
    if not keeps_state:
        eventually(lambda: "model.py' has changed" in running("logs", "model").stdout)
