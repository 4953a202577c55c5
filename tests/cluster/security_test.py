"""Who is let in over TCP."""

import contextlib
import os
import re
import socket

import pytest

import daglane
from daglane import exceptions
from tests.cluster.chains import chain, chain_file, on
from tests.support.cluster import certificate
from tests.support.programs import PATIENCE, ROOT, Daemon, json_lines, run

UNAUTHENTICATED = 64 + 16


def grpcurl(address, method, *flags, status=0):
    protos = ["daglane/internal/peer.proto", "grpc/health/v1/health.proto"]
    sources = ["-import-path", ROOT / "proto", *(f"-proto={each}" for each in protos)]
    return run(
        "grpcurl", "-plaintext", *sources, *flags, "-d", "{}", address, method, status=status
    )


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--listen=127.0.0.1:0", "TCP needs a token"),
        ("--listen=127.0.0.1:0 --token-file=short", "at least 16"),
        ("--listen=127.0.0.1:0 --token-file=missing", "'missing': cannot open it"),
        ("--listen=0.0.0.0:0 --token-file=token", "--allow-plaintext"),
        ("--listen=[::]:0 --token-file=token", "--allow-plaintext"),
        ("--listen=127.0.0.1:0 --token-file=token --tls-cert=token", "--tls-key"),
        ("--listen=127.0.0.1:0 --token-file=token --tls-cert=token --tls-key=token", "not in PEM"),
        ("--listen=127.0.0.1:0 --listen=127.0.0.1:0", "but no more"),
        ("--peer-timeout=nan", "from 1 to 86400 seconds"),
        ("--listen=127.0.0.1:70000", "HOST:PORT"),
        ("--cluster=peers.yaml --node=n1 --token-file=token", "no address for node 'n1'"),
        ("--cluster=bad.yaml", "bad.yaml:1:29: "),
        ("--cluster=peers.yaml --peers=a:1", "excludes"),
    ],
)
def test_a_daemon_refuses_to_start_unsafely(tmp_path, flags, said):
    (tmp_path / "short").write_text("hunter2")
    (tmp_path / "token").write_text("correct-horse-battery")
    (tmp_path / "peers.yaml").write_text("nodes: [{name: n0, address: '127.0.0.1:1'}]")
    (tmp_path / "bad.yaml").write_text("nodes: [{name: n0, address: 'unix:/a'}]")
    refusal = run("daglaned", *flags.split(), cwd=tmp_path, status=2).stderr
    assert said in refusal
    assert "hunter2" not in refusal
    assert "horse" not in refusal


def test_every_call_but_health_needs_the_token(start_cluster):
    cluster = start_cluster(1)
    address, token = cluster.daemons[0].address, cluster.token_file.read_text()
    methods = [
        f"daglane.{package}.{service}/{method}"
        for package, file in [("v1", "service"), ("internal", "peer")]
        for service, body in re.findall(
            r"^service (\w+) {(.*?)^}",
            (ROOT / f"proto/daglane/{package}/{file}.proto").read_text(),
            re.MULTILINE | re.DOTALL,
        )
        for method in re.findall(r"rpc (\w+)", body)
    ]
    assert len(methods) > 15
    for method in methods:
        grpcurl(address, method, status=UNAUTHENTICATED)
    for wrong in ("", token[:-1], token + "0", token.upper()):
        grpcurl(address, methods[0], "-H", f"authorization: Bearer {wrong}", status=UNAUTHENTICATED)
    assert "Unauthenticated" in run("grpcurl", "-plaintext", address, "list", status=1).stderr
    assert "SERVING" in grpcurl(address, "grpc.health.v1.Health/Check").stdout
    grpcurl(address, "daglane.v1.Daglane/List", "-H", f"authorization: Bearer {token}")
    assert token not in cluster.log(0)


