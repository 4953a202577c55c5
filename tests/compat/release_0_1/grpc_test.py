"""Calls every RPC of daglane.v1, with the .proto files that the release published."""

import base64
import struct

import pytest
from harness.json_output import NUMBER, assert_includes, by_name
from harness.programs import await_exit, eventually, run

INVALID_ARGUMENT, NOT_FOUND, ALREADY_EXISTS, INVALID_GRAPH = 3, 5, 6, 9


def one_op(name, op, *args):
    return {
        "name": name,
        "actors": [{"name": "glue"}],
        "inputs": [{"name": "x"}],
        "tasks": [{"name": "y", "actor": "glue", "op": op, "args": args}],
        "outputs": ["y"],
    }


DOUBLE, ECHO = one_op("double", "add", "x", "x"), one_op("echo", "identity", "x")


def encoded(data):
    return base64.b64encode(data).decode()


def integer(value):
    return {"intValue": str(value)}


def text(value):
    return {"stringValue": value}


def entries(**values):
    return {"entries": [{"key": key, "value": value} for key, value in values.items()]}


def stage(graphs, name, **fields):
    return {"name": name, "python": f"{graphs}/stages.py:Stage", **fields}


def test_health_and_reflection_answer(daemon, stub):
    assert stub.call("grpc.health.v1.Health/Check") == {"status": "SERVING"}
    target = daemon.address.replace("unix:", "unix://")
    listed = run("grpcurl", "-plaintext", target, "list", "daglane.v1.Daglane").stdout
    assert "daglane.v1.Daglane.Execute" in listed.split()


def test_the_manuals_calls(stub):
    submitted = stub.call("Submit", graph=DOUBLE)
    assert_includes(submitted, {"name": "double", "plan": {"name": "double"}, "instance": int})
    x = {"tensor": {"dtype": "DTYPE_FLOAT32", "shape": [2], "numbers": [1, 2.5]}}
    y = {"dtype": "DTYPE_FLOAT32", "shape": ["2"]}
    for as_numbers, elements in [
        (True, {"numbers": [2, 5]}),
        (False, {"data": encoded(struct.pack("<2f", 2, 5))}),
    ]:
        response = stub.call("Execute", graph="double", inputs={"x": x}, as_numbers=as_numbers)
        assert_includes(response, {"outputs": [{"name": "y", "value": {"tensor": y | elements}}]})
    stub.call("Teardown", name="double")
    assert stub.call("List")["graphs"] == []


def test_every_kind_of_value_comes_back(stub):
    tensor = {"dtype": "DTYPE_INT16", "shape": ["1", "2"], "data": encoded(b"\1\0\2\0")}
    values = [
        *({"boolValue": True}, integer(-(2**63)), {"floatValue": 0.25}, text("grün")),
        *({"bytesValue": encoded(b"\0\xff")}, {"tensor": tensor}),
        {"list": {"items": [integer(1)]}, "flavor": "FLAVOR_TUPLE"},
        {"map": entries(z=integer(1), a=text("b"))},
    ]
    # The bytes are a serialized Value whose int_value is 7.
    others = [{"nested": encoded(b"\x10\x07")}, {}]
    stub.call("Submit", graph=ECHO)
    requests = [{"graph": "echo", "inputs": {"x": value}} for value in values + others]
    *got, null = (each["outputs"][0]["value"] for each in stub.call_many("ExecuteStream", requests))
    assert_includes(got, [*values, integer(7)])
    assert set(null) <= {"flavor"}


def test_refused_requests_have_status_codes(stub):
    instance = stub.call("Submit", graph=DOUBLE)["instance"]
    assert stub.status("Submit", graph=DOUBLE) == ALREADY_EXISTS
    assert stub.status("Submit", graph=one_op("bad", "relu", "absent")) == INVALID_GRAPH
    assert stub.status("Execute", graph="double") == INVALID_ARGUMENT
    assert stub.status("Execute", graph="unknown") == NOT_FOUND
    for method in ("Teardown", "KillActor", "Describe", "GetLogs"):
        assert stub.status(method, name="unknown") == NOT_FOUND

    stub.call("Teardown", name="double", instance=instance)
    later = stub.call("Submit", graph=DOUBLE)["instance"]
    request = {"graph": "double", "inputs": {"x": integer(1)}}
    assert stub.status("Execute", **request, instance=instance) != 0
    # Whatever this answers, it must leave the later instance running.
    stub.status("Teardown", name="double", instance=instance)
    assert stub.status("Execute", **request, instance=later) == 0


