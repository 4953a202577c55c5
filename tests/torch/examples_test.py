"""The examples that use PyTorch."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from transformers import BertForSequenceClassification, BertModel

import daglane
from tests.e2e.docs_test import blocks
from tests.support.programs import ROOT, Daemon, eventually, run
from tests.torch.models import save_small_bert, save_tokenizer, small_gpt2


def test_a_split_gpt2_gives_the_tokens_of_the_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.syspath_prepend(ROOT / "examples/gpt2_pipeline")
    from main import unsplit
    from pipeline import generate

    model = small_gpt2(tmp_path)
    prompts = [[1], [5, 6, 7, 8], [9, 9], [100, 3, 50]]
    expected = [unsplit(model, tokens, 12) for tokens in prompts]
    assert len({token for tokens in expected for token in tokens}) > 12
    assert generate(daglane, str(tmp_path), prompts, 12)[0] == expected


def test_the_text_server_gives_the_right_tokens_and_frees_a_dead_workers_caches(
    tmp_path, sockets, monkeypatch
):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("MODEL", str(tmp_path))
    model = small_gpt2(tmp_path)
    model.config.eos_token_id = model.generation_config.eos_token_id = None
    model.save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    example, daemon = ROOT / "examples/text_server", Daemon(sockets)

    def open_requests():
        return json.loads(daemon("describe", "gpt2", "--json").stdout)["stats"]["open_requests"]

    with contextlib.ExitStack() as stack:
        stack.callback(daemon.stop)
        run(sys.executable, example / "publish.py", "--model", tmp_path)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "--workers=2",
            f"--fd={listener.fileno()}",
            "app:app",
        ]
        server = stack.enter_context(
            subprocess.Popen(command, cwd=example, pass_fds=[listener.fileno()])
        )
        stack.callback(server.terminate)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        checked = run(sys.executable, example / "check.py", "--model", tmp_path, "--url", url)
        assert checked.stdout.endswith("The tokens equal those of the whole model.\n")

        # While the last actor is frozen, no request can finish by itself.
        last = json.loads(daemon("describe", "last", "--json").stdout)["pid"]
        os.kill(last, signal.SIGSTOP)
        browser = stack.enter_context(socket.create_connection(listener.getsockname()))
        browser.sendall(b"GET /generate?prompt=a&limit=1000 HTTP/1.1\r\nHost: test\r\n\r\n")
        eventually(lambda: open_requests() == 1)
        workers = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
        for worker in workers:
            if "spawn_main" in Path(f"/proc/{worker}/cmdline").read_text():
                os.kill(int(worker), signal.SIGKILL)
        os.kill(last, signal.SIGCONT)
        eventually(lambda: open_requests() == 0)
        assert json.loads(daemon("describe", "gpt2", "--json").stdout)["stats"]["submitted"] < 1000


def test_retrieval_gives_the_passages_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    embedder = save_small_bert(BertModel, tmp_path / "embedder")
    reranker = save_small_bert(BertForSequenceClassification, tmp_path / "reranker")
    printed = run(
        sys.executable,
        ROOT / "examples/retrieval/main.py",
        "--embedder",
        embedder,
        "--reranker",
        reranker,
    ).stdout
    assert "(reranked)" in printed
    assert printed.endswith("The passages equal those of one process.\n")


def test_pipelined_gradients_equal_those_of_one_process():
    *steps, verdict = run(
        sys.executable, ROOT / "examples/pipeline_training/train.py"
    ).stdout.splitlines()
    assert verdict == "The gradients equal those of one process."
    assert float(steps[-1].split()[-1]) < float(steps[0].split()[-1]) / 2


def test_fine_tuning_lowers_the_loss_and_keeps_the_ranks_alike(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    model = save_small_bert(BertModel, tmp_path)
    script = ROOT / "examples/fine_tuning/train.py"
    *lines, verdict = run(
        sys.executable, script, "--model", model, "--epochs", 100, patience=240
    ).stdout.splitlines()
    assert verdict == "Both ranks have the same model."
    # A random model learns slowly, and dropout makes a single epoch's loss vary.
    losses = [float(line.split()[-1]) for line in lines[:100]]
    assert sum(losses[-10:]) < 0.95 * sum(losses[:10])


def test_the_manuals_module():
    printed = run(sys.executable, "-c", blocks("planners.md", "python")[0]).stdout
    assert printed == "True\n['column', 'dim1', 'row']\n"
