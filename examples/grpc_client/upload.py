"""Sends a folder of code and weights to a daemon, and publishes a graph that runs them."""

import contextlib
import hashlib
import queue
import sys
from collections.abc import Iterator
from pathlib import Path

import grpc

from daglane.v1 import graph_pb2, service_pb2, service_pb2_grpc, value_pb2

CHUNK_BYTES = 1 << 20


@contextlib.contextmanager
def uploaded(daemon: service_pb2_grpc.DaglaneStub, folder: Path) -> Iterator[str]:
    """Gives the root of the copies on the daemon's node. Submit their graph inside the block."""
    contents = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    files = [
        {"path": bytes(path), "size": len(content), "sha256": hashlib.sha256(content).digest()}
        for path, content in contents.items()
    ]
    requests: queue.Queue[service_pb2.SendFilesRequest | None] = queue.Queue()
    responses = daemon.SendFiles(iter(requests.get, None))
    try:
        requests.put(service_pb2.SendFilesRequest(files=files))
        # The daemon asks only for what its cache lacks.
        for position in next(responses).missing:
            content = list(contents.values())[position]
            for start in range(0, len(content), CHUNK_BYTES):
                chunk = content[start : start + CHUNK_BYTES]
                requests.put(service_pb2.SendFilesRequest(chunk=chunk))
        yield next(responses).root
    finally:
        requests.put(None)


def graph_in(folder: str) -> graph_pb2.GraphDef:
    actor = {"python": f"{folder}/scale.py:Scale", "runtime_env": {"working_dir": folder}}
    return graph_pb2.GraphDef(
        name="scale",
        actors=[{"name": "model", **actor}],
        inputs=[{"name": "x"}],
        tasks=[{"name": "y", "actor": "model", "method": "apply", "args": ["x"]}],
        outputs=["y"],
    )


def main(address: str) -> None:
    folder = Path(__file__).resolve().parent / "model"
    with grpc.insecure_channel(address) as channel:
        daemon = service_pb2_grpc.DaglaneStub(channel)
        with uploaded(daemon, folder) as root:
            graph = graph_in(f"{root}{folder}")
            daemon.Submit(service_pb2.SubmitRequest(graph=graph, files=root, replace=True))
        inputs = {"x": value_pb2.Value(float_value=4)}
        [y] = daemon.Execute(service_pb2.ExecuteRequest(graph=graph.name, inputs=inputs)).outputs
        print(y.value.float_value)
        daemon.Teardown(service_pb2.TeardownRequest(name=graph.name))


if __name__ == "__main__":
    main(sys.argv[1])
