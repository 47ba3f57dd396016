"""Finds the ops of a traced graph that Pumice cannot run, by trying each alone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from pumice import _partition
from pumice._export import compile
from pumice.errors import Error

TYPICAL_SIZE = 16


def typical_sizes(sizes: Sequence[Any]) -> list[int]:
    """Traced sizes as numbers: the example's, or made-up ones if any depends on data."""
    symbolic = [size.node for size in sizes if isinstance(size, torch.SymInt)]
    has_hints = all(node.hint is not None for node in symbolic)

    def number(node: Any) -> int:
        return int(node.hint if has_hints else node.expr.subs(dict.fromkeys(node.expr.free_symbols, TYPICAL_SIZE)))

    return [number(size.node) if isinstance(size, torch.SymInt) else size for size in sizes]


def dynamic_shapes(examples: Sequence[Any]) -> Any:
    """What Dynamo found dynamic, as `torch.export` wants it said for a `forward(*inputs)`."""

    def dynamic(example: Any) -> Any:
        if isinstance(example, Tensor):
            return {axis: dynamic(size) for axis, size in enumerate(example.shape) if dynamic(size)} or None
        return torch.export.Dim.AUTO if isinstance(example, torch.SymInt) else None

    shapes = tuple(map(dynamic, examples))
    return (shapes,) if any(shapes) else None


def stand_in(example: Any) -> Any:
    """A value like the traced one. A tensor's memory is never touched."""
    if isinstance(example, Tensor):
        numbers = typical_sizes([*example.shape, *example.stride()])
        return torch.empty_strided(numbers[: example.dim()], numbers[example.dim() :], dtype=example.dtype)
    if isinstance(example, torch.SymFloat | torch.SymBool):
        return example.node.pytype(example.node.hint or 1)
    return typical_sizes([example])[0]


class Spread(torch.nn.Module):
    def __init__(self, graph: fx.GraphModule) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, *inputs: Any) -> Any:
        return self.graph(*inputs)


def runs_alone(module: fx.GraphModule, node: fx.Node) -> bool:
    constants = [other for other in node.all_input_nodes if other.op == "get_attr"]
    items = list(node.users) if isinstance(node.meta.get("val"), tuple | list) else []
    part, inputs = _partition.extract(module, [*constants, node, *items], items or [node])
    examples = [other.meta.get("val") for other in inputs]
    try:
        compile(Spread(part), tuple(map(stand_in, examples)), dynamic_shapes(examples), device="reference")
    except (Error, RuntimeError):  # PyTorch raises the latter for a tensor without strides, such as a sparse one.
        return False
    return True


def kind_of(node: fx.Node) -> str:
    """Equal for calls that differ only in the names of their operands."""

    def describe(operand: fx.Node) -> Any:
        value = operand.meta.get("val")
        if isinstance(value, Tensor) and value.layout == torch.strided:
            return value.dtype, value.shape, value.stride()
        return operand.target if operand.op == "get_attr" else value

    return str((node.target, fx.map_arg((node.args, node.kwargs), describe)))


def refused_alone(module: fx.GraphModule, suspects: Sequence[fx.Node]) -> set[fx.Node]:
    kinds = {node: kind_of(node) for node in suspects}
    runs = {kind: runs_alone(module, node) for kind, node in {kind: node for node, kind in kinds.items()}.items()}
    return {node for node, kind in kinds.items() if not runs[kind]}
