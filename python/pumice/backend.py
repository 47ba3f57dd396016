"""The backend behind `torch.compile(module, backend="pumice", options={...})`, for inference.

An op is supported exactly when it lowers, so each graph is first tried whole. If Pumice refuses it, the graph is cut
around the ops that it also refuses alone, and PyTorch runs those.
"""

import itertools
import re
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils._python_dispatch import _disable_current_modes

from pumice import _partition, _probe
from pumice._decompositions import DECOMPOSITIONS, replace_late_casts
from pumice._device import Device
from pumice._export import compile
from pumice._model import Model, Options, check_options, device_for, parse_seed
from pumice.errors import (
    CancelledError,
    DeviceLostError,
    DeviceTimeoutError,
    Error,
    InvalidArgumentError,
    OutOfMemoryError,
)

# For each seed, a count of the models that have used it. No two of them may draw the same numbers.
DRAWING_MODELS: defaultdict[int, Iterator[int]] = defaultdict(itertools.count)


class FallbackWarning(UserWarning):
    """Part of a model runs in PyTorch. Turn it into an error with `warnings.simplefilter` to forbid that."""


def warn_of_fallback(nodes: Iterable[fx.Node], cause: object) -> None:
    ops = sorted({str(node.target) for node in nodes if _partition.is_op(node)})
    # A refusal ends with a remedy that is meant for those who export.
    text = re.sub(r"\n(Export with|Rewrite) .*$", "", str(cause))
    warnings.warn(f"pumice leaves {', '.join(ops) or 'a graph'} to PyTorch: {text}", FallbackWarning, stacklevel=1)


def memory_order(example: Any) -> list[int] | None:
    """The dimensions of a traced tensor from the slowest in memory to the fastest, unless that is their own order."""
    if not isinstance(example, Tensor):
        return None
    strides = _probe.typical_sizes(example.stride())
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    return None if order == sorted(order) else order


class WithWeights(torch.nn.Module):
    """A graph with some of its arguments fixed, so that the export holds them as weights, and each output permuted
    into its memory order."""

    def __init__(
        self, graph: fx.GraphModule, args: Sequence[Any], fixed: Sequence[int], orders: Sequence[list[int] | None]
    ) -> None:
        super().__init__()
        self.graph, self.count, self.fixed, self.orders = graph, len(args), set(fixed), orders
        for position in fixed:
            self.register_buffer(f"weight{position}", args[position].detach())

    def forward(self, *inputs: Any) -> Any:
        rest = iter(inputs)
        args = [getattr(self, f"weight{i}") if i in self.fixed else next(rest) for i in range(self.count)]
        return [x.permute(order) if order else x for x, order in zip(self.graph(*args), self.orders, strict=True)]


def as_traced(value: Any, example: Any, order: list[int] | None) -> Any:
    """An output on the device and with the strides that PyTorch traced, on which its later views rely."""
    if not isinstance(example, Tensor):
        return value
    value = value.to(example.device)
    return value.permute([order.index(axis) for axis in range(len(order))]) if order else value


def is_draw(node: fx.Node) -> bool:
    """PyTorch's tag is also on attention and recurrent layers, for their dropout."""
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and not re.search(
        "attention|lstm|gru|rnn|dropout|rrelu", str(node.target)
    )


def stamp(weight: Tensor) -> tuple[int, int]:
    """Changes when the tensor does."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


def sizes_of(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(value.shape if isinstance(value, Tensor) else value for value in inputs)


@dataclass
class Compiled:
    """The models for one set of weights. There are several where an export is narrower than Dynamo's graph."""

    stamps: list[tuple[int, int]]
    models: dict[tuple[Any, ...], Model]
    watchers: list[weakref.ref[Tensor]]


@dataclass
class InputsRefusedError(Exception):
    """A model that was exported for these very inputs refuses them."""

    error: InvalidArgumentError


