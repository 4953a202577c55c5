"""PyTorch's own NCCL, for the CUDA tensors of a process group of the "daglane" backend.

PyTorch makes no backend for other devices once one has been written in Python, so the group makes
this one itself.
"""

from __future__ import annotations

from datetime import timedelta

import torch
import torch.distributed as dist


def make_nccl_group(
    store: dist.Store, rank: int, size: int, timeout: timedelta, name: str
) -> dist.ProcessGroup:
    if not dist.is_nccl_available():
        raise dist.DistBackendError(
            'the "daglane" backend gives CUDA tensors to NCCL, which this build of PyTorch lacks.'
        )
    store = dist.PrefixStore("cuda/", store)
    options = dist.ProcessGroupNCCL.Options()
    options._timeout, options.group_name = timeout, name
    group = dist.ProcessGroup(store, rank, size)
    kind = dist.ProcessGroup.BackendType.NCCL
    group._set_default_backend(kind)
    group._register_backend(
        torch.device("cuda"), kind, dist.ProcessGroupNCCL(store, rank, size, options)
    )
    return group
