"""Actors, their options, and the processes around them."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import daglane
from daglane import exceptions
from daglane.dag import InputNode
from tests.support import programs
from tests.support.actors import Probe, graph_of
from tests.support.programs import PATIENCE, PROBE, eventually, run, started

PRELUDE = "import os, sys, daglane\nfrom daglane.dag import InputNode\n"


def script(folder, text, name="main.py"):
    (folder / name).write_text(PRELUDE + textwrap.dedent(text))
    return sys.executable, folder / name


def test_remote_returns_before_the_constructor_and_constructors_overlap(tmp_path):
    @daglane.remote
    class Meeting:
        def __init__(self, mine, other):
            mine.touch()
            eventually(other.exists)

        def done(self):
            return True

    a, b = tmp_path / "a", tmp_path / "b"
    assert daglane.get(
        [Meeting.remote(a, b).done.remote(), Meeting.remote(b, a).done.remote()]
    ) == [True, True]


def test_a_failed_constructor_is_the_cause_of_every_later_failure():
    @daglane.remote
    class Broken:
        def __init__(self):
            raise KeyError("no weights")

        def run(self):
            pass

    actor = Broken.remote()
    for attempt in (lambda: actor.run.remote().get(), lambda: actor.run.bind().compile()) * 2:
        with pytest.raises(exceptions.ActorDiedError, match="failed: KeyError: 'no weights'"):
            attempt()


def test_options_take_effect(tmp_path):
    def surroundings():
        context = daglane.get_runtime_context()
        variables = os.environ["GREETING"], os.environ["OMP_NUM_THREADS"]
        return (
            context.actor_name,
            context.node,
            context.gpus,
            Path.cwd(),
            os.sched_getaffinity(0),
            variables,
            sys.executable,
        )

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(sys.executable)
    [node], cpu = daglane.nodes(), min(os.sched_getaffinity(0))
    environment = {
        "working_dir": tmp_path,
        "env_vars": {"GREETING": "hi"},
        "py_executable": f"{tmp_path}/bin/python",
    }
    actor = Probe.options(
        name="named", node=node["name"], num_cpus=3, cpu_ids=[cpu], runtime_env=environment
    ).remote()
    assert actor.apply.remote(surroundings).get() == (
        "named",
        node["name"],
        [],
        tmp_path,
        {cpu},
        ("hi", "3"),
        f"{tmp_path}/bin/python",
    )
    assert daglane.get_runtime_context().node == node["name"]
    assert graph_of(lambda _: daglane.get_runtime_context().execution).execute(0).get() == 0


def test_no_setting_is_silently_ignored():
    actor = Probe.options(name="taken").remote()
    node = actor.tick.bind()
    cases = [
        (lambda: Probe.options(num_gpu=1), TypeError, "Did you mean 'num_gpus'"),
        (
            lambda: daglane.remote(max_task_retries=2)(object),
            TypeError,
            "no actor option 'max_task_retries'",
        ),
        (lambda: Probe.options(runtime_env={"pip": []}), TypeError, "no runtime_env field 'pip'"),
        (lambda: Probe.options(num_gpus=1).remote(), exceptions.CompileError, "has no GPU"),
        (
            lambda: Probe.options(node="far").remote(),
            exceptions.CompileError,
            "no node called 'far'",
        ),
        (
            lambda: Probe.options(runtime_env={"py_executable": "/none"}).remote(),
            ValueError,
            "cannot find the interpreter",
        ),
        (lambda: Probe.options(name="taken").remote(), ValueError, "already an actor"),
        (lambda: Probe.options(lifetime="detached").remote(), ValueError, "needs a name"),
        (lambda: daglane.remote(len), TypeError, "takes a class"),
        (lambda: node.compile(_overlap_everything=True), TypeError, "_overlap_everything"),
        (
            lambda: node.compile(max_inflight=1, _max_inflight_executions=2),
            TypeError,
            "given twice",
        ),
        (lambda: actor.tock, AttributeError, "tock"),
        (daglane.init, ValueError, "connected already"),
        (lambda: daglane.get([1]), TypeError, "expected refs"),
    ]
    for attempt, kind, message in cases:
        with pytest.raises(kind, match=message):
            attempt()


def test_calls_and_several_graphs_share_an_actor():
    actor = Probe.remote()
    first, second = actor.tick.bind().compile(), actor.tick.bind().compile()
    refs = [
        ref for _ in range(100) for ref in (first.execute(), second.execute(), actor.tick.remote())
    ]
    assert sorted(daglane.get(refs)) == list(range(1, 301))
    assert actor.apply.remote(dict, a=actor.echo.remote(1)).get() == {"a": 1}


def test_actors_can_find_make_and_be_given_other_actors():
    named = Probe.options(name="named").remote()
    # Nothing here keeps the handle of this one.
    parent = Probe.remote(Probe.remote())
    gc.collect()
    [given], _ = parent.state.remote("arguments").get()
    assert daglane.get(given.pair.remote((1, 2))) == [1, 2]

    def use_others(other):
        others = [daglane.get_actor("named"), other, Probe.remote()]
        return daglane.get([each.tick.remote() for each in others])

    assert parent.apply.remote(use_others, named).get() == [1, 2, 1]
    assert len(started("daglaned")) == 1


def test_calls_from_one_process_run_in_order_whichever_handle_makes_them():
    made = Probe.options(name="counter").remote()
    handles = [made, daglane.get_actor("counter"), pickle.loads(pickle.dumps(made))]
    refs = [handle.tick.remote() for _ in range(100) for handle in handles]
    assert daglane.get(refs) == list(range(1, 301))


def test_a_call_outlasts_its_ref_and_a_handle_that_was_found():
    def tick_and_forget():
        for _ in range(100):
            daglane.get_actor("counter").tick.remote()
        return daglane.get_actor("counter").tick.remote().get()

    counter = Probe.options(name="counter").remote()
    assert Probe.remote().apply.remote(tick_and_forget).get() == 101
    assert counter.tick.remote().get() == 102


def test_survivors_of_a_failed_graph_can_be_compiled_again():
    victim, survivor = Probe.remote(), Probe.remote()
    with InputNode() as x:
        graph = survivor.tick.bind(victim.apply.bind(os._exit, x)).compile()
    for _ in range(2):
        ref = graph.execute(9)
        with pytest.raises(
            exceptions.ActorDiedError, match="in task 'apply': its worker exited with status 9"
        ):
            ref.get()
    assert survivor.tick.bind().execute().get() == 1


def test_an_actor_ends_with_its_last_use_and_runs_its_finaliser(tmp_path):
    @daglane.remote
    class Tidy:
        def run(self):
            return 1

        def __del__(self):
            (tmp_path / "gone").touch()

    ref = Tidy.remote().run.bind().compile().execute()
    gc.collect()
    assert ref.get() == 1
    assert started("python")
    del ref
    gc.collect()
    assert not started("python")
    assert (tmp_path / "gone").exists()


def test_a_project_of_several_files_and_what_its_actors_print(tmp_path, daemon):
    (tmp_path / "helpers.py").write_text("def double(x):\n    return 2 * x\n")
    command = script(
        tmp_path,
        """
        import helpers

        class Oops(Exception): ...

        @daglane.remote
        class Talker:
            def run(self, x):
                print("got", x, end="" if x < 0 else "\\n")
                if x < 0:
                    raise Oops
                return helpers.double(x)

        graph = Talker.options(name="talker").remote().run.bind(InputNode()).compile()
        print(graph.execute(21).get(), "torch" in sys.modules, "numpy" in sys.modules)
        try:
            graph.execute(-1).get()
        except Oops:
            print("caught")
        """,
    )
    for address in ("", daemon.address):
        done = run(*command, cwd="/", env={**os.environ, "DAGLANE_ADDRESS": address})
        assert (done.stdout, done.stderr) == (
            "42 False False\ncaught\n",
            "(talker) got 21\n(talker) got -1\n",
        )
    assert daemon.listing() == {"graphs": [], "actors": []}


def test_a_class_with_no_file_as_in_a_notebook():
    cell = "@daglane.remote\nclass A:\n    def f(self): return SCALE\n"
    cell += "SCALE = 3\nprint(A.remote().f.remote().get())"
    assert run(sys.executable, "-c", PRELUDE + cell).stdout == "3\n"


def test_detached_actors_and_graphs_are_found_by_other_processes(tmp_path, daemon):
    maker = """
        daglane.init(sys.argv[1])

        @daglane.remote(name="total", lifetime="detached")
        class Total:
            value = 0
            def add(self, x):
                self.value += x
                return self.value

        with InputNode() as x:
            node = Total.remote().add.bind(x.amount)
        node.compile(name="adder", lifetime="detached").execute(amount=1).get()
        """
    run(*script(tmp_path, maker), daemon.address)
    daglane.init(address=daemon.address)
    assert daglane.get_graph("adder").execute(amount=10).get() == 11
    assert daemon("exec", "adder", "--input", "amount=100").stdout == "add = 111\n"
    assert daglane.get_actor("total").add.remote(1000).get() == 1111
    daglane.kill(daglane.get_actor("total"))
    with pytest.raises(exceptions.ActorDiedError):
        daglane.get_graph("adder").execute(1).get()
    with pytest.raises(ValueError, match="no graph or actor called 'total'"):
        daglane.get_actor("total")


MIXED = f"""actors:
  - {{name: cpp, cpp: "{PROBE}"}}
  - {{name: py, python: "CODE", init: {{gain: 3}}}}
