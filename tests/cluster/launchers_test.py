"""Daemons that learn their peers from Slurm or from DNS."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.chains import chain_file
from tests.support.programs import (
    PATIENCE,
    ROOT,
    Daemon,
    daglane,
    eventually,
    json_lines,
    run,
    started,
)

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port=7001 CPUs=8
NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port=7002 CPUs=8
PartitionName=all Nodes=node[1-2] Default=YES
"""


@pytest.fixture
def slurm(network, sockets, monkeypatch):
    """What to put before a command to run it beside a Slurm of two nodes.

    That Slurm checks nobody's identity, so it runs only in a namespace of its own.
    """
    if not network or not shutil.which("slurmctld"):
        pytest.skip("this needs Slurm's programs and network namespaces")
    conf = sockets / "slurm.conf"
    conf.write_text(SLURM_CONF.format(host=socket.gethostname().split(".")[0], folder=sockets))
    monkeypatch.setenv("SLURM_CONF", str(conf))
    within = network.within(0)
    commands = [["slurmctld"], ["slurmd", "-N", "node1"], ["slurmd", "-N", "node2"]]
    servers = [subprocess.Popen([*within, *command, "-D"]) for command in commands]
    eventually(lambda: run(*within, "sinfo", "-h", "-o", "%D %t").stdout == "2 idle\n")
    yield within
    for server in servers:
        server.terminate()
        server.wait(PATIENCE)


def test_the_sbatch_example_runs_a_graph_across_its_allocation(slurm, tmp_path):
    example = ROOT / "examples/slurm"
    job = ["sbatch", "--wait", f"--chdir={tmp_path}", "--output=log", example / "job.sbatch"]
    run(*slurm, *job, sys.executable, example / "relay.py")
    assert "The list went through node1, node2" in (tmp_path / "log").read_text()
    assert os.listdir(tmp_path) == ["log"]
    eventually(lambda: not started("daglaned"))

    assert "TCP needs a token" in run(*slurm, "srun", "--nodes=2", "daglaned", status=2).stderr
    crowded = run(*slurm, "srun", "--nodes=2", "--ntasks=4", "--overcommit", "daglaned", status=2)
    assert "--ntasks-per-node=1" in crowded.stderr


STEP_CPUS = """
import os, daglane

@daglane.remote
class Actor:
    def describe_step(self):
        step = f"{os.environ['SLURM_JOB_ID']}.{os.environ['SLURM_STEP_ID']}"
        return os.popen(f"scontrol show step {step}").read()

print(Actor.remote().describe_step.remote().get())
"""


def test_the_sbatch_example_gives_its_actors_all_of_the_jobs_processors(slurm, tmp_path):
    job = ["sbatch", "--wait", f"--chdir={tmp_path}", "--output=log", "--cpus-per-task=3"]
    run(*slurm, *job, ROOT / "examples/slurm/job.sbatch", sys.executable, "-c", STEP_CPUS)
    assert "Nodes=2 CPUs=6 " in (tmp_path / "log").read_text()


def test_the_kubernetes_manifests_flags_make_a_cluster(network, tmp_path):
    """Kubernetes itself is not here: a hosts file stands in for the headless service."""
    if not network:
        pytest.skip("this user may not make network namespaces")
    manifest = (ROOT / "examples/kubernetes/daglane.yaml").read_text()
    flags = [re.sub("=/", f"={tmp_path}/", each) for each in re.findall(r"- (--\S+)", manifest)]
    secrets = tmp_path / "etc/daglane"
    for name in ("token", "tls"):
        (secrets / name).mkdir(parents=True)
    (secrets / "token/token").write_text("t" * 32)
    # The documented way to make the certificate.
    [recipe] = re.findall(
        r"^openssl req .*?[^\\]$", (ROOT / "docs/clusters.md").read_text(), re.M | re.S
    )
    run("sh", "-c", recipe, cwd=secrets / "tls")

    hosts = tmp_path / "hosts"
    hosts.write_text("".join(f"{host} daglane\n" for host in network.hosts[:2]))
    daemons = []
    for pod in range(3):
        run(*network.within(pod), "mount", "--bind", hosts, "/etc/hosts")
        (folder := Path(os.environ["XDG_RUNTIME_DIR"], str(pod))).mkdir()
        environment = os.environ | {"XDG_RUNTIME_DIR": str(folder)}
        # Each pod has its own volume there.
        own = [each.replace("/var/lib/", f"/var/lib{pod}/") for each in flags]
        daemons.append(
            Daemon(folder, *own, f"--node=n{pod}", within=network.within(pod), env=environment)
        )

    def names():
        return [
            each["name"]
            for each in json.loads(daglane("nodes", "--json", env=environment).stdout)["nodes"]
        ]

    environment["XDG_RUNTIME_DIR"] = str(folder.with_name("0"))
    daglane("ping", env=environment)
    assert names() == ["n0", "n1"]
    with hosts.open("a") as more:
        more.write(f"{network.hosts[2]} daglane\n")
    assert names() == ["n0", "n1", "n2"]
    path = chain_file(tmp_path, [2, 1, 0])
    done = daglane("run", path, "--address=default", "--input", "x=1", "--json", env=environment)
    assert json_lines(done) == [{"y": 1}]
    assert [daemon.stop() for daemon in daemons] == [0, 0, 0]
