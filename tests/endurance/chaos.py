"""Kills and freezes workers, clients and daemons at random."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

from tests.endurance.holdings import descriptors, mappings
from tests.support.programs import PATIENCE, ROOT, eventually

FAULTS = int(os.environ.get("DAGLANE_FAULTS", "60"))
SEED = int(os.environ.get("DAGLANE_SEED", "0"))
PEER_TIMEOUT = 1
NODES, CLIENTS = range(2), range(3)


class Chaos:
    def __init__(self, cluster, folder, client):
        """`client` is the module that each client runs."""
        self.client = client
        self.cluster, self.folder, self.rng = cluster, folder, random.Random(SEED)
        self.clients = {}
        self.struck, self.phases, self.checked = Counter(), Counter(), 0
        self.at_rest = descriptors(cluster.daemons[0].process.pid)

    def run(self):
        try:
            while (done := self.struck.total()) < FAULTS:
                for slot in CLIENTS:
                    self.start_client(slot)
                while self.struck.total() < min(done + 50, FAULTS):
                    time.sleep(self.rng.random() / 6)
                    self.strike()
                    self.check_alive()
                self.settle()
        finally:
            for client in self.clients.values():
                client.kill()
        print(f"\n{self.struck}\nClients were {self.phases}; {self.checked} results checked.")

    def start_client(self, slot):
        (self.folder / f"c{slot}.status").write_text("starting 0")
        arguments = (
            f"c{slot}",
            self.folder,
            str(self.rng.random()),
            *map(self.cluster.socket, NODES),
        )
        self.clients[slot] = subprocess.Popen(
            [sys.executable, "-m", self.client, *arguments], cwd=ROOT
        )

    def status(self, slot):
        phase, checked = (self.folder / f"c{slot}.status").read_text().split()
        return phase, int(checked)

    def kill_client(self, slot):
        self.clients[slot].kill()
        assert self.clients[slot].wait(PATIENCE) == -signal.SIGKILL
        self.checked += self.status(slot)[1]

    def strike(self):
        [whom] = self.rng.choices(["worker", "client", "daemon"], [6, 2, 2])
        how, node, slot = (
            self.rng.choice(["killed", "frozen"]),
            self.rng.choice(NODES),
            self.rng.choice(CLIENTS),
        )
        pids = {
            "worker": self.cluster.workers(node),
            "client": [self.clients[slot].pid],
            "daemon": [self.cluster.daemons[node].process.pid],
        }[whom]
        if not pids:
            return
        pid = self.rng.choice(pids)
        self.phases.update(self.status(each)[0] for each in CLIENTS)
        try:
            os.kill(pid, signal.SIGKILL if how == "killed" else signal.SIGSTOP)
        except ProcessLookupError:
            return
        if how == "frozen":
            time.sleep(1.3 * PEER_TIMEOUT if self.rng.random() < 0.08 else self.rng.random() / 10)
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
        elif whom == "client":
            self.kill_client(slot)
            self.start_client(slot)
        elif whom == "daemon":
            self.cluster.restart(node)
        self.struck[f"{whom}s {how}"] += 1

    def check_alive(self):
        assert [client.poll() for client in self.clients.values()] == [None] * len(CLIENTS)
        assert [daemon.process.poll() for daemon in self.cluster.daemons] == [None] * len(NODES)

    def settle(self):
        """Once left alone, every client gets results again. Once they go, nothing is left."""
        for slot in CLIENTS:
            before = self.status(slot)[1]
            eventually(
                lambda slot=slot, before=before: (
                    self.check_alive() or self.status(slot)[1] > before
                ),
                2 * PATIENCE,
            )
        for slot in CLIENTS:
            self.kill_client(slot)
        eventually(self.is_empty)
        for node in NODES:
            with contextlib.suppress(AssertionError):
                eventually(lambda node=node: not self.leaks(node))
            assert not (leaks := self.leaks(node)), leaks

    def is_empty(self):
        [screen] = self.cluster(
            0, "top", "--count=1", "--interval=0.001", "--json"
        ).stdout.splitlines()
        seen = json.loads(screen)
        for graph in seen["graphs"]:
            if "@" not in graph["name"]:
                self.cluster(0, "teardown", graph["name"], status=None)
        return not seen["graphs"] and [node["shm_bytes"] for node in seen["nodes"]] == [0] * len(
            NODES
        )

    def leaks(self, node):
        pid = self.cluster.daemons[node].process.pid
        # gRPC keeps two connections each way between the daemons, one of them for heartbeats.
        # The first call through gRPC, such as a fence, makes an epoll instance for all later ones.
        more = descriptors(pid) - self.at_rest - Counter(socket=4, anon_inode=1)
        kept = [kind for kind in more if not kind.startswith(str(self.cluster.folder))]
        return self.cluster.workers(node) + mappings(pid) + kept