inputs: [{{name: x}}]
tasks:
  - {{name: a, actor: cpp, method: Add, args: [x, x]}}
  - {{name: b, actor: py, method: run, kwargs: {{x: a}}}}
  - {{name: c, actor: cpp, method: Echo, args: [b]}}
outputs: [c]
"""


@pytest.mark.parametrize(
    ("code", "status", "printed"),
    [
        ("model.py:Net", 0, 'c = [12, {"k": null}]\n'),
        ("model:Net", 0, 'c = [12, {"k": null}]\n'),
        ("model.py:Nett", 2, "g.yaml:3:24: cannot load"),
        ("absent.py:Net", 2, "No such file"),
        ("model.py:Strict", 1, "g.yaml:3:5: the constructor of 'py'"),
        ("model.py:Later", 0, "c = 4\n"),
    ],
)
def test_python_in_a_graph_file(tmp_path, code, status, printed):
    (tmp_path / "sibling.py").write_text("EXTRA = {'k': None}\n")
    (tmp_path / "model.py").write_text(
        "from sibling import EXTRA\n"
        "class Net:\n    def __init__(self, gain): self.gain = gain\n"
        "    def run(self, x): return x * self.gain, EXTRA\n"
        "class Strict: ...\n"
        "class Later(Net):\n    async def run(self, x): return x\n"
    )
    (tmp_path / "g.yaml").write_text(MIXED.replace("CODE", code))
    done = programs.daglane("run", tmp_path / "g.yaml", "--input", "x=2", cwd="/", status=status)
    assert printed in done.stdout + done.stderr


STUCK = """
    import time

    @daglane.remote
    class Slow:
        def __init__(self, forever):
            if forever:
                self.run(0)

        def run(self, x):
            open(MARKER, "w").close()
            time.sleep(1000)

    MARKER, how = sys.argv[2], sys.argv[1]
    try:
        graph = Slow.remote(how == "compile").run.bind(InputNode()).compile(max_inflight=1)
        ref = graph.execute(0)
        if how == "fork" and os.fork() == 0:
            time.sleep(1000)
        waits = {"wait": lambda: daglane.wait([ref]), "execute": lambda: graph.execute(0)}
        waits.get(how, ref.get)()
    except KeyboardInterrupt:
        print("interrupted")
    """


@pytest.mark.parametrize("how", ["get", "wait", "execute", "compile"])
def test_ctrl_c_interrupts_every_wait(tmp_path, how):
    client = subprocess.Popen(
        [*script(tmp_path, STUCK), how, tmp_path / "started"], stdout=subprocess.PIPE, text=True
    )
    eventually((tmp_path / "started").exists)
    client.send_signal(signal.SIGINT)
    assert client.communicate(timeout=PATIENCE)[0] == "interrupted\n"
    assert client.returncode == 0


@pytest.mark.parametrize("shared", [False, True])
def test_a_killed_client_takes_its_actors_though_its_forked_child_lives(tmp_path, daemon, shared):
    environment = {**os.environ, "DAGLANE_ADDRESS": daemon.address if shared else ""}
    client = subprocess.Popen(
        [*script(tmp_path, STUCK), "fork", tmp_path / "started"], env=environment
    )
    eventually(lambda: (tmp_path / "started").exists() and len(started("python")) == 3)
    client.kill()
    client.wait()
    eventually(lambda: len(started("python")) == 1 and started("daglaned") == [daemon.process.pid])
    os.kill(started("python")[0], signal.SIGKILL)


def test_a_handle_inherited_through_fork_raises_and_harms_nothing(tmp_path):
    command = script(
        tmp_path,
        """
        @daglane.remote
        class Echo:
            def run(self, x): return x

        graph = Echo.remote().run.bind(InputNode()).compile()
        ref = graph.execute(1)
        if os.fork() == 0:
            for attempt in (ref.get, lambda: graph.execute(2), graph.teardown, Echo.remote):
                try:
                    attempt()
                except daglane.exceptions.DaglaneError as error:
                    print("forked" in str(error))
            sys.exit()
        print(os.wait()[1], ref.get(), graph.execute(3).get())
        """,
    )
    assert run(*command).stdout == "True\n" * 4 + "0 1 3\n"


def test_shutdown_ends_what_is_waiting_and_a_new_session_can_follow(tmp_path):
    ref = graph_of("gate").execute(tmp_path / "never")
    daglane.shutdown()
    assert not started()
    with pytest.raises(exceptions.GraphClosedError):
        ref.get()
    assert graph_of("echo").execute(1).get() == 1
