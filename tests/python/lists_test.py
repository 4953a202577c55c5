"""Long lists, tuples and dicts, which travel in a packed form."""

import json
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest

import daglane
from daglane.dag import InputNode, MultiOutputNode
from tests.support.actors import Probe, graph_of
from tests.support.programs import PROBE

SCALARS = [None, True, False, 0, -1, 256, -(2**63), 2**63 - 1, -0.0, 1e300, "", "é😀", b"", b"\xff"]


def random_value(source, depth):
    if depth == 0 or source.random() < 0.3:
        return source.choice([*SCALARS, str(source.random()), source.getrandbits(40)])
    items = [random_value(source, depth - 1) for _ in range(source.choice([0, 3, 63, 64, 100]))]
    return source.choice([items, tuple(items), {f"k{i}": item for i, item in enumerate(items)}])


def test_random_values_pass_through_python_and_cpp_unchanged():
    source, actor = random.Random(0), Probe.remote()
    with InputNode() as x:
        through_cpp = actor.echo.bind(daglane.cpp(PROBE).remote().Echo.bind(actor.echo.bind(x)))
        graph = MultiOutputNode([actor.echo.bind(x), through_cpp]).compile()
    for _ in range(100):
        value = random_value(source, 2)
        results = daglane.get([*graph.execute(value), actor.echo.remote(value)])
        assert list(map(repr, results)) == [repr(value)] * 3


@pytest.mark.parametrize("odd", [2**63, "\ud800", {1: 2}, {3}, 1j, np.float32(1), np.arange(3)])
def test_a_long_list_may_end_in_anything(odd):
    value = [*range(100), odd]
    assert repr(graph_of("echo").execute(value).get()) == repr(value)


def test_a_long_list_may_hold_itself():
    circle = [*range(100)]
    circle.append(circle)
    result = graph_of("echo").execute(circle).get()
    assert result[100] is result


def test_cpp_methods_and_several_results_take_a_long_list():
    actor, numbers = Probe.remote(), list(range(200))
    with InputNode() as x:
        labels = daglane.cpp(PROBE).remote().Label.bind("n", x)
        parts = actor.echo.options(num_returns=200).bind(x)
        graph = MultiOutputNode([labels, *parts]).compile()
    assert daglane.get(graph.execute(numbers)) == [[f"n{i}" for i in numbers], *numbers]


def test_a_grpc_caller_reads_a_long_list(daemon):
    daglane.init(daemon.address)
    actor = Probe.options(name="a", lifetime="detached").remote()
    node = actor.apply.bind(lambda count: {"words": list(map(str, range(count)))}, InputNode())
    (name,) = (each["name"] for each in node.compile(name="g", lifetime="detached").plan["inputs"])
    printed = daemon("exec", "g", "--input", f"{name}=100", "--json").stdout
    assert json.dumps(list(map(str, range(100)))).replace(" ", "") in printed.replace(" ", "")


def peak_kib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.mark.unsanitized
def test_a_long_list_takes_no_more_memory_than_its_pickle():
    words = [str(i) for i in range(500_000)]
    as_list = graph_of(lambda each: len(each) and peak_kib()).execute(words).get()
    as_pickle = graph_of(lambda each: len(pickle.loads(each)) and peak_kib())
    assert as_list <= as_pickle.execute(pickle.dumps(words)).get()