class Part(torch.nn.Module):
    """Runs a graph of ATen ops. It compiles on the first call, when the real weights are at hand."""

    def __init__(self, graph: fx.GraphModule, weight_names: set[str], options: Options) -> None:
        super().__init__()
        self.graph, self.weight_names, self.options = graph, weight_names, options
        self.arguments = graph.graph.find_nodes(op="placeholder")
        self.fixed = [position for position, node in enumerate(self.arguments) if node.name in weight_names]
        self.results = [node.meta.get("val") for node in graph.graph.output_node().all_input_nodes]
        self.orders = list(map(memory_order, self.results))
        self.by_weights: dict[tuple[int, ...], Compiled] = {}
        self.device: Device | None = None
        self.replacement: Callable[..., Any] | None = None
        self.draws = {node for node in graph.graph.nodes if is_draw(node)}

    def forward(self, *args: Any) -> Any:
        if self.replacement is None and self.draws and "seed" not in self.options:
            warn_of_fallback(self.draws, "they follow torch.manual_seed, unless the option 'seed' is given")
            self.replacement = self.delegate(_partition.runs_between(self.graph.graph, self.draws), self.draws)
        if self.replacement is None:
            # A missing device is no cause to fall back, so it raises here.
            self.device = self.device or device_for(self.options)
            try:
                outputs = self.run(args)
                return tuple(map(as_traced, outputs, self.results, self.orders))
            except InputsRefusedError as refused:
                return self.run_in_pytorch(args, refused.error)
            except Error as error:
                if not self.may_fall_back(error):
                    raise
                self.replacement = self.cut_around(error)
                self.by_weights.clear()
        return self.replacement(*args)

    def may_fall_back(self, error: Error) -> bool:
        """Not after a bad option, nor where the caller set a limit or the device failed."""
        if isinstance(error, OutOfMemoryError):
            return self.options.get("memory_limit") is None
        return not isinstance(error, InvalidArgumentError | CancelledError | DeviceLostError | DeviceTimeoutError)

    def run_in_pytorch(self, args: Sequence[Any], refusal: Error) -> Any:
        """For one call whose inputs Pumice refused. If PyTorch does too, they are truly bad."""
        try:
            outputs = self.graph(*args)
        except Exception:
            raise refusal from None
        warn_of_fallback(self.graph.graph.nodes, refusal)
        return outputs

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
        if sizes not in models:
            for model in models.values():
                try:
                    return model(*inputs)
                except InvalidArgumentError:
                    continue  # Outside this export's ranges; a truly bad input fails again below.
            shapes = _probe.dynamic_shapes([self.arguments[position].meta.get("val") for position in free])
            module = WithWeights(self.graph, args, self.fixed, self.orders)
            options = self.options.copy()
            if self.draws:
                options["seed"] = (parse_seed(options["seed"]) + next(DRAWING_MODELS[options["seed"]])) % 2**64
            # PyTorch watches a compiled graph's first call through a dispatch mode, under which it cannot decompose.
            with _disable_current_modes():
                models[sizes] = compile(module, inputs, shapes, **options)
        try:
            return models[sizes](*inputs)
        except InvalidArgumentError as error:
            raise InputsRefusedError(error) from None

    def cut_around(self, error: Error) -> Callable[..., Any]:
        ops = [node for node in self.graph.graph.nodes if _partition.is_op(node)]
        words = set(re.findall(r"\w+(?:\.\w+)+", str(error).replace("torch.ops.", "").replace("::", ".")))
        named = [node for node in ops if words & {str(node.target), str(node.target).removesuffix(".default")}]
        refused = _probe.refused_alone(self.graph, named or ops) or set(named)
        runs = _partition.runs_between(self.graph.graph, refused)
        if not refused and len(runs[0]) > 1:
            # No op fails alone, as where a tensor exceeds the device's limits. Halving finds the ones at fault.
            runs = [runs[0][: len(runs[0]) // 2], runs[0][len(runs[0]) // 2 :]]
        elif not refused:
            warn_of_fallback(ops, error)
            return self.graph
        else:
            warn_of_fallback(refused, error)
        return self.delegate(runs, refused)

    def delegate(self, runs: list[list[fx.Node]], left: set[fx.Node]) -> Callable[..., Any]:
        return _partition.delegate(self.graph, runs, left, lambda part: Part(part, self.weight_names, self.options))


def chosen_options(mode: str | None, options: Any) -> Options:
    chosen = dict(options or {})
    if unknown := set(chosen) - set(Options.__annotations__):
        from torch._inductor import list_options

        if foreign := sorted(name for name in unknown if str(name).replace("-", "_") in list_options()):
            warnings.warn(f"pumice ignores Inductor's options {', '.join(foreign)}", stacklevel=1)
            chosen = {name: value for name, value in chosen.items() if name not in foreign}
    if mode is not None and mode.startswith("max-autotune"):
        chosen.setdefault("tune", True)
    result = cast(Options, chosen)
    check_options(result)
    return result


def compile_graph(
    graph: fx.GraphModule, example_inputs: Sequence[Any], options: Options | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """The entry point that `torch.compile` finds under the name "pumice"."""
    chosen = chosen_options(mode, options)
    if torch.is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in example_inputs):
        warnings.warn("pumice computes no gradients; call the model under torch.no_grad()", stacklevel=1)

    def compile_aten(aten: fx.GraphModule, _examples: Sequence[Any]) -> Callable[..., Any]:
        replace_late_casts(aten.graph)
        arguments = aten.graph.find_nodes(op="placeholder")
        metadata = torch._guards.TracingContext.get().fw_metadata
        weights = {arguments[position].name for position in (metadata.static_input_indices if metadata else ())}
        # Pumice never writes to a caller's tensor.
        writers = {node for node in aten.graph.nodes if _partition.writes(node)}
        runs = _partition.runs_between(aten.graph, writers)
        return make_boxed_func(_partition.delegate(aten, runs, writers, lambda part: Part(part, weights, chosen)))

    try:
        with torch.no_grad():
            compiled = aot_autograd(fw_compiler=compile_aten, decompositions=DECOMPOSITIONS)(graph, example_inputs)
    except TorchDynamoException:
        raise  # Dynamo acts on these itself, as by tracing again.
    except Exception as error:
        warn_of_fallback([], f"it cannot be traced to ATen ops: {error}")
        compiled = graph.forward
    return torch.no_grad()(compiled)
