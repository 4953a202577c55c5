"""Runs whole Python programs, each in a process of its own."""

import signal
import sys

import pytest
from harness.programs import TIMEOUT, await_exit, run, start

import daglane
from daglane.compat.ray.dag import DAGContext
from daglane.dag import InputNode
from daglane.exceptions import CapacityError
from release_0_1.actors import Worker
from release_0_1.files import PROGRAMS


@pytest.mark.parametrize(
    ("program", "printed"),
    [
        ("pipeline.py", ["[ 1 21 41] 2"]),
        ("from_ray.py", ["True [4]", "True [6. 8. 4. 2. 3.]", "[0, 4]", "True", "1 True", "False"]),
        ("forks.py", ["refused", "2"]),
    ],
)
def test_a_program_prints_what_it_did(program, printed):
    assert run(sys.executable, PROGRAMS / program).stdout.splitlines() == printed


def test_importing_daglane_imports_neither_numpy_nor_torch():
    program = "import daglane, sys; print({'numpy', 'torch'} & set(sys.modules))"
    assert run(sys.executable, "-c", program).stdout == "set()\n"


def test_generated_stubs_can_be_imported_beside_the_package(tmp_path):
    (tmp_path / "stubs/daglane/v1").mkdir(parents=True)
    (tmp_path / "stubs/daglane/v1/example_pb2.py").write_text("print('imported')")
    program = "import sys; sys.path.append('stubs'); from daglane.v1 import example_pb2"
    assert run(sys.executable, "-c", program).stdout == "imported\n"


@pytest.mark.parametrize(
    ("number", "printed"), [(signal.SIGINT, "interrupted\n"), (signal.SIGKILL, "")]
)
def test_a_waiting_program_can_be_stopped_and_its_actor_ends(daemon, number, printed):
    program = start(sys.executable, PROGRAMS / "waits.py")
    pid = int(program.stdout.readline())
    program.send_signal(number)
    assert program.communicate(timeout=TIMEOUT)[0] == printed
    await_exit(pid)


def test_rays_context_sets_the_defaults_of_later_graphs(gate):
    context = DAGContext.get_current()
    settings = {"max_inflight_executions": 1, "submit_timeout": 0, "buffer_size_bytes": 4096}
    try:
        for name, value in settings.items():
            setattr(context, name, value)
        assert DAGContext.get_current().buffer_size_bytes == 4096
        graph = Worker.remote().block.bind(InputNode()).experimental_compile()
    finally:
        for name in settings:
            setattr(context, name, None)
    first = graph.execute(gate.path)
    with pytest.raises(CapacityError):
        graph.execute("")
    gate.open()
    assert daglane.get(first) == gate.path
