"""Uses Daglane in the child of a fork, and then in the parent."""

import os

import daglane

graph = daglane.ops.identity.bind(daglane.dag.InputNode()).compile()
if (child := os.fork()) == 0:
    try:
        graph.execute(1).get()
    except daglane.exceptions.DaemonError:
        print("refused", flush=True)
    os._exit(0)
os.waitpid(child, 0)
print(graph.execute(2).get())
