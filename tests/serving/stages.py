"""The actors of the serving tests. A Path among the arguments is a file to wait for."""

import asyncio
import os
import time
from pathlib import Path

import daglane
from tests.support.programs import PATIENCE, eventually


def hold(x):
    if isinstance(x, Path):
        x.with_suffix(".waiting").touch()
        while not x.exists():
            time.sleep(0.001)
        return "held"
    return x


def await_holding(path):
    eventually(path.with_suffix(".waiting").exists)


def get(refs):
    return daglane.get(refs, PATIENCE)


class Cache:
    """State whose release the actor can count."""

    def __init__(self, live):
        self.live = live
        live.add(id(self))

    def __del__(self):
        self.live.discard(id(self))


@daglane.remote
class Stage:
    def __init__(self):
        self.calls, self.live, self.steps = [], set(), 0

    def run(self, x):
        self.calls.append(x := hold(x))
        return x

    def apply(self, function, *args, **kwargs):
        return function(*args, **kwargs)

    def seen(self):
        return self.calls

    def pid(self, *_after):
        return os.getpid()

    def held(self):
        """How many requests have state here, and how many steps have run."""
        return len(self.live), self.steps

    @daglane.method(batch=4)
    def double(self, xs):
        self.calls.append(xs := list(map(hold, xs)))
        return [ValueError("negative") if x == -1 else 2 * x for x in xs]

    @daglane.method(latest=True)
    def newest(self, x):
        self.calls.append(x := hold(x))
        return x

    @daglane.method(num_returns=2)
    def count(self, n, limit):
        self._note_step(daglane.request())
        if n == -1:
            raise ValueError("cannot count")
        return n + 1, n + 1 >= limit

    @daglane.method(num_returns=2, batch=8)
    def count_all(self, ns, limits):
        self.calls.append(len(ns))
        for request in daglane.requests():
            self._note_step(request)
        return [n + 1 for n in ns], [n + 1 >= limit for n, limit in zip(ns, limits, strict=True)]

    def items(self, count, fail_at=None):
        cache = Cache(self.live)
        for item in range(count):
            self.steps += 1
            if item == fail_at:
                raise KeyError(item)
            yield item
        del cache

    def _note_step(self, request):
        assert bool(request.state) == (request.step != 0)
        request.state.setdefault("cache", Cache(self.live))
        self.steps += 1


@daglane.remote
class AsyncStage:
    def __init__(self):
        self.events, self.running, self.most, self.closed = {}, 0, 0, 0
        self.loop = asyncio.get_running_loop()

    async def wait(self, key):
        assert asyncio.get_running_loop() is self.loop
        self.running += 1
        self.most = max(self.most, self.running)
        if key is not None:
            await self.events.setdefault(key, asyncio.Event()).wait()
        self.running -= 1
        if key == "fail":
            raise KeyError(key)
        return key

    async def release(self, *keys):
        for key in keys:
            self.events.setdefault(key, asyncio.Event()).set()

    async def identity(self):
        before = daglane.request().id
        await asyncio.sleep(0.01)
        return before, daglane.request().id

    def state(self, name):
        return getattr(self, name)

    async def items(self, count):
        try:
            for item in range(count):
                await asyncio.sleep(0)
                yield item
        finally:
            self.closed += 1
