"""Runs a command as a client of n0, among local daemons.

Usage: `local_cluster.py [--tls] SIZE COMMAND...`
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def use_tls(folder: Path) -> list[str]:
    """Returns the daemons' flags."""
    certificate, key = folder / "tls.crt", folder / "tls.key"
    command = "openssl req -x509 -nodes -subj /CN=bench -addext subjectAltName=IP:127.0.0.1"
    files = ["-out", str(certificate), "-keyout", str(key)]
    subprocess.run([*command.split(), *files], capture_output=True, check=True)
    os.environ["DAGLANE_TLS_CA"] = str(certificate)
    return [f"--tls-cert={certificate}", f"--tls-key={key}"]


def run(folder: Path, has_tls: bool, size: int, command: list[str]) -> int:
    cluster, token = folder / "cluster.json", folder / "token"
    cluster.write_text("{}")
    token.write_text(secrets.token_hex(16))
    os.environ["DAGLANE_TOKEN_FILE"] = str(token)
    flags = ["--listen=127.0.0.1:0", f"--cluster={cluster}", f"--cache-dir={folder}/cache"]
    flags += use_tls(folder) if has_tls else []
    files = [folder / f"n{index}" for index in range(size)]
    daemons = [
        subprocess.Popen(["daglaned", f"--node={each.name}", f"--address-file={each}", *flags])
        for each in files
    ]
    try:
        while not all(map(Path.exists, files)):
            if any(daemon.poll() is not None for daemon in daemons):
                return 1
            time.sleep(0.01)
        nodes = [{"name": each.name, "address": each.read_text().strip()} for each in files]
        cluster.write_text(json.dumps({"nodes": nodes}))
        return subprocess.call(command, env=os.environ | {"DAGLANE_ADDRESS": nodes[0]["address"]})
    finally:
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()


if __name__ == "__main__":
    wants_tls = sys.argv[1] == "--tls"
    count, *client = sys.argv[1 + wants_tls :]
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(run(Path(scratch), wants_tls, int(count), client))
