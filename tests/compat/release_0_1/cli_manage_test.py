"""Uses the commands that publish, inspect and end graphs on a running daemon."""

import json
import os
import signal

import pytest
from harness.json_output import NUMBER, assert_includes, by_name, trace_mentions
from harness.programs import (
    TIMEOUT,
    await_exit,
    cli,
    cli_json,
    cli_lines,
    eventually,
    inputs,
    is_running,
    run,
    start,
)

import daglane
from release_0_1.actors import Worker

OPTIONAL_NUMBER = (NUMBER, type(None))
RATES = dict.fromkeys(["rate", "p50", "p99"], OPTIONAL_NUMBER)


def test_all_report_one_version():
    assert daglane.__version__ in cli("--version").stdout
    assert daglane.__version__ in run("daglaned", "--version").stdout


def test_a_graph_is_submitted_listed_described_and_torn_down(daemon, graphs):
    assert_includes(cli_json("list"), {"graphs": [], "actors": []})
    assert_includes(cli_json("submit", graphs / "checked.yaml"), {"name": "checked"})
    cli("submit", graphs / "checked.yaml", status=1)

    actor = {"state": "running", "node": "n0", "pid": int, "restarts": 0, "failure": ""}
    actors = [actor | {"name": "checked/a", "code": str}, actor | {"name": "checked/b", "code": ""}]
    graph = {"name": "checked", "state": "running", "published": True, "actors": actors}
    listed = cli_json("list")
    assert_includes(listed, {"graphs": [graph | {"failure": "", "holdup": ""}], "actors": actors})
    assert_includes(cli_json("describe", "checked"), graph | {"plan": {"edges": list}})
    assert_includes(cli_json("describe", "checked/a"), actors[0])
    assert "checked" in cli("list").stdout
    assert "checked" in cli("describe", "checked").stdout

    pid = listed["actors"][0]["pid"]
    assert is_running(pid)
    cli("teardown", "checked")
    await_exit(pid)
    assert_includes(cli_json("list"), {"graphs": [], "actors": []})


def test_a_graph_is_published_under_the_name_in_its_file(daemon, graphs, actor_library):
    assert cli("submit", graphs / "classify.yaml").stdout == "classifier\n"


def test_an_unknown_name_or_an_absent_daemon_has_the_status_1(daemon, sockets):
    for command in ("exec", "describe", "logs", "teardown"):
        assert cli(command, "unknown", status=1).stderr
    cli("ping")
    for command in ("ping", "list"):
        cli(command, "--address", f"unix:{sockets}/absent.sock", status=1)


def test_teardown_ends_an_existing_actor_only_when_asked(daemon, graphs):
    actors = [Worker.options(name=name, lifetime="detached").remote() for name in ("kept", "other")]
    kept, other = daglane.get([actor.pid.remote() for actor in actors])
    cli("submit", graphs / "existing.yaml")
    cli("teardown", "existing")
    assert actors[0].pid.remote().get() == kept
    cli("submit", graphs / "existing.yaml")
    cli("teardown", "existing", "--kill-actors")
    await_exit(kept)
    cli("teardown", "other")
    await_exit(other)


def test_a_graph_that_has_failed_stays_listed(daemon, graphs):
    cli("submit", graphs / "echo.yaml")
    os.kill(cli_json("describe", "echo/ops")["pid"], signal.SIGKILL)
    eventually(lambda: cli_json("describe", "echo")["state"] == "failed")
    assert cli_json("list")["graphs"][0]["failure"]
    cli("exec", "echo", *inputs(x=1), status=1)
    cli("teardown", "echo")
    assert cli_json("list")["graphs"] == []


def test_logs_outlast_their_actor(daemon, graphs):
    cli("submit", graphs / "checked.yaml")
    cli("exec", "checked", *inputs(x=12345))
    eventually(lambda: "12345" in cli("logs", "checked").stdout)
    cli("teardown", "checked")
    expected = {"logs": [{"actor": "checked/a", "text": "12345\n", "dropped_bytes": 0}]}
    assert_includes(cli_json("logs", "checked/a"), expected)


