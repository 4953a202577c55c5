"""Random serving graphs, under random delays, against a sequential interpreter."""

import asyncio
import dataclasses
import os
import random
import time

import daglane
from daglane import SKIPPED, exceptions
from daglane.dag import InputNode, MultiOutputNode
from tests.serving.stages import Cache, get
from tests.support.programs import eventually

SEEDS = range(int(os.environ.get("DAGLANE_SEEDS", "12")))
FAILED = "failed"


def mix(state, salt, args):
    """A task's result depends on its arguments, and on what it has seen of its request."""
    state[salt] = value = hash((salt, state.get(salt, 0), *args)) % 1000
    return ValueError() if value < 8 else SKIPPED if value < 40 else value


class Mixer:
    def __init__(self):
        self.live, self.order = set(), {}

    def _serve(self, request, salt, args):
        request.state.setdefault("cache", Cache(self.live))
        return mix(request.state, salt, args)

    def one(self, salt, *args):
        time.sleep(random.choice([0, 0, 0.001]))
        self.order.setdefault(salt, []).append(daglane.get_runtime_context().execution)
        if isinstance(result := self._serve(daglane.request(), salt, args), Exception):
            raise result
        return result

    def many(self, salt, *columns):
        time.sleep(random.choice([0, 0.001]))
        rows = zip(daglane.requests(), zip(*columns, strict=True), strict=True)
        return [self._serve(request, salt, args) for request, args in rows]

    def items(self, count):
        yield from range(count % 7)

    def newest(self, number):
        time.sleep(random.choice([0, 0.002]))
        return number

    def test(self, number):
        return number % 3 != 0

    def held(self):
        return len(self.live)

    def take_was_in_order(self):
        order, self.order = self.order, {}
        return all(each == sorted(each) for each in order.values())


class AsyncMixer(Mixer):
    async def one(self, salt, *args):
        await asyncio.sleep(random.choice([0, 0.002]))
        if isinstance(result := self._serve(daglane.request(), salt, args), Exception):
            raise result
        return result


@dataclasses.dataclass
class Task:
    # All but the last are positions among the values, of which 0 is the input.
    args: list
    when: int | None = None
    kind: str = "mix"


def latest_of(tasks):
    return {position for position, task in enumerate(tasks, 1) if task.kind == "latest"}


def passed_on(args):
    return FAILED if FAILED in args else SKIPPED if SKIPPED in args else None


def run_step(tasks, state, x, item, superseded):
    """All values of one step. The `latest` tasks at the positions in `superseded` are skipped."""
    values = [x]
    for salt, task in enumerate(tasks):
        args = [values[position] for position in task.args]
        condition = True if task.when is None else values[task.when]
        if task.kind == "otherwise":
            value = 5 if args[0] is SKIPPED else args[0]
        elif (value := passed_on([*args, condition])) is not None:
            pass
        elif task.kind == "test":
            value = args[0] % 3 != 0
        elif task.kind == "latest":
            value = SKIPPED if salt + 1 in superseded else args[0]
        elif task.kind == "items":
            value = item
        else:
            value = mix(state, salt, args) if condition else SKIPPED
        values.append(FAILED if isinstance(value, Exception) else value)
    return values


def interpret(tasks, outputs, mode, x, superseded):
    """The outputs of each step, up to the first that fails."""
    state, steps = {}, []
    for item in range({"once": 1, "repeat": 4, "generator": x % 7}[mode]):
        values = run_step(tasks, state, x, item, superseded)
        steps.append([values[position] for position in outputs])
        if mode == "repeat":
            x = values[-1]
        if mode != "once" and FAILED in [*steps[-1], x]:
            return [*steps[:-1], FAILED]
    return steps


def draw(rng, actors, mode):
    """The tasks, the positions of the outputs, and the node to compile."""
    x = InputNode()
    tasks, nodes, numbers = [], [x], [0]

    def add(task, node):
        tasks.append(task)
        nodes.append(node)
        return len(tasks)

    if mode == "generator":
        numbers.append(add(Task([0], kind="items"), rng.choice(actors).items.bind(x)))
    for _ in range(rng.randint(2, 7)):
        actor, when = rng.choice(actors), None
        if mode == "once" and rng.random() < 0.3:
            taken = rng.choice(numbers)
            node = rng.choice(actors).newest.options(latest=True).bind(nodes[taken])
            numbers.append(add(Task([taken], kind="latest"), node))
        if rng.random() < 0.3:
            tested = rng.choice(numbers)
            when = add(Task([tested], kind="test"), rng.choice(actors).test.bind(nodes[tested]))
        # What runs once could fail where there are no items, so every mix follows the generator.
        args = rng.choices(numbers, k=rng.randint(1, 2)) + ([1] if mode == "generator" else [])
        method = rng.choice(
            [actor.one, actor.many.options(batch=3, max_wait=rng.choice([0, 0.001]))]
        )
        node = method.bind(len(tasks), *(nodes[position] for position in args))
        numbers.append(add(Task(args, when), node if when is None else node.when(nodes[when])))
        if rng.random() < 0.4:
            numbers.append(add(Task(numbers[-1:], kind="otherwise"), node.otherwise(5)))
    numbers.append(add(Task(numbers[-1:], kind="otherwise"), nodes[-1].otherwise(5)))
    read = {position for task in tasks for position in task.args}
    # The interpreter learns from the outputs which executions a `latest` task has left out.
    read -= latest_of(tasks)
    outputs = [position for position in numbers[1:] if position not in read or rng.random() < 0.2]
    root = MultiOutputNode([nodes[position] for position in outputs])
    return (
        tasks,
        outputs,
        root.repeat(feed={x: nodes[-1]}, max_steps=4) if mode == "repeat" else root,
    )


def fetch(ref):
    try:
        return get(ref)
    except exceptions.TaskError:
        return FAILED


def read(stream):
    steps = []
    try:
        for outputs in stream:
            steps.append(outputs)
    except exceptions.TaskError:
        steps.append(FAILED)
    return steps


def test_random_graphs_give_what_the_interpreter_does(place, build):
    actors = [
        daglane.remote(kind).options(**options, **place(index)).remote()
        for index, (kind, options) in enumerate(
            [
                (Mixer, {}),
                (Mixer, {}),
                (Mixer, {"replicas": 2}),
                (AsyncMixer, {"max_concurrency": 4, "replicas": 2}),
            ]
        )
    ]
    for seed in SEEDS:
        rng = random.Random(seed)
        mode, order = rng.choice(["once", "repeat", "generator"]), rng.choice(["graph", "none"])
        tasks, outputs, root = draw(rng, actors, mode)
        inputs = [rng.randrange(1000) for _ in range(40)]
        with build(root, order=order, max_inflight=rng.choice([None, 1, 3])) as graph:
            if mode == "once":
                results = [[list(map(fetch, refs))] for refs in list(map(graph.execute, inputs))]
            else:
                results = list(map(read, list(map(graph.stream, inputs))))
            for x, result in zip(inputs, results, strict=True):
                superseded = {
                    each for each in latest_of(tasks) if result[0][outputs.index(each)] is SKIPPED
                }
                # Nothing comes after the last execution, so nothing may take its place.
                is_last = result is results[-1]
                steps = interpret(tasks, outputs, mode, x, () if is_last else superseded)
                silent = [SKIPPED] * len(outputs) if mode != "once" else None
                assert result == [step for step in steps if step != silent], (seed, x)
            for replica in (each for actor in actors for each in daglane.replicas(actor)):
                eventually(lambda replica=replica: get(replica.held.remote()) == 0)
                assert get(replica.take_was_in_order.remote()) or order == "none", seed