def test_a_failed_output_is_an_error_beside_the_others(stub, graphs):
    stub.call("Submit", graph_file=str(graphs / "checked.yaml"))
    response = stub.call("Execute", graph="checked", inputs={"x": integer(-1)})
    error = {"code": "CODE_TASK_FAILED", "type": "ValueError", "task": "checked", "actor": "a"}
    outputs = [{"name": "y", "error": error | {"node": "n0"}}, {"value": integer(-1)}]
    assert_includes(response, {"outputs": outputs})
    assert "it is not positive" in response["outputs"][0]["error"]["message"]
    assert "require_positive" in response["outputs"][0]["error"]["traceback"]


def test_a_stream_answers_in_order_and_goes_on_after_a_refusal(stub):
    stub.call("Submit", graph=ECHO)
    requests = [{"graph": "echo", "inputs": {"x": integer(x)}} for x in range(30)]
    expected = [{"outputs": [{"value": integer(x)}]} for x in range(30)]
    requests[10], expected[10] = {"graph": "echo"}, {"error": {"code": "CODE_INVALID_ARGUMENT"}}
    assert_includes(stub.call_many("ExecuteStream", requests), expected)


@pytest.mark.parametrize("kind", ["attachedBytes", "attachedString", "tensor"])
def test_large_payloads_travel_as_attachments(stub, kind):
    payload = b"0123456789abcdef" * 100_000
    extent = {"offset": 0, "size": len(payload)}
    tensor = {"dtype": "DTYPE_UINT8", "shape": [len(payload)], "attached_data": extent}
    x = {kind: tensor if kind == "tensor" else extent}
    stub.call("Submit", graph=ECHO)
    requests = [{"graph": "echo", "inputs": {"x": x}, "attachment_size": len(payload)}]
    requests += [{"chunk": encoded(part)} for part in (payload[:1000], payload[1000:])]
    head, *rest = stub.call_many("ExecuteStream", requests)

    chunks = [base64.b64decode(each["chunk"]) for each in rest]
    assert max(map(len, chunks)) <= 1 << 20
    assert sum(map(len, chunks)) == int(head["attachmentSize"])
    value = head["outputs"][0]["value"][kind]
    extent = value["attachedData"] if kind == "tensor" else value
    assert b"".join(chunks)[int(extent["offset"]) :][: int(extent["size"])] == payload


def test_executions_on_a_stream_are_cancelled_or_late(stub, graphs, gate):
    stub.call("Submit", graph_file=str(graphs / "blocking.yaml"))
    quick = {"graph": "blocking", "inputs": {"x": text("")}}
    with stub.open("ExecuteStream") as stream:
        stream.send({"graph": "blocking", "inputs": {"x": text(gate.path)}})
        gate.await_entry()
        stream.send(quick | {"id": 7})
        stream.send({"cancel": 7})
        stream.send(quick | {"deadline_seconds": 0})
        stream.send(quick | {"deadline_seconds": 3600})
        # Once the last request has been submitted, the daemon has read the cancellation too.
        eventually(
            lambda: stub.call("Describe", name="blocking")["graph"]["stats"]["submitted"] == "4"
        )
        gate.open()
        outputs = [stream.receive()["outputs"][0] for _ in range(4)]
    errors = [{"error": {"code": f"CODE_{code}"}} for code in ("CANCELLED", "DEADLINE_PASSED")]
    assert_includes(outputs, [{"value": text(gate.path)}, *errors, {"value": text("")}])