def test_top_and_describe_count_exactly(daemon, graphs):
    cli("submit", graphs / "checked.yaml")
    cli("submit", graphs / "hints.yaml")
    cli("exec", "checked", *inputs(x=1), "--repeat", 4)
    cli("exec", "checked", *inputs(x=-1), status=1)

    def actors_have_finished():
        return {each["executions"] for each in cli_json("describe", "checked")["stats"]["actors"]}

    eventually(lambda: actors_have_finished() == {5})
    screens = cli_lines("top", "checked", "--count", 2, "--interval", 0.01)
    limits = ["shm_bytes", "shm_budget_bytes", "descriptors", "descriptor_limit"]
    node = {"name": "n0"} | dict.fromkeys(limits, int)
    totals = {"submitted": 5, "finished": 5, "failed_outputs": 1, "holdup": ""} | RATES
    graph = {"name": "checked", "state": "running", "stats": totals}
    assert_includes(screens, [{"nodes": [node], "graphs": [graph]}] * 2)

    stats = screens[0]["graphs"][0]["stats"]
    actor = {"node": "n0", "executions": 5, "busy_seconds": NUMBER, "busy_share": OPTIONAL_NUMBER}
    actor |= {"activity": str, "doing": str, "seconds": NUMBER} | RATES
    assert_includes(by_name(stats["actors"]), {"a": actor, "b": actor})
    channel = {"writer": "a", "readers": ["b"], "values": 5, "bytes": int, "queued": 0}
    channel |= {"byte_rate": OPTIONAL_NUMBER, "depth": int}
    assert_includes(by_name(stats["channels"], "value"), {"checked": channel})

    assert cli_json("describe", "hints")["stats"] is None
    assert "hints" in cli("top", "--count", 1, "--interval", 0.01).stdout


def test_describe_shows_what_holds_up_an_execution(daemon, graphs, gate):
    cli("submit", graphs / "blocking.yaml")
    command = start("daglane", "exec", "blocking", "--json", *inputs(x=gate.path))
    gate.await_entry()
    stats = cli_json("describe", "blocking")["stats"]
    assert_includes(stats, {"submitted": 1, "finished": 0, "actors": [{"activity": "running"}]})
    assert stats["holdup"]
    gate.open()
    assert json.loads(command.communicate(timeout=TIMEOUT)[0]) == {"y": gate.path}


def test_a_running_graph_is_traced(daemon, graphs):
    graph = daglane.load_graph(graphs / "checked.yaml", lifetime="detached")

    def trace_has_the_task():
        tracer = start("daglane", "trace", "checked", "trace.json", "--seconds", 0.1)
        while tracer.poll() is None:
            daglane.get(graph.execute(1))
        tracer.communicate()
        assert tracer.returncode == 0
        return trace_mentions("trace.json", "checked")

    eventually(trace_has_the_task)


def test_nodes(daemon):
    expected = {"nodes": [{"name": "n0", "address": daemon.address, "gpus": []}]}
    assert_includes(cli_json("nodes", "--wait", 60), expected)
    assert "n0" in cli("nodes").stdout


def test_doctor_passes_an_installation_and_fails_an_absent_daemon(sockets):
    findings = cli_json("doctor")["findings"]
    keys = dict.fromkeys(["verdict", "node", "check", "found", "remedy"], str)
    assert_includes(findings, [keys] * len(findings))
    assert "ok" in {finding["verdict"] for finding in findings}
    findings = cli_json("doctor", "--address", f"unix:{sockets}/absent.sock", status=1)["findings"]
    assert "problem" in {finding["verdict"] for finding in findings}


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_a_completion_script_is_printed(shell):
    assert "daglane" in cli("completion", shell).stdout


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("tear", "teardown"),
        ("run --rep", "--repeat"),
        ("plan --format mer", "mermaid"),
        ("exec ec", "echo"),
    ],
)
def test_bash_completes_commands_flags_choices_and_names(daemon, graphs, typed, expected):
    cli("submit", graphs / "echo.yaml")
    # It calls the registered function as Bash does when Tab is pressed.
    script = """
        source <(daglane completion bash)
        COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDS=($1)
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        [[ $(complete -p daglane) =~ -F\\ ([^ ]+) ]]
        "${BASH_REMATCH[1]}" daglane "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}"
    """
    assert expected in run("bash", "-c", script, "bash", f"daglane {typed}").stdout.split()
