"""Compiling a module or an exported program that is in memory. PyTorch is imported only when this is called."""

import copy
import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pumice import _native
from pumice._device import Device
from pumice._model import Model, Options, check_options, open_native
from pumice.errors import InvalidArgumentError, UnsupportedError

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack


class ExportedModel(Model):
    """Nests values by the program's own description, which may use classes that a file cannot name."""

    def __init__(self, native: _native.Model, device: Device, input_spec: Any, output_spec: Any) -> None:
        super().__init__(native, device)
        self._input_spec, self._output_spec = input_spec, output_spec
        self._usual_torch_device = "cpu"

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        if self._input_spec is None:
            return super()._flatten(args, kwargs)
        try:
            return super()._flatten(tuple(self._input_spec.flatten_up_to((args, kwargs))), {})
        except ValueError as error:
            raise InvalidArgumentError(f"the inputs are not nested as the export's were: {error}") from error

    def _unflatten(self, values: list[Any]) -> Any:
        return self._output_spec.unflatten(super()._unflatten(values))


def save_flattened(program: "torch.export.ExportedProgram", path: Path) -> Any:
    """Saves it with a flat tuple of outputs. Returns the inputs' structure if that had to be flattened too."""
    import torch
    from torch.utils._pytree import tree_structure, treespec_dumps

    root, *rest = program.module_call_graph
    assert root.signature is not None
    signature = dataclasses.replace(root.signature, out_spec=tree_structure((0,) * root.signature.out_spec.num_leaves))
    input_spec = None
    try:
        treespec_dumps(signature.in_spec)
    except NotImplementedError:
        input_spec = signature.in_spec
        signature.in_spec = tree_structure(((0,) * input_spec.num_leaves, {}))
    flat = copy.copy(program)
    flat._module_call_graph = [dataclasses.replace(root, signature=signature), *rest]
    flat._example_inputs = None
    torch.export.save(flat, path)
    return input_spec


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
    import torch
    from torch.utils._python_dispatch import is_traceable_wrapper_subclass

    check_options(options)
    args = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    args, kwargs = () if example_inputs is None else args, dict(example_kwargs or {})
    if isinstance(module, torch.export.ExportedProgram):
        if dynamic_shapes is not None:
            raise InvalidArgumentError("the program is already exported; give dynamic_shapes to torch.export.export")
        program = module
    elif not isinstance(module, torch.nn.Module):
        raise InvalidArgumentError(f"compile takes a module or an exported program, not a {type(module).__name__}")
    elif example_inputs is None and example_kwargs is None:
        raise InvalidArgumentError("compiling a module needs example_inputs")
    else:
        try:
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
        except Exception as error:
            raise UnsupportedError(f"torch.export cannot export the module: {error}") from error
    if any(is_traceable_wrapper_subclass(weight) for weight in program.state_dict.values()):
        # This turns torchao's quantized weights into the plain tensors that a file can hold.
        program = program.run_decompositions({})
    # The model keeps the file mapped, which outlives its name.
    with tempfile.TemporaryDirectory(prefix="pumice-", ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "model.pt2"
        input_spec = save_flattened(program, path)
        model = ExportedModel(*open_native(path, options), input_spec, program.call_spec.out_spec)
    if options.get("tune"):
        model.tune(*args, **kwargs)
    return model
