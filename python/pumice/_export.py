"""Compiling a module or an exported program that is in memory. PyTorch is imported only when this is called."""

import copy
import dataclasses
import json
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pumice import _native, _structure
from pumice._device import Device
from pumice._equivalents import exportable_libraries
from pumice._model import Model, Options, check_options, open_native
from pumice._saveable import saveable
from pumice.errors import Error, InvalidArgumentError, UnsupportedError

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack


class ExportedModel(Model):
    """Nests values by the program's own description, which may use classes that a file cannot name."""

    def __init__(self, native: _native.Model, device: Device, input_spec: Any, output_spec: Any) -> None:
        super().__init__(native, device)
        self._input_spec, self._output_spec = input_spec, output_spec
        self._usual_torch_device = "cpu"
        self._results = _structure.Tree("builtins.tuple", children=tuple(_structure.leaves_of(self._results)))
        if input_spec is not None:
            leaves = (*_structure.leaves_of(self._positional), *_structure.leaves_of(self._keywords))
            self._positional = _structure.Tree("builtins.tuple", children=leaves)
            self._keywords = _structure.Tree("builtins.dict", keys=[])

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        if self._input_spec is None:
            return super()._flatten(args, kwargs)
        try:
            return super()._flatten(tuple(self._input_spec.flatten_up_to((args, kwargs))), {})
        except ValueError as error:
            raise InvalidArgumentError(f"the inputs are not nested as the export's were: {error}") from error

    def _unflatten(self, values: list[Any]) -> Any:
        return self._output_spec.unflatten(super()._unflatten(values))


@contextmanager
def refusing(failure: str) -> Iterator[None]:
    """Turns what PyTorch raises into an `UnsupportedError`."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        # The serializer wraps the cause in a dump of the whole node.
        cause = error.__cause__ if type(error).__name__ == "SerializeError" and error.__cause__ else error
        raise UnsupportedError(f"{failure}: {cause}") from error


def require_data(weights: Mapping[str, Any]) -> None:
    import torch
    from torch._subclasses.fake_tensor import is_fake

    for name, weight in weights.items():
        if isinstance(weight, torch.Tensor) and (
            torch.nn.parameter.is_lazy(weight) or weight.is_meta or is_fake(weight)
        ):
            raise UnsupportedError(
                f"the weight {name!r} has no data, since it is a meta, fake or uninitialized tensor; load the model's "
                "real weights first, as with `load_state_dict(weights, assign=True)`"
            )


def trace(
    module: "torch.nn.Module", args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> "torch.export.ExportedProgram":
    import torch
    from torch.utils._pytree import tree_map_only

    try:
        if isinstance(dynamic_shapes, torch.export.ShapesCollection):  # It knows tensors by their identity.
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        # The export takes one tensor object for one value, even if it is two inputs, or an input and a weight.
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), (args, kwargs))
        with exportable_libraries():
            return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    except Exception:
        # Weights without data fail in ways that do not name them.
        for path, part in module.named_modules():
            tensors = {**part._parameters, **part._buffers, **vars(part)}
            require_data({f"{path}.{name}".lstrip("."): tensor for name, tensor in tensors.items()})
        raise


def warn_of_merged_inputs(program: "torch.export.ExportedProgram") -> None:
    import torch
    from torch.utils._pytree import tree_leaves

    examples = [id(x) for x in tree_leaves(program.example_inputs) if isinstance(x, torch.Tensor)]
    if len(set(examples)) < len(examples):
        warnings.warn(
            "the program was exported with one tensor as two inputs, so it reads only one of them; export it with a "
            "tensor for each, or give pumice.compile the module",
            stacklevel=4,
        )


def read_weights(program: "torch.export.ExportedProgram") -> dict[str, Any]:
    """The parameters, buffers and constants that the graph reads, by name."""
    weights = {**program.state_dict, **program.constants}
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return {spec.target: weights[spec.target] for node, spec in pairs if node.users and spec.target in weights}


def size_names(program: "torch.export.ExportedProgram") -> dict[str, str]:
    """The name of the `Dim` behind each symbol, as in {"s77": "batch"}. A program that was loaded has lost them."""
    from torch._guards import detect_fake_mode

    values = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    mode = next((mode for value in values if (mode := detect_fake_mode([value]))), None)
    if mode is None or mode.shape_env is None:
        return {}
    names = {}
    for symbol, sources in mode.shape_env.var_to_sources.items():
        for source in sources:
            text = source.name() if callable(source.name) else source.name  # A method in older releases of torch.
            # The root of a derived size, as in `2 * Dim("half")`, is a source of its own.
            name = mode.shape_env.source_name_to_debug_name.get(text, text)
            if name.isidentifier():
                names[str(symbol)] = name
    return names


def nameable(spec: Any) -> Any:
    """The same nesting, with a tuple in the place of each class that a file cannot name."""
    from torch.utils._pytree import TreeSpec, treespec_dumps

    def is_nameable(candidate: Any) -> bool:
        try:
            treespec_dumps(candidate)
        except (NotImplementedError, TypeError):
            return False
        return True

    if is_nameable(spec):
        return spec
    children = [nameable(child) for child in (spec.children() if hasattr(spec, "children") else spec.children_specs)]
    same = TreeSpec(spec.type, spec.context, children)
    return same if is_nameable(same) else TreeSpec(tuple, None, children)


def save_program(program: "torch.export.ExportedProgram", path: Path) -> Any:
    """Returns the inputs' structure if the file could not take it as it is."""
    import torch

    root, *rest = program.module_call_graph
    assert root.signature is not None
    in_spec, out_spec = root.signature.in_spec, root.signature.out_spec
    signature = dataclasses.replace(root.signature, in_spec=nameable(in_spec), out_spec=nameable(out_spec))
    plain = copy.copy(program)
    plain._module_call_graph = [dataclasses.replace(root, signature=signature), *rest]
    plain._example_inputs = None
    torch.export.save(plain, path, extra_files={"pumice_size_names.json": json.dumps(size_names(program))})
    return None if signature.in_spec is in_spec else in_spec


