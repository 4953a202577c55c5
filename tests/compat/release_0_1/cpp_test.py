"""Runs C++ that was compiled against the frozen headers, with today's library and worker."""

import re

import pytest
from harness.compiler import compile_files, current_headers, link_flags
from harness.daemons import write_certificate, write_token
from harness.json_output import trace_mentions
from harness.programs import run

from release_0_1.files import ACTOR_SOURCES, CLIENT_SOURCES, HEADERS

CASES = [
    case
    for source in CLIENT_SOURCES
    for case in re.findall(r"^CASE\((\w+)\)", source.read_text(), re.MULTILINE)
]
CASES_WITH_OWN_TESTS = {"ConnectsOverTls", "FailsOnPurpose", "WritesATrace"}


@pytest.fixture(scope="module")
def client(actor_library, tmp_path_factory):
    """Returns a function that runs one case of the client program."""
    program = tmp_path_factory.mktemp("client") / "client"
    compile_files(CLIENT_SOURCES, [HEADERS], "-o", program, *link_flags())
    return lambda case, *args, **options: run(program, case, actor_library.parent, *args, **options)


@pytest.mark.parametrize("case", [case for case in CASES if case not in CASES_WITH_OWN_TESTS])
def test_client(client, daemon, case):
    assert client(case).stdout == "passed\n"


def test_a_false_requirement_fails_its_case(client):
    assert "this is false" in client("FailsOnPurpose", status=1).stderr


def test_a_client_writes_a_trace(client):
    client("WritesATrace")
    assert trace_mentions("trace.json", "traced")


def test_a_client_connects_over_tls(client, start_daemon, tmp_path):
    token, (certificate, key) = write_token(tmp_path / "token"), write_certificate(tmp_path)
    daemon = start_daemon(
        *("--listen=127.0.0.1:0", f"--token-file={token}"),
        *(f"--tls-cert={certificate}", f"--tls-key={key}"),
    )
    assert client("ConnectsOverTls", daemon.address, token, certificate).stdout == "passed\n"


@pytest.mark.parametrize("sources", [ACTOR_SOURCES, CLIENT_SOURCES], ids=["actors", "client"])
def test_the_sources_compile_against_todays_headers(sources):
    done = compile_files(sources, current_headers(), "-fsyntax-only", status=None)
    assert done.returncode == 0, done.stderr