def test_an_actor_is_created_called_restarted_and_killed(stub, graphs):
    init = {"init": {"map": entries(gain=integer(3))}, "init_args": [text("first")]}
    actor = stub.call("CreateActor", actor=stage(graphs, "s", max_restarts=2, **init))["actor"]
    expected = {"name": "s", "state": "STATE_RUNNING", "node": "n0", "pid": int, "instance": int}
    assert_includes(actor, expected | {"failure": "", "restarts": 0, "maxRestarts": 2})
    assert actor["code"].endswith("stages.py:Stage")

    call = {"actor": "s", "method": "scale", "args": [integer(2)]}
    call["kwargs"] = entries(offset=integer(1))
    scaled = {"outputs": [{"name": "scale", "value": integer(7)}]}
    assert_includes(stub.call("Execute", call=call), scaled)
    appends = [{"call": {"actor": "s", "method": "append", "args": [integer(x)]}} for x in range(9)]
    items = stub.call_many("ExecuteStream", appends)[-1]["outputs"][0]["value"]["list"]["items"]
    assert_includes(items, [integer(x) for x in range(9)])

    stub.call("KillActor", name="s", restart=True)
    restarted = {"restarts": 1, "state": "STATE_RUNNING"}
    eventually(lambda: restarted.items() <= stub.call("Describe", name="s")["actor"].items())
    assert_includes(stub.call("Execute", call=call), scaled)
    actor = stub.call("Describe", name="s")["actor"]
    stub.call("KillActor", name="s", instance=actor["instance"])
    await_exit(actor["pid"])
    assert stub.call("List")["actors"] == []


def test_an_actor_can_be_created_without_a_name_or_without_waiting(stub, graphs):
    assert stub.call("CreateActor", actor={})["actor"]["name"]
    broken = {"name": "broken", "python": f"{graphs}/stages.py:Absent"}
    stub.call("CreateActor", actor=broken, no_wait=True)
    eventually(lambda: stub.call("Describe", name="broken")["actor"]["state"] == "STATE_FAILED")
    assert stub.call("Describe", name="broken")["actor"]["failure"]


def test_teardown_can_kill_the_actors_that_a_graph_used(stub, graphs):
    pid = stub.call("CreateActor", actor=stage(graphs, "kept"))["actor"]["pid"]
    stub.call("Submit", graph_file=str(graphs / "existing.yaml"))
    stub.call("Teardown", name="existing", kill_actors=True)
    await_exit(pid)


def test_a_session_owns_what_is_made_in_it_and_carries_its_logs(stub, graphs):
    with stub.open("OpenSession") as stream:
        session = stream.receive()["session"]
        pid = stub.call("CreateActor", actor=stage(graphs, "s"), session=session)["actor"]["pid"]
        name = stub.call("Submit", graph=ECHO, session=session)["name"]
        assert not stub.call("Describe", name=name)["graph"]["published"]
        assert stub.status("Execute", graph=name, inputs={"x": {}}) == 0
        stub.call("Execute", call={"actor": "s", "method": "say", "args": [text("hello")]})
        while b"hello\n" not in base64.b64decode(stream.receive()["log"]):
            pass
        log = {"actor": "s", "text": encoded(b"hello\n"), "droppedBytes": "0"}
        assert_includes(stub.call("GetLogs", name="s"), {"logs": [log]})
    await_exit(pid)
    eventually(lambda: stub.call("List")["graphs"] == [])


def test_list_describe_and_get_cluster(daemon, stub):
    instance = stub.call("Submit", graph=ECHO)["instance"]
    stub.call("Submit", graph=DOUBLE)
    stub.call("Execute", graph="echo", inputs={"x": integer(1)})
    listed = stub.call("List", stats=True)
    sizes = ["shmBytes", "shmBudgetBytes", "memoryBytes", "descriptors", "descriptorLimit"]
    graph = {"name": "echo", "state": "STATE_RUNNING", "published": True, "instance": instance}
    graph |= {"node": "n0", "failure": "", "actors": [{"name": "echo/glue", "code": ""}]}
    graph["stats"] = {"submitted": "1", "finished": "1", "failedOutputs": "0", "holdup": ""}
    expected = {
        "graphs": [{"name": "double"}, graph],
        "actors": [{"name": "double/glue"}, {"name": "echo/glue"}],
        "nodes": [{"name": "n0"}],
        "warnings": [],
    }
    assert_includes(listed, expected)
    assert all(int(listed["nodes"][0][size]) > 0 for size in sizes)

    described = stub.call("Describe", name="echo")
    assert_includes(described, {"graph": graph, "plan": {"name": "echo"}})
    stats = described["graph"]["stats"]
    assert_includes(stats["actors"], [{"name": "glue", "node": "n0"}])
    assert_includes(
        by_name(stats["channels"], "value"), {"x": {"readers": ["glue"], "values": "1"}}
    )

    [node] = stub.call("GetCluster")["cluster"]["nodes"]
    assert_includes(node, {"name": "n0", "address": daemon.address, "gpus": []})
    assert node["host"]
    assert node["whyNoGpus"]


