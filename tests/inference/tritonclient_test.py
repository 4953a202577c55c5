"""The Open Inference Protocol, as Triton's own client speaks it."""

import asyncio
import contextlib
import json
import queue
import sys
import time

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import daglane
from daglane.dag import InputNode
from tests.service.versions import probes
from tests.serving.stages import Stage, await_holding, get
from tests.support.manual import blocks
from tests.support.programs import DIGITS, PATIENCE, ROOT, eventually, one_call, run, write_graph

TOKEN = "only-for-executing"
HEADERS = {"authorization": f"Bearer {TOKEN}"}
# With the field that has its typed contents.
TYPES = {
    "bool": "bool",
    **dict.fromkeys(["int8", "int16", "int32"], "int"),
    **dict.fromkeys(["uint8", "uint16", "uint32"], "uint"),
    "int64": "int64",
    "uint64": "uint64",
    "float32": "fp32",
    "float64": "fp64",
}


@pytest.fixture(params=[0, 1], ids=["its own daemon", "another daemon"])
def server(request, start_cluster, tmp_path):
    """A cluster whose graphs are published on n0, with the `address` that clients use."""
    (tmp_path / "execute").write_text(TOKEN)
    cluster = start_cluster(2, f"--execute-token-file={tmp_path}/execute")
    cluster.address = cluster.daemons[request.param].address
    daglane.init(cluster.socket(0))
    cluster(0, "submit", one_call(tmp_path, "Echo", name="echo"))
    return cluster


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def tensor(array, name="x"):
    array = np.asarray(array)
    made = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array)


def publish(name, method, *first):
    """Gives its actor, and the names of its input and output."""
    actor = Stage.options(name=f"{name}-actor", lifetime="detached").remote()
    graph = getattr(actor, method).bind(*first, InputNode()).compile(name=name, lifetime="detached")
    return actor, graph.plan["inputs"][0]["name"], graph.plan["outputs"][0]["name"]


def refusal(call, *args, **options):
    with pytest.raises(InferenceServerException) as caught:
        call(*args, headers=HEADERS, **options)
    return f"{caught.value.status()}: {caught.value.message()}"


def test_health_and_metadata(server, client, tmp_path):
    inputs = [{"name": "x", "dtype": "float32", "shape": [-1, 3]}]
    tasks = [{"name": "y", "actor": "a", "op": "relu", "args": ["x"]}]
    fields = {"actors": [{"name": "a"}], "inputs": inputs, "tasks": tasks, "outputs": ["y"]}
    server(0, "submit", write_graph(tmp_path, "relu", **fields))
    assert client.is_server_live(HEADERS)
    assert client.is_server_ready(HEADERS)
    assert client.get_server_metadata(HEADERS).version == daglane.__version__
    assert client.is_model_ready("relu", headers=HEADERS)
    assert client.is_model_ready("relu", "1", HEADERS)
    assert not client.is_model_ready("relu", "2", HEADERS)
    assert not client.is_model_ready("missing", headers=HEADERS)
    described = {"datatype": "FP32", "shape": ["-1", "3"]}
    assert client.get_model_metadata("relu", headers=HEADERS, as_json=True) == {
        "name": "relu",
        "versions": ["1"],
        "platform": "daglane",
        "inputs": [{"name": "x", **described}],
        "outputs": [{"name": "y", **described}],
    }
    assert "NOT_FOUND" in refusal(client.get_model_metadata, "missing")
    with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
        client.infer("echo", [tensor([1])])


def test_raw_contents_of_every_type(client):
    numbers = np.array([[0, 1, 2], [100, 0, 127]])
    arrays = [numbers.astype(each) for each in (*TYPES, "float16", ml_dtypes.bfloat16)]
    arrays += [np.array([[b"a", b""], [b"\0\xff", "é".encode()]], object), np.zeros((0, 3))]
    arrays += [np.array(2.5), np.array(7), np.array(7, np.int8), np.arange(1 << 20)]
    for array in arrays:
        result = client.infer("echo", [tensor(array)], request_id="mine", headers=HEADERS)
        assert result.get_response().id == "mine"
        assert result.get_output("y").datatype == np_to_triton_dtype(array.dtype)
        np.testing.assert_array_equal(result.as_numpy("y"), array, strict=True)


