"""The manual's examples work as written."""

import json
import re
import sys

import numpy as np
import pytest

from tests.support.manual import blocks, shell
from tests.support.programs import ROOT, daglane, run


def test_the_graph_and_cluster_files(tmp_path):
    for name, text in zip(("g.yaml", "c.yaml"), blocks("graph-files.md", "yaml"), strict=True):
        (tmp_path / name).write_text(text)
    plan = json.loads(
        daglane("plan", "g.yaml", "--cluster", "c.yaml", "--json", cwd=tmp_path).stdout
    )
    assert [task["name"] for task in plan["tasks"]] == ["x", "logits", "digit"]


def test_the_mesh(tmp_path):
    (tmp_path / "g.yaml").write_text(blocks("planners.md", "yaml")[0])
    np.save(tmp_path / "w1.npy", np.ones((1024, 256), np.float32))
    np.save(tmp_path / "w2.npy", np.ones((256, 1024), np.float32))
    assert "each actor holds 512 KiB" in daglane("plan", tmp_path / "g.yaml").stdout


def test_the_command_line(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert "counts: int64[10]" in shell("".join(blocks("cli.md", "sh")), tmp_path)
    assert "<svg" in (tmp_path / "plan.svg").read_text()


def test_the_service(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert re.search("reader .* version 2", shell(blocks("service.md", "sh")[0], tmp_path))


def test_grpcurl(tmp_path, daemon):
    printed = shell(blocks("grpc.md", "sh")[0], tmp_path, SOCKET=str(daemon.socket))
    assert '"numbers":[2,5]' in "".join(printed.split())


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("python.md", "[ 1 21 41] 2\n"),
        ("calls.md", "106\n"),
        ("serving.md", "['short', 26]\n[1, 2, 3]\n"),
        ("collectives.md", "[ 6 30] [12 30]\n"),
        ("../README.md", "40\n"),
    ],
)
def test_python(page, printed):
    assert run(sys.executable, "-c", blocks(page, "python")[0]).stdout == printed


def test_the_typed_form():
    assert run(sys.executable, "-c", blocks("python.md", "python")[1]).stdout == "001\n"


def test_the_tutorial(tmp_path):
    scripts = blocks("tutorial.md", "python")
    for name, text in zip(("first", "publish", "ask"), scripts, strict=True):
        (tmp_path / f"{name}.py").write_text(text)
    printed = shell("python first.py\n" + blocks("tutorial.md", "sh")[0], tmp_path).splitlines()
    assert printed[:4] == re.findall(r"print.*  # (.*)", "".join(scripts))
    assert [line.split()[-1] for line in printed[4:6]] == ["2", "1"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
    links = [
        (page, page.parent / (file or page.name), anchor)
        for page in pages
        for prose in page.read_text().split("```")[::2]
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose)
    ]
    assert len(links) > 10
    assert [
        (page.name, target.name, anchor)
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []
