"""Compiled graphs of actor calls that run in microseconds.

```python
@daglane.remote
class Stage:
    def forward(self, x): ...

a, b = Stage.remote(), Stage.remote()
with daglane.dag.InputNode() as x:
    graph = b.forward.bind(a.forward.bind(x)).compile()
daglane.get(graph.execute(batch))
```
"""

import importlib
import pkgutil
from typing import Any

from daglane import _torch_backend, collective, dag, exceptions, launch, ops
from daglane._actor_class import ActorClass, cpp, remote
from daglane._actors import ActorHandle, get_actor, kill, replicas
from daglane._communicator import Communicator
from daglane._context import RuntimeContext, borrow_output, exit_actor, get_runtime_context
from daglane._core import SKIPPED, Ref, get
from daglane._core import VERSION as __version__
from daglane._graphs import CompiledGraph, get_graph, load_graph
from daglane._mesh import Mesh
from daglane._method_traits import method
from daglane._requests import Request, request, requests
from daglane._session import address, init, is_initialized, nodes, shutdown
from daglane._streams import Stream
from daglane._typed_methods import TypedMethod, method_of
from daglane._waiting import cancel, wait

__all__ = [
    "SKIPPED",
    "ActorClass",
    "ActorHandle",
    "Communicator",
    "CompiledGraph",
    "Mesh",
    "Ref",
    "Request",
    "RuntimeContext",
    "Stream",
    "TypedMethod",
    "__version__",
    "address",
    "borrow_output",
    "cancel",
    "collective",
    "cpp",
    "dag",
    "exceptions",
    "exit_actor",
    "get",
    "get_actor",
    "get_graph",
    "get_runtime_context",
    "init",
    "is_initialized",
    "kill",
    "launch",
    "load_graph",
    "method",
    "method_of",
    "nodes",
    "ops",
    "remote",
    "replicas",
    "request",
    "requests",
    "shutdown",
    "wait",
]

# Stubs that are generated from the .proto files, wherever they are, can be imported as daglane.v1.
__path__ = pkgutil.extend_path(__path__, __name__)

_torch_backend.register()


def __getattr__(name: str) -> Any:
    # It imports PyTorch, so it waits until it is asked for.
    if name == "torch":
        return importlib.import_module("daglane.torch")
    raise AttributeError(f"module 'daglane' has no attribute {name!r}")