def example_call(
    example_inputs: Any, example_kwargs: Mapping[str, Any] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if not isinstance(example_kwargs, Mapping | None):
        raise InvalidArgumentError(f"example_kwargs is a dict, not a {type(example_kwargs).__name__}")
    args = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    return () if example_inputs is None else args, dict(example_kwargs or {})


def export(
    module: "torch.nn.Module | torch.export.ExportedProgram",
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
) -> "torch.export.ExportedProgram":
    """Exports `module` as `compile` does, for `torch.export.save`. The arguments are those of `compile`.

    The post-processing of torchvision's detectors and `flex_attention` become equivalents that a file can hold, and the
    length of a recurrent layer may be dynamic.
    """
    with refusing("exporting needs PyTorch"):
        import torch

    args, kwargs = example_call(example_inputs, example_kwargs)
    if isinstance(module, torch.export.ExportedProgram):
        if dynamic_shapes is not None:
            raise InvalidArgumentError("the program is already exported; give dynamic_shapes to torch.export.export")
        warn_of_merged_inputs(module)
    elif not isinstance(module, torch.nn.Module):
        raise InvalidArgumentError(f"compile takes a module or an exported program, not a {type(module).__name__}")
    elif example_inputs is None and example_kwargs is None:
        raise InvalidArgumentError("compiling a module needs example_inputs")
    with refusing("torch.export cannot export the module"):
        program = trace(module, args, kwargs, dynamic_shapes) if isinstance(module, torch.nn.Module) else module
        return saveable(program)


def compile_program(program: "torch.export.ExportedProgram", options: Options, lazy: bool = False) -> Model:
    from torch.utils._python_dispatch import is_traceable_wrapper_subclass

    with ExitStack() as stack:
        with refusing("torch.export cannot save the program"):
            require_data(read_weights(program))
            if any(is_traceable_wrapper_subclass(weight) for weight in program.state_dict.values()):
                # This turns torchao's quantized weights into the plain tensors that a file can hold.
                program = program.run_decompositions({})
            # The model keeps the file mapped, which outlives its name.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="pumice-", ignore_cleanup_errors=True))
            path = Path(folder) / "model.pt2"
            input_spec = save_program(program, path)
        try:
            return ExportedModel(*open_native(path, options, lazy), input_spec, program.call_spec.out_spec)
        except Error as error:
            error.args = (re.sub(r"^cannot load '.*?model\.pt2'", "cannot compile the model", str(error)),)
            raise
        except (TypeError, ValueError, AttributeError) as error:
            raise InvalidArgumentError(f"an option has the wrong type: {error}") from error


def compile(
    module: "torch.nn.Module | torch.export.ExportedProgram",
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    **options: "Unpack[Options]",
) -> Model:
    """Exports `module` with `torch.export.export` and compiles it. Later changes to its weights are not seen.

    Args:
        module: A module, which should be in eval mode, or a program that is already exported.
        example_inputs: A tuple of positional arguments, or one tensor.
        dynamic_shapes: As for `torch.export.export`.
        example_kwargs: Keyword arguments.
        options: See `Options`.
    """
    with refusing("compile needs PyTorch"):
        import torch  # noqa: F401

    check_options(options)
    args, kwargs = example_call(example_inputs, example_kwargs)
    model = compile_program(export(module, example_inputs, dynamic_shapes, example_kwargs=example_kwargs), options)
    if options.get("tune"):
        model.tune(*args, **kwargs)
    return model