def test_typed_contents_of_every_type(server):
    def echo(datatype, field, items, **more):
        x = {"name": "x", "datatype": datatype, "shape": [2], "contents": {field: items}}
        request = service_pb2.ModelInferRequest(model_name="echo", inputs=[x], **more)
        [y] = stub.ModelInfer(request, metadata=HEADERS.items()).outputs
        assert (y.datatype, y.shape) == (datatype, [2])
        return list(getattr(y.contents, field))

    with grpc.insecure_channel(server.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        for name, field in TYPES.items():
            limits = np.iinfo(name) if "int" in name else None
            items = [limits.min, limits.max] if limits else np.array([0, 1.5], name).tolist()
            assert echo(np_to_triton_dtype(np.dtype(name)), f"{field}_contents", items) == items
        assert echo("BYTES", "bytes_contents", [b"", b"\xff"]) == [b"", b"\xff"]
        for said, arguments, more in [
            ("300 does not fit in INT8", ("INT8", "int_contents", [1, 300]), {}),
            ("has 2 elements", ("FP32", "fp32_contents", [1]), {}),
            ("needs raw_input_contents", ("FP16", "fp32_contents", [1, 2]), {}),
            ("no datatype 'FP8'", ("FP8", "fp32_contents", [1, 2]), {}),
            ("both raw and typed", ("BOOL", "bool_contents", [1]), {"raw_input_contents": [b"12"]}),
            (
                "middle of an element",
                ("BYTES", "bytes_contents", []),
                {"raw_input_contents": [b"1"]},
            ),
        ]:
            with pytest.raises(grpc.RpcError, match=f"the input 'x'.*{said}"):
                echo(*arguments, **more)


def test_python_values(client):
    def answer(question):
        return {
            "text": "é",
            "texts": [["a", "b"]],
            "numbers": [[1, 2], [3, 4]],
            "dict": {"a": 1},
            "none": None,
            "uneven": [[1], [2, 3]],
            "mixed": [1.0, "NaN"],
            "object": time.gmtime,
            "complex": np.ones(2, np.complex64),
        }[question]

    def ask(question, call=client.infer):
        options = {"parameters": {"content_type": "str"}}
        inputs = [tensor(np.array(question.encode(), object), x)]
        if call is refusal:
            return refusal(client.infer, "answers", inputs, **options)
        return call("answers", inputs, headers=HEADERS, **options).as_numpy(y).tolist()

    _, x, y = publish("answers", "apply", answer)
    assert ask("text") == "é".encode()
    assert ask("texts") == [[b"a", b"b"]]
    assert ask("numbers") == [[1, 2], [3, 4]]
    for question in ("dict", "none", "uneven", "mixed", "object", "complex"):
        assert "which this protocol cannot carry" in ask(question, refusal)
    assert "KeyError" in ask("unknown", refusal)


def test_outputs_versions_and_bad_requests(server, client, tmp_path):
    server(0, "submit", probes(tmp_path, 10))
    server(0, "submit", probes(tmp_path, 20), "--replace")
    x, wanted = [tensor([1])], [triton.InferRequestedOutput("second")]
    result = client.infer("model", x, "2", wanted, headers=HEADERS)
    assert [each.name for each in result.get_response().outputs] == ["second"]
    assert (result.as_numpy("second"), result.get_response().model_version) == (20, "2")

    assert "is at version 2, not 1" in refusal(client.infer, "model", x, "1")
    assert "NOT_FOUND" in refusal(client.infer, "missing", x)
    assert "has no input 'z'" in refusal(client.infer, "model", [tensor([1], "z")])
    assert "is given twice" in refusal(client.infer, "model", x * 2)
    assert "sequence_id" in refusal(client.infer, "model", x, sequence_id=1)
    wanted = [triton.InferRequestedOutput("third")]
    assert "has no output 'third'" in refusal(client.infer, "model", x, outputs=wanted)


def test_asyncio_requests_join_batches(server, tmp_path):
    actor, x, y = publish("doubled", "double")

    def num_submitted():
        return json.loads(server(0, "describe", "doubled", "--json").stdout)["stats"]["submitted"]

    async def infer_all():
        async with triton_aio.InferenceServerClient(server.address) as connected:
            calls = [connected.infer("doubled", [tensor(n, x)], headers=HEADERS) for n in range(8)]
            answers = asyncio.gather(*calls)
            while num_submitted() < 8:
                await asyncio.sleep(0.01)
            (tmp_path / "gate").touch()
            return [each.as_numpy(y) for each in await answers]

    actor.run.remote(tmp_path / "gate")
    await_holding(tmp_path / "gate")
    assert asyncio.run(infer_all()) == list(range(0, 16, 2))
    assert max(map(len, get(actor.seen.remote())[1:])) > 1


@contextlib.contextmanager
def stream_of(client):
    """Gives a function that returns the next result, or error."""
    responses = queue.Queue()
    client.start_stream(lambda result, error: responses.put(error or result), headers=HEADERS)
    try:
        yield lambda: responses.get(timeout=PATIENCE)
    finally:
        client.stop_stream(cancel_requests=True)


def is_final(result):
    return result.get_response().parameters["triton_final_response"].bool_param


def test_the_steps_of_streams_arrive_as_responses(client):
    _, x, y = publish("items", "items")
    with stream_of(client) as receive:
        counts = {"long": 300, "short": 2, "empty": 0}
        for name, count in counts.items():
            options = {"request_id": name, "enable_empty_final_response": True}
            client.async_stream_infer("items", [tensor(count, x)], **options)
        steps, num_open = {name: [] for name in counts}, len(counts)
        while num_open:
            result = receive()
            num_open -= is_final(result)
            if not is_final(result):
                steps[result.get_response().id].append(result.as_numpy(y))
        assert steps == {name: list(range(count)) for name, count in counts.items()}

        # An error ends its request alone, and a graph that does not stream responds once.
        client.async_stream_infer("items", [tensor(0.5, x)])
        assert "TypeError" in receive().message()
        client.async_stream_infer("missing", [tensor(1)])
        assert "'missing'" in receive().message()
        client.async_stream_infer("echo", [tensor([4])])
        result = receive()
        assert (result.as_numpy("y"), is_final(result)) == ([4], True)


def test_more_long_streams_than_the_graph_takes_at_once(client):
    actor = Stage.options(name="few", lifetime="detached").remote()
    graph = actor.items.bind(InputNode()).compile(name="few", lifetime="detached", max_requests=2)
    with stream_of(client) as receive:
        for _ in range(20):
            client.async_stream_infer("few", [tensor(100, graph.plan["inputs"][0]["name"])])
        y = graph.plan["outputs"][0]["name"]
        assert sorted(receive().as_numpy(y) for _ in range(2000)) == sorted([*range(100)] * 20)


def test_a_cancelled_stream_releases_its_state(client):
    actor, x, _ = publish("items", "items")
    with stream_of(client) as receive:
        client.async_stream_infer("items", [tensor(10**12, x)])
        receive()
        assert get(actor.held.remote())[0] == 1
    eventually(lambda: get(actor.held.remote())[0] == 0)


def test_asyncio_streams(server):
    _, x, y = publish("items", "items")

    async def requests():
        yield {"model_name": "items", "inputs": [tensor(3, x)]}

    async def read_all():
        async with triton_aio.InferenceServerClient(server.address) as connected:
            responses = connected.stream_infer(requests(), headers=HEADERS)
            return [error or result.as_numpy(y) async for result, error in responses]

    assert asyncio.run(read_all()) == [0, 1, 2]


def test_the_manuals_example(server, monkeypatch):
    server(0, "submit", DIGITS / "graph.yaml")
    monkeypatch.setenv("DAGLANE_ADDRESS", server.address)
    monkeypatch.setenv("TOKEN", TOKEN)
    printed = run(sys.executable, "-c", blocks("inference.md", "python")[0], cwd=ROOT).stdout
    assert printed == f"{np.load(DIGITS / 'labels.npy')[:3]}\n"
