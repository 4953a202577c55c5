"""Prints its actor's process ID, and then waits for a result that never comes."""

import os
import time

import daglane


@daglane.remote
class Sleeper:
    def pid(self):
        return os.getpid()

    def sleep(self):
        time.sleep(3600)


actor = Sleeper.remote()
pid, graph = actor.pid.remote().get(), actor.sleep.bind().compile()
ref = graph.execute()
try:
    print(pid, flush=True)
    ref.get()
except KeyboardInterrupt:
    print("interrupted")