def test_clients_say_what_is_wrong_with_their_token(start_cluster, tmp_path, monkeypatch):
    cluster = start_cluster(1)
    daemon = cluster.daemons[0]
    (tmp_path / "wrong").write_text("w" * 32)
    assert "needs a token" in daemon("ping", status=1).stderr
    assert (
        "refused the token" in daemon("list", "--token-file", tmp_path / "wrong", status=1).stderr
    )
    with pytest.raises(exceptions.DaemonError, match="refused the token"):
        daglane.init(daemon.address, token_file=tmp_path / "wrong")
    monkeypatch.setenv("DAGLANE_TOKEN_FILE", str(cluster.token_file))
    daemon("ping")
    daglane.init(daemon.address)
    assert on(0).echo.remote(1).get() == 1

    cluster.token_file.write_text("another-token-entirely")
    stranger = Daemon(tmp_path, "--listen=127.0.0.1:0", "--node=n9", f"--cluster={cluster.file}")
    assert "node 'n0' at 127.0.0.1" in (shown := stranger("nodes").stdout)
    assert "refused the token" in shown
    stranger.stop()


def test_an_actor_reaches_a_daemon_that_has_no_unix_socket(tmp_path):
    (tmp_path / "token").write_text("t" * 32)
    cert, key = certificate(tmp_path, "node")
    flags = [
        "--node=n0",
        "--listen=127.0.0.1:0",
        "--token-file=token",
        f"--tls-cert={cert}",
        f"--tls-key={key}",
    ]
    daemon = Daemon(tmp_path, *flags, cwd=tmp_path)
    daglane.init(daemon.address, token_file=tmp_path / "token", tls_ca=cert)
    assert on(0).apply.remote(lambda other: other.echo.remote(1).get(), on(0)).get() == 1
    daglane.shutdown()
    daemon.stop()


def test_tls_covers_clients_and_peers(start_cluster, tmp_path, monkeypatch):
    cert, key = certificate(tmp_path, "cluster")
    other, other_key = certificate(tmp_path, "other")
    cluster = start_cluster(2, f"--tls-cert={cert}", f"--tls-key={key}")
    monkeypatch.setenv("DAGLANE_TOKEN_FILE", str(cluster.token_file))
    daemon = cluster.daemons[0]
    done = daemon("run", chain_file(tmp_path, [1, 0]), "--input", "x=1", "--json", "--tls-ca", cert)
    assert json_lines(done) == [{"y": 1}]
    daemon("list", status=1)
    assert "certificate" in daemon("list", "--tls-ca", other, status=1).stderr.lower()
    monkeypatch.delenv("DAGLANE_TOKEN_FILE")
    assert "needs a token" in daemon("list", "--tls-ca", cert, status=1).stderr

    mismatched = [
        "--listen=127.0.0.1:0",
        f"--token-file={cluster.token_file}",
        f"--tls-cert={cert}",
    ]
    assert (
        "Does the key belong"
        in run("daglaned", *mismatched, f"--tls-key={other_key}", status=1).stderr
    )


def test_a_daemon_of_another_version_is_refused(start_cluster):
    cluster = start_cluster(1)
    headers = [
        "-H",
        f"authorization: Bearer {cluster.token_file.read_text()}",
        "-H",
        "daglane-peer: 0",
    ]
    for method in ("internal.Peer/Survey", "internal.Peer/RunPart", "v1.Daglane/OpenSession"):
        said = grpcurl(
            cluster.daemons[0].address, f"daglane.{method}", *headers, status=64 + 14
        ).stderr
        assert re.search("node 'n0' runs Daglane .* not version 0. Run one release", said)


def test_a_port_that_is_taken_is_refused(start_cluster):
    cluster = start_cluster(1)
    flags = [f"--listen={cluster.daemons[0].address}", f"--token-file={cluster.token_file}"]
    assert "Address already in use" in run("daglaned", *flags, status=1).stderr


def test_junk_and_silence_on_a_data_port_hurt_no_graph(cluster):
    actors = on(1), on(2)
    running = chain(*actors)
    port = int(re.search(r"data on port (\d+)", cluster.log(2))[1])
    callers = [socket.create_connection(("127.0.0.1", port), PATIENCE) for _ in range(100)]
    for size, caller in enumerate(callers[:90]):
        caller.sendall(os.urandom(3 * size))
    assert chain(*actors).execute(1).get() == 1
    for caller in callers:
        with caller, contextlib.suppress(ConnectionResetError):
            # It gets a challenge, and then nothing.
            assert len(caller.makefile("rb").read()) == 32
    assert running.execute(2).get() == 2
