#!/usr/bin/env python3
"""Writes tests/fixtures/executorch/<release> with the ExecuTorch that is installed. Run it once for each release."""

import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops as exir_ops
from executorch.exir.passes import MemoryPlanningPass

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.insert(0, str(TESTS / "python"))
import pte_models  # noqa: E402
import pte_operators  # noqa: E402

RELEASE = tuple(map(int, version("executorch").split(".")[:2]))
FOLDER = TESTS / "fixtures" / "executorch" / "{}.{}".format(*RELEASE)


def exported(name: str) -> torch.export.ExportedProgram:
    _, runs, axis = pte_models.MODELS[name]
    size = torch.export.Dim("size", max=pte_models.LARGEST_SIZE)
    shapes = None if axis is None else [{axis: size + x.shape[axis] - runs[0][0].shape[axis]} for x in runs[0]]
    return torch.export.export(pte_models.build(name), runs[0], dynamic_shapes=shapes)


def vulkan_partitioner(name: str) -> Any:
    blocked: list[Any] = []
    if RELEASE < (1, 6):  # The exporter cannot write an infinite number into its blob.
        ops = exir_ops.edge.aten
        blocked += [ops.scalar_tensor.default, torch.ops.aten.scalar_tensor.default, ops.eq.Scalar, ops.full.default]
    return VulkanPartitioner({"require_dynamic_shapes": pte_models.MODELS[name][2] is not None}, blocked)


def write(stem: str, programs: Any, partitioner: Any = None, **config: Any) -> None:
    methods = {"get_length": 7} if isinstance(programs, dict) else None
    edge = to_edge_transform_and_lower(
        programs,
        partitioner=partitioner and [partitioner],
        constant_methods=methods,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    program = edge.to_executorch(ExecutorchBackendConfig(**config))
    (FOLDER / f"{stem}.pte").write_bytes(program.buffer)
    program.write_tensor_data_to_file(str(FOLDER))
    for data in FOLDER.glob("_default*.ptd"):
        data.rename(FOLDER / f"{stem}.ptd")


def write_stateful() -> None:
    for stem, names, partitioner in [
        ("shared", pte_models.SHARING, None),
        ("shared_vulkan", ("add", "read"), VulkanPartitioner()),
    ]:
        planning = MemoryPlanningPass(share_mutable_buffers=True)
        write(stem, pte_models.sharing_programs(*names), partitioner, memory_planning_pass=planning)
    for step in (pte_models.crossed, pte_models.crossed_by_shape):
        write(step.__name__, pte_models.feeding_program(step), VulkanPartitioner())


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in pte_models.MODELS:
        if name != "static_transformer":
            write(f"{name}-cpu", exported(name))
    # 1.0 fails on a part that computes sizes alone.
    transformer = "static_transformer" if RELEASE < (1, 1) else "transformer"
    for name in ("convolutional", transformer, "pair", "counter"):
        write(f"{name}-vulkan", exported(name), vulkan_partitioner(name))
    write("half", exported("convolutional"), VulkanPartitioner({"force_fp16": True}))
    write("methods", {name: exported(name) for name in ("counter", "pair")}, VulkanPartitioner())
    write("external", exported("pair"), external_constants=True)
    write("xnnpack", exported("pair"), XnnpackPartitioner())
    if RELEASE == (1, 4):
        write_stateful()
    if RELEASE >= (1, 6):
        from pumice.executorch import PumicePartitioner

        write("operators", torch.export.export(pte_operators.Operators(), pte_operators.INPUTS))
        for name in ("transformer", "counter"):
            write(f"{name}-pumice", exported(name), PumicePartitioner(None, [exir_ops.edge.aten.cumsum.default]))


if __name__ == "__main__":
    main()
