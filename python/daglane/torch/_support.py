"""Which ATen ops are built-in ops of Daglane's."""

from __future__ import annotations

import math
import operator
from collections.abc import Container
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from daglane import ops
from daglane._core import Role
from daglane.torch._export import sizes_of

aten = torch.ops.aten

FLOATS = {torch.float16: "F16", torch.bfloat16: "BF16", torch.float32: "F32", torch.float64: "F64"}

_ARITHMETIC = {aten.add.Tensor: ops.add, aten.sub.Tensor: ops.sub, aten.mul.Tensor: ops.mul}


class Call(NamedTuple):
    op: ops.Op
    # Nodes and numbers.
    args: tuple[Any, ...]
    dim: int | None = None
    # The weight is stored [in, out].
    is_transposed: bool = False


def _translate(node: Any, weights: Container[Any]) -> Call | None:
    target, args = node.target, node.args
    if node.kwargs not in ({}, {"approximate": "none"}, {"alpha": 1}):
        return None
    if (
        target is aten.linear.default
        and args[1].meta["val"].ndim == 2
        and -1 not in sizes_of(args[1])
    ):
        given = tuple(arg for arg in args if arg is not None)
        return Call(ops.linear, given) if _fits_as_bias(given[2:], node) else None
    if target is aten.addmm.default and args[2] in weights and _fits_as_bias(args[:1], node):
        return Call(ops.linear, (args[1], args[2], args[0]), is_transposed=True)
    if target in (aten.mm.default, aten.matmul.default) and args[1] in weights:
        return Call(ops.linear, args, is_transposed=True) if args[1].meta["val"].ndim == 2 else None
    if target in _ARITHMETIC and all(_is_held_alike(arg, node.meta["val"].dtype) for arg in args):
        return Call(_ARITHMETIC[target], args)
    if target in (aten.relu.default, aten.gelu.default):
        return Call(ops.relu if target is aten.relu.default else ops.gelu, args)
    if target in (aten.softmax.int, aten._softmax.default) and node.meta["val"].ndim > 0:
        return Call(ops.softmax, args[:1], args[1])
    if target is aten.clone.default or (target is aten.dropout.default and not args[2]):
        return Call(ops.identity, args[:1])
    return None


def _is_held_alike(arg: Any, dtype: Any) -> bool:
    """A built-in op rounds a number to the tensor's type, and PyTorch to float32 at the least."""
    if isinstance(arg, torch.fx.Node):
        return True
    rounded = torch.tensor(float(arg), dtype=torch.float64).to(dtype).item()
    return bool(rounded == arg or (dtype.itemsize >= 4 and math.isfinite(rounded)))


def _fits_as_bias(bias: tuple[Any, ...], node: Any) -> bool:
    return all(sizes_of(each) == sizes_of(node)[-1:] for each in bias)


def _has_floats(node: Any, dtype: Any) -> bool:
    """Its sizes may depend on those of the inputs, but not on their contents."""
    value = node.meta.get("val")
    return (
        isinstance(value, torch.Tensor)
        and value.dtype == dtype
        and not free_unbacked_symbols(value)
    )


def as_built_in(node: Any, weights: Container[Any]) -> Call | None:
    """The same computation as a built-in op, if there is one.

    All of its tensors must be of one floating type, since NumPy and PyTorch mix types differently.
    """
    dtype, inputs = getattr(node.meta.get("val"), "dtype", None), node.all_input_nodes
    if (
        dtype not in FLOATS
        or not all(_has_floats(each, dtype) for each in (node, *inputs))
        or all(each in weights for each in inputs)
    ):
        return None
    return _translate(node, weights)


def role_of(node: Any, call: Call | None) -> Role:
    if node.target is operator.getitem:
        return Role.PROJECTION
    if call is not None and call.op is ops.identity:
        return Role.COMPUTES_NOTHING
    return Role.STANDS_ALONE if call is not None and call.op is ops.linear else Role.COMPUTES
