"""How the ranks of a process group find each other."""

from __future__ import annotations

import json
import socket
import time
import uuid
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from daglane import _context, _core, _session, _torch_backend
from daglane._actors import ActorHandle, run_in
from daglane.exceptions import InvalidArgumentError

# How often a rank that waits for the others asks whether they can still come.
_CHECK_SECONDS = 0.005
_LOOPBACK = "127.0.0.1"


def join(
    store: dist.Store, rank: int, size: int, timeout: timedelta, check: Callable[[], None]
) -> _core.GroupRank:
    """Returns once every rank has joined. Meanwhile it calls `check`, which may raise.

    The store carries only the group's id and the node of its rendezvous. The daemons do the rest.
    """
    if (actor := _context.of_worker) is None:
        raise dist.DistBackendError(
            'the "daglane" backend works only inside Daglane actors. Make each rank an actor with '
            "@daglane.remote, and pass their handles to daglane.torch.init_process_group."
        )
    deadline = time.monotonic() + timeout.total_seconds()

    def check_in_time(awaited: str) -> None:
        check()
        if time.monotonic() > deadline:
            raise _core.GroupError(
                f"rank {rank} timed out after {timeout.total_seconds():g} s, while it waited for "
                f"{awaited} to join"
            )

    # A store may outlive a group, and then serve another under the same name.
    key = f"daglane/{store.add(f'daglane/joins/{rank}', 1)}"
    if rank == 0:
        store.set(key, json.dumps([uuid.uuid4().hex, actor.node]))
    while not store.check([key]):
        check_in_time("rank 0")
        time.sleep(_CHECK_SECONDS)
    group_id, node = json.loads(store.get(key))
    group = _core.GroupRank(group_id, node, rank, size, timeout.total_seconds())
    try:
        while not group.await_open(_CHECK_SECONDS):
            check_in_time("the other ranks")
    except BaseException as error:
        group.abort(str(error))
        raise
    return group


def init_process_group(
    actors: Iterable[ActorHandle],
    backend: str = _torch_backend.NAME,
    *,
    timeout: timedelta | None = None,
) -> None:
    """Calls torch.distributed.init_process_group in each actor, with its position as its rank.

    It returns once they all have. Process groups that the actors had before are destroyed.

    Args:
        backend: As PyTorch spells it, such as "cpu:daglane,cuda:nccl".
        timeout: How long an operation may wait for the other ranks, by default 30 minutes.
    """
    ranks = list(actors)
    _check_actors(ranks)
    # The second step blocks until every rank makes it, so whatever can fail alone comes first.
    nodes = _core.get([run_in(each, _prepare) for each in ranks])
    host = _LOOPBACK if len(set(nodes)) == 1 else _session.host_of(nodes[0])
    port = run_in(ranks[0], _serve_store, host).get()
    _core.get(
        [
            run_in(each, _initialize, backend, host, port, rank, len(ranks), timeout)
            for rank, each in enumerate(ranks)
        ]
    )


def _check_actors(actors: list[Any]) -> None:
    if not actors:
        raise InvalidArgumentError("a process group needs at least one actor.")
    for actor in actors:
        if not isinstance(actor, ActorHandle):
            raise TypeError(f"expected a list of actors' handles, but it has {actor!r}")
        if actor._num_replicas > 1:
            raise InvalidArgumentError(
                f"{actor!r} stands for several processes. Pass daglane.replicas(actor)."
            )
        if actors.count(actor) > 1:
            raise InvalidArgumentError(f"{actor!r} is listed twice, but an actor has one rank.")


# In rank 0, the server of PyTorch's store. Other backends, such as NCCL, meet through it too.
_store_server: dist.Store | None = None


def _prepare(actor: object) -> str:
    global _store_server
    if dist.is_initialized():
        dist.distributed_c10d._abort_process_group()
    _store_server = None
    return _context.get_runtime_context().node


def _serve_store(actor: object, host: str) -> int:
    global _store_server
    family, *_ = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
    # By itself, the store would listen on every interface.
    listener = socket.create_server((host, 0), family=family)
    port: int = listener.getsockname()[1]
    _store_server = dist.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    return port


def _initialize(
    actor: object,
    backend: str,
    host: str,
    port: int,
    rank: int,
    size: int,
    timeout: timedelta | None,
) -> None:
    store = dist.TCPStore(host, port, timeout=timeout or dist.default_pg_timeout)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