def test_a_plan_is_made_for_a_given_cluster_and_starts_nothing(stub):
    graph = DOUBLE | {"actors": [{"name": "glue", "node": "far", "num_gpus": 0.5}]}
    cluster = {"nodes": [{"name": "near"}, {"name": "far", "gpus": ["GPU-77be"]}]}
    plan = stub.call("Plan", graph=graph, cluster=cluster)["plan"]
    defaults = {"maxInflight": 8, "maxUnfetchedBytes": str(1 << 30), "slotBytes": str(16 << 10)}
    defaults |= {"longWaitSeconds": 10, "fusion": "FUSION_AGGRESSIVE"}
    [x], [y] = plan["inputs"], plan["outputs"]
    expected = {
        "clientNode": "near",
        "actors": [{"name": "glue", "node": "far", "gpus": ["GPU-77be"], "gpuShare": 0.5}],
        "tasks": [{"name": "y", "actor": 0, "op": "add", "args": [x, x], "results": [y]}],
        "options": defaults,
    }
    assert_includes(plan, expected)
    assert_includes(plan["values"][x], {"name": "x", "origin": "ORIGIN_INPUT"})
    edges = {x: {"writer": -1, "reader": 0}, y: {"reader": -1, "transport": "TRANSPORT_TCP"}}
    assert_includes(by_name(plan["edges"], "value"), edges)
    assert stub.call("List")["actors"] == []


def test_a_plan_is_made_from_a_file(stub, graphs):
    plan = stub.call("Plan", graph_file=str(graphs / "hints.yaml"))["plan"]
    options = {"maxInflight": 3, "maxUnfetchedBytes": "1000000", "slotBytes": "1024"}
    options |= {"fusion": "FUSION_OFF", "longWaitSeconds": 30.5, "counters": False}
    assert_includes(plan, {"name": "hints", "options": options})
    [sharding] = stub.call("Plan", graph_file=str(graphs / "mesh.yaml"))["plan"]["shardings"]
    mesh = {"name": "m", "shape": [2, 2], "memoryBudget": "600000", "costs": {"byte": NUMBER}}
    assert_includes(sharding, {"mesh": mesh})
    assert set(by_name(sharding["choices"], "task")) == {"up", "h", "down"}


def test_a_graph_message_takes_constants_hints_collectives_and_folds(stub):
    row = {"list": {"items": [integer(1), integer(2)]}}
    hint = {"transport": "TRANSPORT_SHM", "device": "DEVICE_CPU", "static_shape": True}
    top = {"name": "top_k", "params": {"map": entries(k=integer(1))}}
    graph = {
        "name": "g",
        "actors": [{"name": "a"}, {"name": "b"}],
        "inputs": [{"name": "x", "dtype": "DTYPE_INT32", "shape": {"dims": [-1]}}],
        "constants": [{"name": "c", "value": row, "dtype": "DTYPE_INT32"}],
        "tasks": [
            {"name": "p", "actor": "a", "op": "relu", "args": ["x"], "with_tensor_transport": hint},
            {"name": "q", "actor": "b", "op": "add", "args": ["x", "c"]},
            {"name": "t", "op": "all_reduce", "args": ["p", "q"], "attrs": {"reduce": text("mul")}},
            {"name": "best", "op": "reduce", "args": ["p", "q"], "reducer": top},
        ],
        "outputs": ["t.1", "best"],
        "options": {"max_inflight": 2, "fusion": "FUSION_VERTICAL"},
    }
    stub.call("Submit", graph=graph)
    outputs = stub.call("Execute", graph="g", inputs={"x": row}, as_numbers=True)["outputs"]
    assert [output["value"]["tensor"]["numbers"] for output in outputs] == [[2, 8], [4]]
