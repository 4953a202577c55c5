"""Several daemons that know each other."""

import json
import os
import secrets
import signal
from pathlib import Path

from tests.support.programs import PATIENCE, Daemon, daglane, run, started


class Cluster:
    """Nodes n0, n1 and so on, on loopback or on the machines of a Network.

    In `flags`, {folder} stands for a daemon's own.
    `variables` gives what to add to each daemon's environment.
    """

    def __init__(self, folder, size, *flags, network=None, variables=lambda _index: {}):
        self.folder, self.flags, self.network = folder, flags, network
        self.variables = variables
        self.token_file = folder / "token"
        self.token_file.write_text(secrets.token_hex(16))
        self.file = folder / "cluster.json"
        self.file.write_text("{}")
        hosts = network.hosts if network else ["127.0.0.1"] * size
        self.daemons = [self._start(index, f"{hosts[index]}:0") for index in range(size)]
        self.list({f"n{index}": each.address for index, each in enumerate(self.daemons)})

    def list(self, addresses):
        nodes = [{"name": name, "address": address} for name, address in addresses.items()]
        self.file.write_text(json.dumps({"nodes": nodes}))

    def within(self, index):
        return self.network.within(index) if self.network else []

    def socket(self, index):
        return f"unix:{self.folder}/n{index}/d.sock"

    def cache(self, index):
        return self.folder / f"n{index}/cache"

    def log(self, index):
        return (self.folder / f"n{index}/log").read_text()

    def __call__(self, index, *args, **options):
        return daglane(*args, "--address", self.socket(index), **options)

    def listing(self, index=0):
        return json.loads(self(index, "list", "--json").stdout)

    def workers(self, index):
        """The PIDs of that daemon's."""
        parent = str(self.daemons[index].process.pid)
        return [pid for pid in started() if status_of(pid, "PPid") == parent]

    def holdings(self, index):
        """What that daemon has that belongs to graphs: workers, channels and copies of files."""
        pid = self.daemons[index].process.pid
        maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
        shared = [line for line in maps if "daglane-channel" in line]
        return self.workers(index) + shared + list(self.cache(index).glob("*/trees/*"))

    def signal(self, index, number):
        os.kill(self.daemons[index].process.pid, number)

    def restart(self, index):
        self.daemons[index].process.wait(PATIENCE)
        self.daemons[index] = self._start(index, self.daemons[index].address)

    def stop(self):
        for daemon in self.daemons:
            daemon.process.send_signal(signal.SIGCONT)
            daemon.process.send_signal(signal.SIGINT)
        statuses = [daemon.process.wait(PATIENCE) for daemon in self.daemons]
        assert set(statuses) <= {0, -signal.SIGKILL}, list(map(self.log, range(len(statuses))))

    def _start(self, index, address):
        folder = self.folder / f"n{index}"
        folder.mkdir(exist_ok=True)
        with (folder / "log").open("w") as log:
            return Daemon(
                folder,
                *(f"--node=n{index}", f"--listen={address}", f"--listen={self.socket(index)}"),
                *(f"--cluster={self.file}", f"--token-file={self.token_file}"),
                f"--cache-dir={self.cache(index)}",
                *(flag.replace("{folder}", str(folder)) for flag in self.flags),
                *["--allow-plaintext"] * bool(self.network),
                within=self.within(index),
                stderr=log,
                env=os.environ | self.variables(index),
            )


def status_of(pid, field):
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return None
    return dict(line.split(":\t", 1) for line in lines if ":\t" in line).get(field)


def certificate(folder, name, hosts=("127.0.0.1",)):
    """The paths of a new certificate for those addresses, and of its key."""
    paths = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    subject = "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:" + ",IP:".join(hosts)
    run(*command.split(), *subject, "-out", paths[0], "-keyout", paths[1])
    return paths
