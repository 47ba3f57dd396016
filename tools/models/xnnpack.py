"""Lowering for XNNPACK with ExecuTorch's own flows, and running the result in ExecuTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn


def quantized(model: nn.Module, inputs: tuple[Tensor, ...], **settings: bool) -> Any:
    """Static or dynamic int8, by `XNNPACKQuantizer`; calibrated on `inputs`."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = xnnpack_quantizer.get_symmetric_quantization_config(**settings)
    observed = prepare_pt2e(
        torch.export.export(model, inputs).module(), xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    )
    observed(*inputs)
    return convert_pt2e(observed)


def with_int4_weights(model: nn.Module, group_size: int | None) -> nn.Module:
    """8da4w: activations are rounded to int8 for each token. Without a group size, each row has one scale."""
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerAxis, PerGroup, quantize_

    granularity = PerGroup(group_size) if group_size else PerAxis(0)
    quantize_(model, Int8DynamicActivationIntxWeightConfig(torch.int4, granularity))  # type: ignore[attr-defined]
    return model


def lower(
    model: nn.Module, inputs: tuple[Tensor, ...], path: Path, dynamic_shapes: Any = None, external: bool = False
) -> None:
    """With `external`, the weights go into a .ptd file of the same name."""
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    program = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
    for node in program.graph.find_nodes(op="placeholder") if external else ():
        node.meta["custom"] = {"delegate_constant_tag": path.stem}
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()
    path.write_bytes(lowered.buffer)
    if external:
        lowered.write_tensor_data_to_file(str(path.parent))


def run_in_executorch(path: Path, inputs: Sequence[Tensor]) -> list[Tensor]:
    from executorch.extension.pybindings.portable_lib import _load_for_executorch

    data = path.with_suffix(".ptd")
    module = _load_for_executorch(str(path), str(data) if data.exists() else None)
    return [x.clone() for x in module.forward(list(inputs))]
