"""Pumice as a backend of ExecuTorch, which must be installed.

edge = to_edge_transform_and_lower(program, partitioner=[PumicePartitioner()])
"""

import ctypes
import logging
import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.backend.utils import tag_constant_data
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support
from torch.utils._pytree import tree_leaves

import pumice
from pumice import _edge

__all__ = ["PumiceBackend", "PumicePartitioner", "register_backend"]

logger = logging.getLogger(__name__)
aten = torch.ops.aten

OPTIONS = ("force_fp16", "downcast_64_bit")
# The rest of `VulkanPartitioner`'s, and why they mean nothing here.
IDLE_OPTIONS = {
    **dict.fromkeys(
        ["storage_type_override", "memory_layout_override", "skip_tag_memory_metadata", "skip_memory_planning"],
        "layouts and memory are planned at load",
    ),
    **dict.fromkeys(["texture_limits", "small_texture_limits", "buffer_limit"], "the device's limits are read at load"),
    "require_dynamic_shapes": "every op takes dynamic shapes",
    "skip_bool_tensors": "bool tensors run on every device",
    "alias_buffer_mutations": "buffers always change in place",
    "warmup_execute_after_compile": "pipelines are always built at load",
    "external_constants_max_data_bytes": "a delegate's weights stay in the .pte file",
}
# `VulkanPartitioner` keeps these whole, so lists of operators that were written for it expect them.
ALWAYS_WHOLE = [aten.hardswish.default, aten.upsample_nearest2d.vec, aten.pixel_shuffle.default]
# These lower to less work, or round less, than their decompositions.
BETTER_WHOLE = [
    aten.linear.default,
    aten.scaled_dot_product_attention.default,
    aten.rms_norm.default,
    aten.upsample_bicubic2d.vec,
    aten.silu.default,
]


class PumiceBackend(BackendDetails):
    """Writes the parts that `PumicePartitioner` marks."""

    @staticmethod
    def preprocess(edge_program: ExportedProgram, compile_specs: list[CompileSpec]) -> PreprocessResult:
        return PreprocessResult(_edge.blob(edge_program, any(spec.key == "force_fp16" for spec in compile_specs)))


class PumicePartitioner(Partitioner):
    """Delegates all that the engine lowers, and logs why the rest is left. It takes `VulkanPartitioner`'s arguments.

    Args:
        compile_options: `force_fp16` runs at fp16. `downcast_64_bit=False` leaves float64 to the CPU.
        operator_blocklist: Ops to leave, as edge or PyTorch overloads or by name ("aten::add.Tensor").
        operator_allowlist: If given, the only ops to take.
        nn_module_blocklist: Leaves what comes from a module whose class has one of these in its full name.
        nn_module_allowlist: If given, takes only what comes from such a module.
        op_features_overrides: Ignored.
    """

    def __init__(
        self,
        compile_options: Mapping[str, Any] | None = None,
        operator_blocklist: Iterable[Any] | None = None,
        operator_allowlist: Iterable[Any] | None = None,
        nn_module_blocklist: Iterable[str] | None = None,
        nn_module_allowlist: Iterable[str] | None = None,
        op_features_overrides: Any = None,
    ) -> None:
        super().__init__()
        self.options = dict(compile_options or {})
        for name in self.options:
            if name in IDLE_OPTIONS:
                logger.warning("the option %s has no effect in Pumice: %s", name, IDLE_OPTIONS[name])
            elif name not in OPTIONS:
                known = ", ".join([*OPTIONS, *IDLE_OPTIONS])
                raise pumice.InvalidArgumentError(f"there is no option {name!r}; choose from {known}")
        if op_features_overrides:
            logger.warning("op_features_overrides has no effect in Pumice: the engine is asked about each call")
        self._blocked_ops = set(map(op_name, operator_blocklist or ()))
        self._allowed_ops = None if operator_allowlist is None else set(map(op_name, operator_allowlist))
        self._blocked_modules = list(nn_module_blocklist or ())
        self._allowed_modules = None if nn_module_allowlist is None else list(nn_module_allowlist)
        specs = [CompileSpec("force_fp16", b"\x01")] if self.options.get("force_fp16") else []
        self.delegation_spec = DelegationSpec(PumiceBackend.__name__, specs)

    def ops_to_not_decompose(self, ep: ExportedProgram) -> tuple[list[Any], None]:
        has_lists = self._blocked_ops or self._allowed_ops is not None
        used = {node.target for node in ep.graph.nodes}
        whole = [op for op in ALWAYS_WHOLE + ([] if has_lists else BETTER_WHOLE) if op in used]
        # ExecuTorch has no kernels for them, so each call must be taken, and those in nested graphs never are.
        left = {node.target for node in self._split(ep)[1]} if whole else set()
        for nested in list(ep.graph_module.modules())[1:]:
            if isinstance(nested, torch.fx.GraphModule):
                left.update(node.target for node in nested.graph.nodes)
        return [op for op in whole if op not in left], None

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        parts, left = self._split(exported_program)
        causes = Counter((op_name(node.target), why) for node, why in left.items() if node.target != operator.getitem)
        for (op, why), count in causes.items():
            logger.warning("%s is not delegated to Pumice (%d calls): %s", op, count, why)
        logger.info("Pumice takes %d calls in %d parts", sum(map(len, parts)), len(parts))
        tags = [f"pumice{number}" for number in range(len(parts))]
        for tag, part in zip(tags, parts, strict=True):
            for node in part:
                node.meta["delegation_tag"] = tag
        tag_constant_data(exported_program)
        tag_mutated_buffers(exported_program)
        return PartitionResult(exported_program, dict.fromkeys(tags, self.delegation_spec))

    def _why_not_wanted(self, node: Node) -> str:
        classes = [str(kind) for _, kind in node.meta.get("nn_module_stack", {}).values()]
        is_op = isinstance(_edge.plain_op(node.target), torch._ops.OpOverload)
        if op_name(node.target) in self._blocked_ops:
            return "it is in operator_blocklist"
        if is_op and self._allowed_ops is not None and op_name(node.target) not in self._allowed_ops:
            return "it is not in operator_allowlist"
        if any(part in name for part in self._blocked_modules for name in classes):
            return "its module is in nn_module_blocklist"
        if self._allowed_modules is not None and not any(p in name for p in self._allowed_modules for name in classes):
            return "its module is not in nn_module_allowlist"
        values = tree_leaves([source.meta.get("val") for source in [node, *node.all_input_nodes]])
        has_doubles = any(getattr(value, "dtype", None) == torch.float64 for value in values)
        if has_doubles and not self.options.get("downcast_64_bit", True):
            return "Pumice computes float64 in float32, and downcast_64_bit is off"
        return ""

    def _split(self, program: ExportedProgram) -> tuple[list[set[Node]], dict[Node, str]]:
        """The parts to delegate, and why each other call is left."""
        calls = [node for node in program.graph.nodes if node.op == "call_function"]
        left = _edge.refusals(program)
        for node in calls:
            if node.target is not operator.getitem and (why := self._why_not_wanted(node)):
                left[node] = why
        while True:
            for node in calls:
                if node.target is operator.getitem and node.all_input_nodes[0] in left:
                    left[node] = ""
            parts = [set(calls)] if calls and not left else propose_parts(program, set(calls) - set(left))
            stranded = {node: why for part in parts for node in part if (why := why_stranded(node, part))}
            if not stranded:
                return parts, left
            left |= stranded


