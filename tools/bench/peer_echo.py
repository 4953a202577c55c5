"""An echo between two Python processes through a peer: `peer_echo.py iceoryx2|dora echo`.

The program starts itself again for each process that the peer needs. Start it through isolated.py.
"""

import ctypes
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tools.bench.python_graphs import timed


def report(once: Callable[[int], None]) -> None:
    print("figures:", json.dumps(timed(once)), flush=True)


class Iceoryx2Ends:
    """Publishes numbers on one service, and spins for those of another."""

    def __init__(self, sends: str, receives: str) -> None:
        iox2 = importlib.import_module("iceoryx2")
        self._node = iox2.NodeBuilder.new().create(iox2.ServiceType.Ipc)
        outgoing, incoming = (
            self._node.service_builder(iox2.ServiceName.new(name))
            .publish_subscribe(ctypes.c_int64)
            .open_or_create()
            for name in (sends, receives)
        )
        self._publisher = outgoing.publisher_builder().create()
        self._subscriber = incoming.subscriber_builder().create()

    def send(self, number: int) -> None:
        self._publisher.send_copy(ctypes.c_int64(number))

    def receive(self) -> int:
        while (sample := self._subscriber.receive()) is None:
            pass
        return int(sample.payload().contents.value)


def iceoryx2_client() -> None:
    prefix = os.urandom(8).hex()
    ends = Iceoryx2Ends(f"{prefix}/request", f"{prefix}/reply")

    def once(number: int) -> None:
        ends.send(number)
        assert ends.receive() == number

    with subprocess.Popen([sys.executable, __file__, "iceoryx2_server", prefix]):
        ends.receive()
        report(once)
        ends.send(-1)


def iceoryx2_server() -> None:
    ends = Iceoryx2Ends(f"{sys.argv[2]}/reply", f"{sys.argv[2]}/request")
    # The first number says that it is listening, and a negative one ends it.
    number = 0
    while number >= 0:
        ends.send(number)
        number = ends.receive()


def dora_dataflow() -> None:
    def node(role: str, peer: str) -> dict[str, object]:
        ends = {"inputs": {"in": f"{peer}/out"}, "outputs": ["out"]}
        return {"id": role, "path": sys.executable, "args": f"{__file__} {role}", **ends}

    nodes = [node("dora_client", "dora_server"), node("dora_server", "dora_client")]
    with tempfile.TemporaryDirectory() as folder:
        dataflow = Path(folder, "echo.yml")
        dataflow.write_text(json.dumps({"nodes": nodes}))
        subprocess.run([Path(sys.executable).with_name("dora"), "run", dataflow], check=True)


def dora_client() -> None:
    node = importlib.import_module("dora").Node()

    def once(number: int) -> None:
        payload = number.to_bytes(8, "little")
        node.send_output("out", payload)
        assert node.next()["value"].buffers()[1].to_pybytes() == payload

    report(once)


def dora_server() -> None:
    node = importlib.import_module("dora").Node()
    while (event := node.next())["type"] == "INPUT":
        node.send_output("out", event["value"])


ROLES = {
    "iceoryx2": iceoryx2_client,
    "iceoryx2_server": iceoryx2_server,
    "dora": dora_dataflow,
    "dora_client": dora_client,
    "dora_server": dora_server,
}

if __name__ == "__main__":
    ROLES[sys.argv[1]]()
