"""The backend behind `torch.compile(module, backend="pumice", options={...})`, for inference.

An op is supported exactly when it lowers, so each graph is first tried whole. If Pumice refuses it, the graph is cut
around the ops that the refusal names, and PyTorch runs those.
"""

import operator
import re
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx.passes.split_module import split_module

from pumice._decompositions import DECOMPOSITIONS
from pumice._export import compile
from pumice._model import Model, Options, check_options
from pumice.errors import InvalidArgumentError, UnsupportedError


class FallbackWarning(UserWarning):
    """Part of a model runs in PyTorch. Turn it into an error with `warnings.simplefilter` to forbid that."""


class WithWeights(torch.nn.Module):
    """A graph with some of its arguments fixed, so that the export holds them as weights."""

    def __init__(self, graph: fx.GraphModule, args: Sequence[Any], fixed: Sequence[int]) -> None:
        super().__init__()
        self.graph, self.count, self.fixed = graph, len(args), set(fixed)
        for position in fixed:
            self.register_buffer(f"weight{position}", args[position].detach())

    def forward(self, *inputs: Any) -> Any:
        rest = iter(inputs)
        return self.graph(*(getattr(self, f"weight{i}") if i in self.fixed else next(rest) for i in range(self.count)))


def stamp(weight: Tensor) -> tuple[int, int]:
    """Changes when the tensor does."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


def dynamic_sizes(example: Any) -> Any:
    """What Dynamo found dynamic, as `torch.export` wants it said."""
    if isinstance(example, Tensor):
        return {
            axis: torch.export.Dim.AUTO for axis, size in enumerate(example.shape) if isinstance(size, torch.SymInt)
        } or None
    return torch.export.Dim.AUTO if isinstance(example, torch.SymInt) else None


def sizes_of(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(value.shape if isinstance(value, Tensor) else value for value in inputs)


@dataclass
class Compiled:
    """The models for one set of weights. There are several where an export is narrower than Dynamo's graph."""

    stamps: list[tuple[int, int]]
    models: dict[tuple[Any, ...], Model]
    watchers: list[weakref.ref[Tensor]]


class Part(torch.nn.Module):
    """Runs a graph of ATen ops. It compiles on the first call, when the real weights are at hand."""

    def __init__(self, graph: fx.GraphModule, weight_names: set[str], options: Options) -> None:
        super().__init__()
        self.graph, self.weight_names, self.options = graph, weight_names, options
        self.arguments = graph.graph.find_nodes(op="placeholder")
        self.fixed = [position for position, node in enumerate(self.arguments) if node.name in weight_names]
        self.by_weights: dict[tuple[int, ...], Compiled] = {}
        self.replacement: Callable[..., Any] | None = None

    def forward(self, *args: Any) -> Any:
        if self.replacement is None:
            try:
                return self.run(args)
            except UnsupportedError as error:
                self.replacement = self.cut_around(str(error))
        return self.replacement(*args)

    def compiled_for(self, args: Sequence[Any]) -> Compiled:
        weights = [args[position] for position in self.fixed]
        key, stamps = tuple(map(id, weights)), list(map(stamp, weights))
        compiled = self.by_weights.get(key)
        if compiled is None:
            table = self.by_weights
            watchers = [weakref.ref(weight, lambda _: table.pop(key, None)) for weight in weights]
            compiled = table[key] = Compiled(stamps, {}, watchers)
        if compiled.stamps == stamps:
            return compiled
        del self.by_weights[key]
        # A buffer that changes is state, and would compile anew on every call; it becomes an input.
        self.fixed = [
            position
            for position, old, new in zip(self.fixed, compiled.stamps, stamps, strict=True)
            if old == new or isinstance(args[position], torch.nn.Parameter)
        ]
        return self.compiled_for(args)

    def run(self, args: Sequence[Any]) -> Any:
        models = self.compiled_for(args).models
        free = sorted(set(range(len(args))).difference(self.fixed))
        inputs = tuple(args[position] for position in free)
        sizes = sizes_of(inputs)
        if sizes in models:
            return models[sizes](*inputs)
        for model in models.values():
            try:
                return model(*inputs)
            except InvalidArgumentError:
                continue  # Outside this export's ranges; a truly bad input fails again below.
        dynamic = tuple(dynamic_sizes(self.arguments[position].meta.get("val")) for position in free)
        shapes = (dynamic,) if any(item is not None for item in dynamic) else None
        # One tensor given twice would be exported as one input.
        examples = tuple(value.detach().clone() if isinstance(value, Tensor) else value for value in inputs)
        models[sizes] = compile(WithWeights(self.graph, args, self.fixed), examples, shapes, **self.options)
        return models[sizes](*inputs)

    def cut_around(self, refusal: str) -> Callable[..., Any]:
        named = set(re.findall(r"\w+(?:\.\w+)+", refusal.replace("torch.ops.", "").replace("::", ".")))
        calls = [node for node in self.graph.graph.nodes if node.op == "call_function"]
        refused = {node for node in calls if named & {str(node.target), str(node.target).removesuffix(".default")}}
        ops = sorted({str(node.target) for node in refused or calls})
        warnings.warn(f"pumice leaves {', '.join(ops)} to PyTorch: {refusal}", FallbackWarning, stacklevel=1)
        if not refused:
            return self.graph
        # Even pieces are ours, and odd ones PyTorch's.
        piece = 0
        pieces: dict[fx.Node, int] = {}
        for node in self.graph.graph.nodes:
            if node.target is operator.getitem and node.args[0].op == "call_function":
                pieces[node] = pieces[node.args[0]]
                continue
            if node.op == "call_function" and (node in refused) != (piece % 2 == 1):
                piece += 1
            pieces[node] = piece
        whole = split_module(self.graph, self.graph, pieces.__getitem__, keep_original_order=True)
        for name, child in list(whole.named_children()):
            if isinstance(child, fx.GraphModule) and re.fullmatch(r"submod_\d*[02468]", name):
                setattr(whole, name, Part(child, self.weight_names, self.options))
        return whole


def compile_graph(
    graph: fx.GraphModule, example_inputs: Sequence[Any], options: Options | None = None
) -> Callable[..., Any]:
    """The entry point that `torch.compile` finds under the name "pumice"."""
    chosen: Options = options or {}
    check_options(chosen)
    if torch.is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in example_inputs):
        warnings.warn("pumice computes no gradients; call the model under torch.no_grad()", stacklevel=1)

    def compile_aten(aten: fx.GraphModule, _examples: Sequence[Any]) -> Callable[..., Any]:
        arguments = aten.graph.find_nodes(op="placeholder")
        metadata = torch._guards.TracingContext.get().fw_metadata
        weights = {arguments[position].name for position in (metadata.static_input_indices if metadata else ())}
        return make_boxed_func(Part(aten, weights, chosen).forward)

    with torch.no_grad():
        compiled = aot_autograd(fw_compiler=compile_aten, decompositions=DECOMPOSITIONS)(graph, example_inputs)
    return torch.no_grad()(compiled)
