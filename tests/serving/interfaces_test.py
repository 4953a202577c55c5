"""Serving from graph files, the command line and gRPC, and what the tools show of it."""

import json
import re
import subprocess
import urllib.request

import pytest

import daglane
from daglane.dag import InputNode
from tests.serving.stages import Stage, get
from tests.support.programs import (
    PROBE,
    ROOT,
    SERVER,
    Daemon,
    eventually,
    json_lines,
    run,
    write_graph,
)
from tests.support.programs import daglane as cli


@pytest.fixture
def totals(tmp_path):
    """Adds `x`, or 1 unless it is `wanted`, until the sum reaches `limit`."""
    return write_graph(
        tmp_path,
        "totals",
        actors=[{"name": "probe", "cpp": PROBE}, {"name": "server", "cpp": SERVER, "replicas": 2}],
        inputs=[{"name": name} for name in ("x", "limit", "wanted")],
        constants=[{"name": "one", "value": 1}],
        tasks=[
            {
                "name": "echo",
                "actor": "probe",
                "method": "Echo",
                "args": ["x"],
                "when": "wanted",
                "batch": 4,
            },
            {"name": "step", "op": "coalesce", "args": ["echo", "one"]},
            {
                "name": "sum",
                "actor": "server",
                "method": "Total",
                "args": ["step", "limit"],
                "num_returns": 2,
            },
        ],
        outputs=["sum.0", "echo"],
        repeat={"feed": {"x": "sum.0"}, "until": "sum.1"},
        options={"order": "none"},
    )


def request_of(x, limit):
    inputs = {"x": {"int_value": x}, "limit": limit, "wanted": {"bool_value": True}}
    return {"graph": "totals", "inputs": inputs}


def test_the_command_line_prints_a_line_for_each_step(totals):
    inputs = "--input", "x=3", "--input", "limit=2", "--input", "wanted=false"
    lines = json_lines(cli("run", totals, *inputs, "--json"))
    assert lines == [{"sum.0": total, "echo": {"skipped": True}} for total in (1, 2)]
    assert "[1.1] sum.0 = 2" in cli("run", totals, *inputs, "--repeat", "2").stdout


def test_grpc_streams_through_any_node(cluster, totals):
    cluster(1, "submit", totals)
    for node in (1, 2):
        command = [
            "grpcurl",
            "-plaintext",
            "-d",
            "@",
            f"unix://{cluster.socket(node).removeprefix('unix:')}",
        ]

        def call(method, request, status=0, command=command):
            return run(
                *command, f"daglane.v1.Daglane/{method}", input=json.dumps(request), status=status
            )

        steps = json.loads(
            "["
            + call("Stream", request_of(1, {"int_value": 2**62})).stdout.replace("}\n{", "},{")
            + "]"
        )
        assert [int(step["outputs"][0]["value"]["int_value"]) for step in steps] == [
            2**n for n in range(63)
        ]
        assert '"int_value": "8"' in call("Execute", request_of(1, {"int_value": 8})).stdout
        assert "task 'sum" in call("Stream", request_of(1, {"string_value": "x"}), None).stderr


def test_a_grpc_caller_that_goes_away_ends_its_request(daemon, totals):
    daemon("submit", totals)

    def stats():
        return json.loads(daemon("describe", "totals", "--json").stdout)["stats"]

    command = daemon.grpcurl_command("daglane.v1.Daglane/Stream")
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as caller:
        caller.stdin.write(json.dumps(request_of(0, {"int_value": 1})))
        caller.stdin.close()
        eventually(lambda: stats()["open_requests"] == 1 and stats()["finished"] > 200)
        caller.kill()
    eventually(lambda: stats()["open_requests"] == 0)
    assert stats()["actors"][0]["batch_size"] == 1
    assert "BATCH" in daemon("top", "--count=1", "--interval=0.01").stdout


