"""A module as a graph of ATen ops."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from daglane.exceptions import CompileError, InvalidArgumentError


def sizes_of(node: Any) -> list[int]:
    """The shape of a node's tensor, with -1 for each size that may vary."""
    return [size if isinstance(size, int) else -1 for size in node.meta["val"].shape]


def _describe(value: Any, sizes: Sequence[int] | None = None) -> str:
    """`sizes` stands in for a tensor's own shape."""
    if isinstance(value, torch.Tensor):
        return f"a tensor {str(value.dtype).removeprefix('torch.')}{list(sizes or value.shape)}"
    if value is None or isinstance(value, bool | int | float | str):
        return repr(value)
    return f"a {type(value).__name__}"


def _leaves(positional: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By a name such as "mask" or "pair[0]". `positional` has the parameters' names."""
    names = [*positional, *(f"args[{index}]" for index in range(len(positional), len(args)))]
    if twice := set(names[: len(args)]) & set(kwargs):
        raise TypeError(f"{twice.pop()} is given both by position and by name.")
    named = dict(zip(names, args, strict=False)) | kwargs
    return {
        name + pytree.keystr(path): leaf
        for name, value in named.items()
        for path, leaf in pytree.tree_flatten_with_path(value)[0]
    }


class Signature:
    """How a call's arguments become the graph's inputs, and its outputs become the result."""

    def __init__(
        self,
        module: torch.nn.Module,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        inputs: list[Any],
        result: Any,
        outputs: list[Any],
        guards: Callable[..., None] | None,
    ) -> None:
        """`guards` takes the leaves of a call, and asserts what their varying sizes must obey."""
        parameters = inspect.signature(module.forward).parameters.values()
        self._positional = [
            each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD
        ]
        examples = _leaves(self._positional, args, kwargs)
        self._sizes = {
            name: sizes_of(node)
            for (name, value), node in zip(examples.items(), inputs, strict=True)
            if isinstance(value, torch.Tensor)
        }
        self._expected = {
            name: _describe(value, self._sizes.get(name)) for name, value in examples.items()
        }
        self._result, self._guards = result, guards
        # The graph gives the rest.
        self._literals = {
            index: value
            for index, value in enumerate(outputs)
            if not isinstance(value, torch.fx.Node)
        }

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        given = _leaves(self._positional, args, kwargs)
        if given.keys() != self._expected.keys():
            raise InvalidArgumentError(
                f"the module was parallelised for ({', '.join(self._expected)}), "
                f"but was given ({', '.join(given)})."
            )
        for name, expected in self._expected.items():
            if not self._fits(name, given[name]):
                raise InvalidArgumentError(
                    f"{name} is {_describe(given[name])}, but the module was parallelised for "
                    f"{expected}. Pad it, or parallelise the module again, with this input or with "
                    "dynamic_shapes."
                )
        values = [given[name] for name in self._expected]
        try:
            if self._guards is not None:
                self._guards(*values)
        except AssertionError as error:
            raise InvalidArgumentError(
                f"the module was not parallelised for these sizes. {error}"
            ) from None
        return [each.detach() if isinstance(each, torch.Tensor) else each for each in values]

    def _fits(self, name: str, value: Any) -> bool:
        sizes = self._sizes.get(name)
        if sizes is not None and isinstance(value, torch.Tensor) and value.ndim == len(sizes):
            pairs = zip(sizes, value.shape, strict=True)
            masked = [-1 if wanted == -1 else size for wanted, size in pairs]
            return _describe(value, masked) == self._expected[name]
        return _describe(value) == self._expected[name]

    def unflatten(self, outputs: list[Any]) -> Any:
        for index, value in self._literals.items():
            outputs.insert(index, value)
        return pytree.tree_unflatten(outputs, self._result)


def _export(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> tuple[Any, Callable[..., None] | None]:
    """The program, and if its sizes may vary, PyTorch's own check of a call's."""
    modes = {each: each.training for each in module.modules()}
    # A tensor that is given twice would be taken for one input.
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
    try:
        with torch.no_grad(), warnings.catch_warnings():
            # PyTorch warns of its own use of what it has deprecated.
            warnings.simplefilter("ignore", FutureWarning)
            traced = torch.export.export(module.eval(), args, kwargs, dynamic_shapes=dynamic_shapes)
            guards = None if dynamic_shapes is None else traced.module()._guards_fn
            # With an empty table, this only replaces the ops that write in place.
            return traced.run_decompositions({}), guards
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise CompileError(
            f"torch.export cannot export {type(module).__name__}: {cause}"
        ) from error
    finally:
        for each, training in modes.items():
            each.training = training


class Exported:
    """The part of a module's graph that its result depends on.

    Attributes:
        inputs: The placeholder of each leaf of the arguments.
        weights: The name and tensor behind each of the other placeholders.
        nodes: The ops, in order.
        outputs: The nodes among the leaves of the result.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        dynamic_shapes: Any,
    ) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"parallelize takes a torch.nn.Module, not {type(module).__name__}.")
        name = type(module).__name__
        if not all(tensor.is_cpu for tensor in (*module.parameters(), *module.buffers())):
            raise CompileError(f"{name} must be on the CPU. The mesh's actors load it onto GPUs.")
        program, guards = _export(module, args, kwargs, dynamic_shapes)
        for spec in program.graph_signature.output_specs:
            if spec.kind != OutputKind.USER_OUTPUT:
                raise CompileError(f"{name} writes to {spec.target}, so it is not for inference.")

        stored = {**program.state_dict, **program.constants}
        placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
        specs = dict(zip(placeholders, program.graph_signature.input_specs, strict=True))
        self.inputs = [node for node, spec in specs.items() if spec.kind == InputKind.USER_INPUT]
        self.weights: dict[Any, tuple[str, torch.Tensor]] = {
            node: (spec.target, stored[spec.target].detach())
            for node, spec in specs.items()
            if spec.kind != InputKind.USER_INPUT
        }
        [leaves] = program.graph.output_node().args
        self.outputs = [leaf for leaf in leaves if isinstance(leaf, torch.fx.Node)]
        if not self.outputs:
            raise CompileError(f"{name} returns no tensor.")
        self.signature = Signature(
            module, args, kwargs, self.inputs, program.call_spec.out_spec, leaves, guards
        )

        needed = set(self.outputs)
        for node in reversed(program.graph.nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        self.nodes = [node for node in program.graph.nodes if node in needed and node not in specs]
        for node in self.nodes:
            if node.op != "call_function":
                [user, *_] = node.users
                raise CompileError(
                    f"{name} uses {user.target}, whose subgraphs cannot be imported."
                )
            if str(node.target).startswith("aten.as_strided"):
                raise CompileError(f"{name} uses as_strided, but channels do not keep strides.")
