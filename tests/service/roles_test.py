"""The execute token is good for published graphs, and for nothing else."""

import dataclasses
import functools
import json
import os
import re

import numpy as np
import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode
from tests.service.versions import probes
from tests.serving.stages import Stage, await_holding, get
from tests.support.programs import ROOT, eventually, json_lines, run
from tests.support.programs import daglane as cli

PERMISSION_DENIED = 64 + 7
TOKEN = "only-for-executing"

# Whoever adds to this must make sure that the RPC keeps the promises of docs/service.md.
OPEN = {
    *(
        f"daglane.v1.Daglane/{name}"
        for name in ("Execute", "ExecuteStream", "Stream", "Describe", "Ping", "OpenSession")
    ),
    "daglane.internal.Liveness/Heartbeat",
    *(f"grpc.health.v1.Health/{name}" for name in ("Check", "Watch")),
    *(
        f"inference.GRPCInferenceService/{name}"
        for name in (
            "ServerLive",
            "ServerReady",
            "ServerMetadata",
            "ModelReady",
            "ModelMetadata",
            "ModelInfer",
            "ModelStreamInfer",
        )
    ),
}


@dataclasses.dataclass
class Point:
    x: int


@pytest.fixture
def guarded(start_cluster, tmp_path):
    """Two nodes. This process is a client of n0 that may do anything."""
    (tmp_path / "execute").write_text(TOKEN)
    cluster = start_cluster(2, f"--execute-token-file={tmp_path}/execute")
    daglane.init(cluster.socket(0))
    return cluster


def become_executor(cluster, tmp_path, node):
    daglane.shutdown()
    daglane.init(cluster.daemons[node].address, token_file=tmp_path / "execute")


def publish(name, method="run", *first):
    actor = Stage.options(name=f"{name}-actor", lifetime="detached").remote()
    return getattr(actor, method).bind(*first, InputNode()).compile(name=name, lifetime="detached")


def call(address, method, request, file="daglane/v1/service.proto"):
    flags = ["-plaintext", "-max-time=1", f"-import-path={ROOT}/proto", f"-proto={file}"]
    flags += ["-H", f"authorization: Bearer {TOKEN}", "-d", json.dumps(request)]
    return run("grpcurl", *flags, address, method, status=None)


def every_rpc():
    for path in (ROOT / "proto").rglob("*.proto"):
        text = path.read_text()
        for service, body in re.findall(r"^service (\w+) {(.*?)^}", text, re.MULTILINE | re.DOTALL):
            package = re.search(r"^package (.*);", text, re.MULTILINE)[1]
            for method in re.findall(r"rpc (\w+)", body):
                yield f"{package}.{service}/{method}", path.relative_to(ROOT / "proto")


def test_every_rpc_is_closed_unless_it_is_listed(guarded):
    address = guarded.daemons[0].address
    statuses = {method: call(address, method, {}, file).returncode for method, file in every_rpc()}
    assert len(statuses) > len(OPEN) + 10
    assert {method for method, status in statuses.items() if status != PERMISSION_DENIED} == OPEN
    listing = ["grpcurl", "-plaintext", "-H", f"authorization: Bearer {TOKEN}", address, "list"]
    assert "PermissionDenied" in run(*listing, status=1).stderr


