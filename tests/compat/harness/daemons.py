"""Starts daemons, alone or as a cluster on the loopback interface."""

import json
import secrets
import signal
import socket
import subprocess

from harness.programs import TIMEOUT, eventually, run


class Daemon:
    """A `daglaned` that is listening. Its log goes to a file, so that it is free to write one."""

    def __init__(self, folder, *flags, **options):
        folder.mkdir()
        self.address_file, log = folder / "address", folder / "log"
        self.cache = folder / "cache"
        own = [f"--address-file={self.address_file}", f"--cache-dir={self.cache}"]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                ["daglaned", *own, *map(str, flags)],
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output} | options,
            )
        eventually(lambda: self.address_file.exists() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()
        self.address = self.address_file.read_text().strip()

    def stop(self, number=signal.SIGINT):
        """Sends a signal, and returns the exit status."""
        self.process.send_signal(number)
        return self.process.wait(TIMEOUT)


def free_ports(count):
    """Returns ports on 127.0.0.1 that nothing was using a moment ago."""
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def write_token(path):
    path.write_text(secrets.token_hex(32) + "\n")
    path.chmod(0o600)
    return path


def write_certificate(folder):
    """Returns the files of a self-signed certificate for 127.0.0.1, and of its key."""
    certificate, key = folder / "tls.crt", folder / "tls.key"
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"),
        *("-keyout", key, "-out", certificate, "-subj", "/CN=daglane"),
        *("-addext", "subjectAltName=IP:127.0.0.1"),
    )
    return certificate, key


class Cluster:
    """Daemons called n0, n1 and so on. Each has a TCP port and a Unix socket."""

    def __init__(self, start_daemon, folder, *flags):
        self._start_daemon, self._folder, self._flags = start_daemon, folder, flags
        self.token_file = write_token(folder / "token")
        self._file = folder / "cluster.json"
        self._file.write_text('{"nodes": []}')
        self.daemons = []

    def socket(self, index):
        return f"unix:{self._folder}/n{index}.sock"

    def add_node(self):
        """Starts one more daemon, and then lists it in the cluster file."""
        index = len(self.daemons)
        daemon = self._start_daemon(
            *(f"--node=n{index}", "--listen=127.0.0.1:0", f"--listen={self.socket(index)}"),
            *(f"--cluster={self._file}", f"--token-file={self.token_file}", *self._flags),
        )
        self.daemons.append(daemon)
        nodes = [{"name": f"n{i}", "address": each.address} for i, each in enumerate(self.daemons)]
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps({"nodes": nodes}))
        draft.replace(self._file)