def op_name(op: Any) -> str:
    op = _edge.plain_op(op)
    if isinstance(op, str):
        return op.removesuffix(".default")
    return op.name() if isinstance(op, torch._ops.OpOverload) else op.__name__


def propose_parts(program: ExportedProgram, taken: set[Node]) -> list[set[Node]]:
    support = create_op_support(lambda _, node: node in taken)
    partitioner = CapabilityBasedPartitioner(program.graph_module, support, allows_single_node_partition=True)
    return [set(part.nodes) for part in partitioner.propose_partitions()]


def why_stranded(node: Node, part: set[Node]) -> str:
    """Why the edge of its part cannot run along this node."""
    for source in (source for source in node.all_input_nodes if source not in part):
        value = source.meta.get("val")
        if not _edge.is_passable(source):
            return "it reads a value from the CPU that is neither a tensor nor an integer"
        if isinstance(value, torch.Tensor) and has_free_unbacked_symbols(value.shape):
            return "it reads a tensor from the CPU whose size depends on data"
    if not isinstance(node.meta.get("val"), torch.Tensor) and not part.issuperset(node.users):
        return "it gives a number that the CPU needs"
    if not node.users and all(part.issuperset(member.users) for member in part):
        return "it only checks values that the CPU computes"
    if not node.all_input_nodes and all(part.issuperset(member.all_input_nodes) for member in part):
        return _edge.NO_INPUT
    return ""


def tag_mutated_buffers(program: ExportedProgram) -> None:
    """Hands a buffer over to the part that alone reads and writes it. Any other stays with ExecuTorch."""
    nodes, signature = {node.name: node for node in program.graph.nodes}, program.graph_signature
    holders = {buffer: nodes[name] for name, buffer in signature.inputs_to_buffers.items()}
    outputs = Counter(spec.arg.name for spec in signature.output_specs)
    for name, buffer in signature.buffers_to_mutate.items():
        holder, update = holders[buffer], nodes[name]
        readers = [*holder.users, *(user for user in update.users if user.op != "output")]
        tags = {node.meta.get("delegation_tag") for node in [update, *readers]}
        holder.meta.pop("delegation_tag", None)
        if len(tags) == 1 and None not in tags and holder.users and outputs[name] == 1:
            holder.meta["delegation_tag"] = tags.pop()


def register_backend() -> None:
    """Makes ExecuTorch's Python runtime run `PumiceBackend` and `VulkanBackend` delegates on Pumice."""
    import executorch.extension.pybindings.portable_lib  # noqa: F401  (holds the registry)

    library = Path(pumice.__file__).parent / "libpumice_executorch.so"
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        raise pumice.UnsupportedError(
            f"cannot load the backend ({error}). It must be built for the installed ExecuTorch: pip install "
            "--no-build-isolation -C cmake.define.PUMICE_BUILD_EXECUTORCH=ON <Pumice's source folder>"
        ) from error