@pytest.mark.parametrize("node", [0, 1], ids=["its own daemon", "another daemon"])
def test_an_executor_runs_streams_and_cancels(guarded, tmp_path, node):
    guarded(0, "submit", probes(tmp_path, 1))
    publish("items", "items")
    become_executor(guarded, tmp_path, node)
    graph = daglane.get_graph("model")
    large = np.arange(1 << 20)
    assert np.array_equal(get(graph.execute(large))[0], large)
    assert list(daglane.get_graph("items").stream(3)) == [0, 1, 2]

    held = graph.execute(str(tmp_path / "gate"))
    await_holding(tmp_path / "gate")
    cancelled = graph.execute(0)
    cancelled[0].cancel()
    later = graph.execute(1)
    # The cancellation has gone ahead of it.
    describe = functools.partial(guarded, 0, "describe", "model", "--json")
    eventually(lambda: json.loads(describe().stdout)["stats"]["submitted"] == 4)
    (tmp_path / "gate").touch()
    assert (get(held)[1], get(later)[0]) == (1, 1)
    with pytest.raises(exceptions.CancelledError):
        get(cancelled[0])

    flags = f"--address={guarded.daemons[node].address}", f"--token-file={tmp_path}/execute"
    done = cli("exec", "model", "--input", "x=5", "--json", *flags)
    assert json_lines(done) == [{"y": 5, "first": 1, "second": 1}]
    for command in (["list"], ["logs", "model"], ["teardown", "model"], ["nodes"]):
        assert "only execute" in cli(*command, *flags, status=1).stderr


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("node", [0, 1], ids=["its own daemon", "another daemon"])
def test_nothing_of_an_executors_is_unpickled(guarded, tmp_path, node):
    owners = publish("echo")
    get(owners.execute(MakesFolder(tmp_path / "allowed")))
    assert (tmp_path / "allowed").exists()

    become_executor(guarded, tmp_path, node)
    graph, pickled = daglane.get_graph("echo"), MakesFolder(tmp_path / "forbidden")
    for value in (
        pickled,
        [1, {"a": (pickled,)}],
        [pickled] * 1000,
        Point(1),
        [*range(999), pickled],
    ):
        with pytest.raises(exceptions.DaglaneError, match="holds a pickled object"):
            get(graph.execute(value))
    assert not (tmp_path / "forbidden").exists()
    for value in ({"a": [1, "b", b"c", None]}, (1, 2), list(range(1000)), ["text"] * 1000):
        assert get(graph.execute(value)) == value


@pytest.mark.parametrize("node", [0, 1], ids=["its own daemon", "another daemon"])
def test_an_executor_reaches_no_actor_and_no_owned_graph(guarded, node):
    publish("echo")
    owned = Stage.remote().run.bind(InputNode()).compile()
    address = guarded.daemons[node].address
    by_name = {"call": {"actor": "echo-actor", "method": "run", "args": [{"int_value": 1}]}}
    for method in ("Execute", "ExecuteStream", "Stream"):
        for request in (by_name, {"graph": owned.name}, {**by_name, "execute_only": False}):
            done = call(address, f"daglane.v1.Daglane/{method}", request)
            assert re.search("only execute|no published graph", done.stdout + done.stderr)
    for name in ("echo-actor", owned.name, "ech"):
        said = call(address, "daglane.v1.Daglane/Describe", {"name": name}).stderr
        assert said.rstrip().endswith(f"there is no published graph called '{name}'.")
    assert get(daglane.get_actor("echo-actor").seen.remote()) == []


def test_an_executor_sees_no_path_code_or_log(guarded, tmp_path):
    def fail(how):
        print("a line of the log", flush=True)
        if how == "die":
            os.abort()
        raise ValueError("the reason")

    publish("failing", "apply", fail)
    guarded(0, "submit", probes(tmp_path, 1))
    address = guarded.daemons[1].address
    described = call(address, "daglane.v1.Daglane/Describe", {"name": "model"}).stdout
    assert '"second"' in described
    assert not re.search("probe|Gate|pid|/", described, re.IGNORECASE)

    become_executor(guarded, tmp_path, 1)
    graph = daglane.get_graph("failing")
    for how, expected in (("raise", "the reason"), ("die", "died"), ("again", "died")):
        with pytest.raises(exceptions.DaglaneError, match=expected) as caught:
            get(graph.execute(how))
        assert not re.search(r"line of the log|\.py", str(caught.value))


def test_the_two_tokens_must_differ(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    flags = ["--listen=127.0.0.1:0", "--token-file=token", "--execute-token-file=token"]
    assert "must differ" in run("daglaned", *flags, cwd=tmp_path, status=2).stderr
