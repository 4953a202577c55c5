"""Classes and functions that a reader cannot import, such as those of a script."""

import sys
import textwrap

import pytest

from tests.support.programs import run

PRELUDE = '''
import collections, dataclasses, enum, os, typing
import daglane

@daglane.remote(max_restarts=1)
class Stage:
    def __init__(self):
        self.methods = []

    def echo(self, x):
        return x

    def call(self, x):
        return x()

    def count_loads(self, x):
        """Unpickling a class replaces its methods, so this counts the ones that it has had."""
        self.methods.append(type(x).__call__)
        return len(set(self.methods))

def chain(*methods):
    node = daglane.dag.InputNode()
    for method in methods:
        node = method.bind(node)
    graph = node.compile()
    return lambda x: graph.execute(x).get()

a, b = Stage.remote(), Stage.remote()
'''

KINDS = {
    "dataclass": """
        @dataclasses.dataclass
        class Own:
            number: int
            tags: list = dataclasses.field(default_factory=list)
            def __call__(self): return self.number
        value = Own(7)""",
    "frozen dataclass with slots": """
        @dataclasses.dataclass(frozen=True, slots=True)
        class Own:
            number: int
            def __call__(self): return self.number
        value = Own(7)""",
    "named tuple": """
        class Own(typing.NamedTuple):
            number: int = 0
            def __call__(self): return self.number
        value = Own(7)""",
    "enum": """
        class Own(enum.Enum):
            SEVEN = 7
            def __call__(self): return self.value
        value = Own.SEVEN""",
    "subclass": """
        import abc
        Base = collections.namedtuple("Base", "number")
        class Own(Base, abc.ABC):
            @property
            def same(self): return self.number
            def __call__(self): return super().__getitem__(0) and self.same
        value = Own(7)""",
}

CHECK_KIND = """
echo, call, count_loads = chain(a.echo, b.echo), chain(a.echo, b.call), chain(a.echo, b.count_loads)
own_method = Own.__call__
for _ in range(5):
    assert (echo(value), type(echo(value)), call(value)) == (value, Own, 7)
    assert type(a.echo.remote(value).get()) is Own
    assert count_loads(value) == b.count_loads.remote(value).get() == 1
assert Own.__call__ is own_method
"""


def script(*parts):
    """Runs the parts as one script, and returns its standard error."""
    return run(sys.executable, "-c", "\n".join([PRELUDE, *map(textwrap.dedent, parts)])).stderr


@pytest.mark.parametrize("kind", KINDS)
def test_a_class_is_loaded_once_and_comes_back_as_the_callers_own(kind):
    assert script(KINDS[kind], CHECK_KIND) == ""


@pytest.mark.parametrize(
    "change",
    [
        "OFFSET = 11",
        "def helper(): return 110",
        "helper.__defaults__ = (110,)",
        "Base.bias = 1010",
        "Own.bias = 1010",
        "Own.__call__ = lambda self: 1121",
        "rebind(20)",
        "abs = lambda number: number + 10",
    ],
)
def test_a_definition_is_sent_again_once_anything_in_it_is_rebound(change):
    definitions = """
        OFFSET = 1
        def helper(number=100): return number
        def make(enclosed):
            def rebind(number):
                nonlocal enclosed
                enclosed = number
            return lambda: enclosed, rebind
        read, rebind = make(10)
        class Base:
            bias = 1000
        class Own(Base):
            def __call__(self): return abs(OFFSET + read() + helper() + self.bias)
        call = chain(a.echo, b.call)
        def results():
            return {call(Own()) for _ in range(3)} | {b.call.remote(Own()).get(), Own()()}
        assert results() == {1111}"""
    assert script(definitions, change, "assert results() == {1121}") == ""


@pytest.mark.parametrize("change", ["del Own.number", "Own.number = Base.number"])
def test_a_reader_loses_an_attribute_that_is_no_longer_overridden(change):
    definitions = """
        class Base:
            number = 1
        class Own(Base):
            number = 2
            def __call__(self): return self.number
        call = chain(a.echo, b.call)
        assert call(Own()) == 2"""
    script(definitions, change, "assert call(Own()) == 1")


def test_a_definition_with_mutable_state_travels_each_time_and_says_so_once():
    said = script("""
        WEIGHTS = [0]
        class Own:
            def __call__(self): return WEIGHTS[0]
        call = chain(a.echo, b.call)
        for number in range(5):
            WEIGHTS[0] = number
            assert call(Own()) == number""")
    (line,) = said.splitlines()
    assert "Own is pickled into every value" in line
    assert "WEIGHTS can change in place" in line
    assert "module" in line


@pytest.mark.parametrize("name", ["model_config", "_member_map_", "repr_running"])
@pytest.mark.parametrize("prefix", ["", "Own."])
def test_state_that_has_a_name_which_libraries_use_is_still_watched(prefix, name):
    script(f"""
        class Own:
            def __call__(self): return {prefix}{name}["number"]
        {prefix}{name} = state = dict()
        call = chain(a.call)
        for state["number"] in range(3):
            assert call(Own()) == state["number"]""")


def test_what_an_actor_changes_in_a_definition_does_not_last():
    script("""
        class Own:
            count = 0
            def __call__(self):
                Own.count += 1
                return Own.count
        total = 0
        def bump():
            global total
            total += 1
            return total
        call = chain(a.call)
        assert [call(each) for each in (Own(), bump) * 3] == [1] * 6
        assert Own.count == total == 0""")


def test_the_functions_of_one_value_share_their_globals():
    script("""
        import functools
        number = 0
        def write():
            global number
            number = 5
        def read(): return number
        def both(first, second): return first() or second()
        call = chain(a.call)
        assert [call(read) for _ in range(3)] == [0] * 3
        assert [call(functools.partial(both, write, read)) for _ in range(3)] == [5] * 3""")


def test_a_restarted_reader_gets_the_definition_again():
    script(
        KINDS["dataclass"],
        """
        call = chain(a.echo, b.call)
        assert call(value) == call(value) == 7
        try:
            b.call.remote(lambda: os._exit(1)).get()
        except daglane.exceptions.ActorDiedError:
            b.echo.remote(0).get()
        for _ in range(100):
            try:
                assert call(value) == 7
                break
            except daglane.exceptions.ActorDiedError:
                continue
        assert call(value) == 7""",
    )


def test_more_classes_than_any_cache_holds_all_arrive():
    script("""
        classes = [type("Own", (), {"__call__": lambda _, i=i: i}) for i in range(300)]
        call = chain(a.echo, b.call)
        for _ in range(2):
            assert [call(each()) for each in classes] == list(range(300))""")


def test_a_class_crosses_nodes(cluster, monkeypatch):
    monkeypatch.setenv("DAGLANE_ADDRESS", cluster.socket(0))
    moved = "a, b = (Stage.options(node=node).remote() for node in ('n1', 'n2'))"
    assert script(moved, KINDS["dataclass"], CHECK_KIND) == ""