def test_metrics_count_batches_skips_and_open_streams(sockets, totals):
    daemon = Daemon(sockets, "--metrics=127.0.0.1:0", stderr=subprocess.PIPE, text=True)
    url = daemon.process.stderr.readline().split()[-1]
    daemon("submit", totals)
    daglane.init(daemon.address)

    def sample(name, actor=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        labels = 'graph="totals"' + (f',actor="{actor}"' if actor else "")
        page = opener.open(url).read().decode()
        return float(re.search(re.escape(f"daglane_{name}{{{labels}}}") + r" (\S+)", page)[1])

    graph = daglane.get_graph("totals")
    assert len(list(graph.stream(x=1, limit=8, wanted=True))) == 4
    assert len(list(graph.stream(x=1, limit=3, wanted=False))) == 3
    assert sample("actor_batches_total", "probe") == 4
    assert sample("actor_batched_executions_total", "probe") == 4
    assert sample("actor_skipped_tasks_total", "probe") == 3
    with graph.stream(x=0, limit=1, wanted=True):
        eventually(lambda: sample("open_requests") == 1)
    eventually(lambda: sample("open_requests") == 0)
    daglane.shutdown()
    assert daemon.stop() == 0


def test_a_trace_shows_batches_skips_and_replicas(tmp_path):
    first, second = Stage.options(name="a").remote(), Stage.options(name="b", replicas=2).remote()
    with InputNode() as x:
        doubled = first.double.options(batch=4, max_wait=1000).bind(x[0])
        graph = second.run.bind(doubled).when(x[1]).compile(max_inflight=4)
    with graph.trace(tmp_path / "trace.json"):
        results = get([graph.execute(n, n != 3) for n in range(4)])
    assert results == [0, 2, 4, daglane.SKIPPED]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    shown = {
        (names[each["tid"]], each["name"], each["args"]["execution"])
        for each in events
        if each.get("cat") in ("computing", "skipped")
    }
    assert shown == {
        ("a", "double (batch of 4)", 0),
        ("b", "run", 0),
        ("b#1", "run#1", 1),
        ("b", "run", 2),
        ("b#1", "skip run#1", 3),
    }


def test_plans_and_diagrams_show_how_a_graph_serves(totals):
    for form in ("text", "dot", "mermaid"):
        shown = cli("plan", totals, "--format", form).stdout
        for phrase in ("when wanted", "batches of up to 4", "one of 2 replicas"):
            assert phrase in shown
    plan = json.loads(cli("plan", totals, "--json").stdout)
    assert plan["steps"] == {
        "feed": {"x": "sum.0"},
        "until": "sum.1",
        "max_steps": None,
        "max_requests": 16,
    }
    assert [output["name"] for output in plan["outputs"]] == ["sum.0", "echo"]


def test_a_saved_graph_serves_as_the_original_does(tmp_path):
    stage = Stage.options(replicas=2).remote()
    with InputNode() as x:
        item = stage.items.bind(x)
        node = stage.double.bind(item).when(Stage.remote().count.bind(item, 2)[1]).otherwise(-1)
    node.save(tmp_path / "g.json")
    assert list(daglane.load_graph(tmp_path / "g.json").stream(3)) == [-1, 2, 4]
    assert get(node.execute(3)) == 4


def test_a_file_need_not_repeat_what_a_class_declares(tmp_path):
    code = f"{ROOT}/tests/serving/stages.py"
    environment = {"working_dir": str(ROOT), "env_vars": {"PYTHONPATH": f"{ROOT}:{ROOT}/python"}}
    path = write_graph(
        tmp_path,
        actors=[
            {"name": "batched", "python": f"{code}:Stage", "runtime_env": environment},
            {"name": "async", "python": f"{code}:AsyncStage", "runtime_env": environment},
        ],
        inputs=[{"name": "x"}],
        constants=[{"name": "none", "value": None}],
        tasks=[
            {"name": "doubled", "actor": "batched", "method": "double", "args": ["x"]},
            {"name": "awaited", "actor": "async", "method": "wait", "args": ["none"]},
        ],
        outputs=["doubled", "awaited"],
    )
    graph = daglane.load_graph(path)
    assert list(map(get, [graph.execute(n) for n in range(30)])) == [
        [2 * n, None] for n in range(30)
    ]


def test_the_camera_example():
    built = ROOT / "bazel-bin/examples/camera"
    *found, verdict = run(built / "watch", built / "libcamera.so", 1000).stdout.splitlines()
    assert found[-1] == "frame 89: x 534, y 356"
    assert verdict.endswith("The results equal those of one process.")


def test_an_async_helper_does_not_make_a_files_class_concurrent(tmp_path):
    (tmp_path / "model.py").write_text(
        "import asyncio, threading\n"
        "class Model:\n"
        "    def __init__(self):\n"
        "        self.loaded = asyncio.run(self.load())\n"
        "    async def load(self):\n"
        "        return 7\n"
        "    def run(self):\n"
        "        return self.loaded, threading.current_thread().name\n"
    )
    tasks = [{"name": name, "actor": "model", "method": name} for name in ("run", "load")]
    actors = [{"name": "model", "python": "model.py:Model"}]
    path = write_graph(tmp_path, actors=actors, tasks=tasks, outputs=["run", "load"])
    assert get(daglane.load_graph(path).execute()) == [(7, "MainThread"), 7]


def test_a_mistake_in_repeat_is_located(totals):
    totals.write_text(totals.read_text().replace('"x": "sum.0"', '"x": "one"'))
    assert re.search(r"totals.json:\d+:\d+: 'one' is not", cli("plan", totals, status=2).stderr)
