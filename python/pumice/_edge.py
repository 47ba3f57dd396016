"""Parts of ExecuTorch's edge programs as .pt2 files, which is how the engine is asked about them and given them."""

import io
import operator
import struct
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as signatures
from torch.fx import Graph, Node
from torch.utils._pytree import tree_structure

from pumice import _native

# The layout is described in src/formats/executorch/pumice_blob.h.
BLOB_HEADER = struct.Struct("<4sII52x")
BLOB_VERSION = 1
NO_INPUT = "its part would have no input"
PLAIN_FORMS = {
    "dim_order_ops::_to_dim_order_copy": torch.ops.aten._to_copy.default,
    "dim_order_ops::_clone_dim_order": torch.ops.aten.clone.default,
    "dim_order_ops::_empty_dim_order": torch.ops.aten.empty.memory_format,
}


def plain_op(target: Any) -> Any:
    """PyTorch's own op behind one of the edge dialect."""
    return target if isinstance(target, torch._ops.OperatorBase) else getattr(target, "_op", target)


def is_passable(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor | torch.SymInt)


def argument_for(node: Node) -> Any:
    value = node.meta["val"]
    if isinstance(value, torch.Tensor):
        return signatures.TensorArgument(node.name)
    return signatures.SymIntArgument(node.name) if is_passable(node) else signatures.ConstantArgument(node.name, value)


def copy_nodes(inputs: Sequence[Node], calls: Sequence[Node]) -> tuple[Graph, dict[Node, Node]]:
    graph = Graph()
    copies: dict[Node, Node] = {}
    for position, node in enumerate([*inputs, *calls]):
        if position < len(inputs):
            copy = graph.placeholder(node.name)
        else:
            op = plain_op(node.target)
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), copies.__getitem__)
            if isinstance(op, torch._ops.OpOverload) and op.name() in PLAIN_FORMS:
                op, kwargs = PLAIN_FORMS[op.name()], {key: kwargs[key] for key in kwargs if key == "dtype"}
            copy = graph.create_node("call_function", op, args, dict(kwargs), node.name)
        copy.meta = {key: node.meta[key] for key in ("val", "nn_module_stack") if key in node.meta}
        copies[node] = copy
    return graph, copies


def save(
    program: ExportedProgram,
    inputs: Sequence[Node],
    calls: Sequence[Node],
    outputs: Sequence[Node] = (),
    weights: Mapping[Node, torch.Tensor] = {},
    updates: Mapping[Node, Node] = {},
) -> bytes:
    """These nodes of `program` as a program of their own. `updates` has the new value of each weight that changes."""
    graph, copies = copy_nodes([*weights, *inputs], calls)
    graph.output(tuple(copies[node] for node in [*updates.values(), *outputs]))
    kinds, results = signatures.InputKind, signatures.OutputKind
    signature = signatures.ExportGraphSignature(
        [signatures.InputSpec(kinds.BUFFER, argument_for(copies[node]), node.name, True) for node in weights]
        + [signatures.InputSpec(kinds.USER_INPUT, argument_for(copies[node]), None) for node in inputs],
        [signatures.OutputSpec(results.BUFFER_MUTATION, argument_for(copies[b]), a.name) for a, b in updates.items()]
        + [signatures.OutputSpec(results.USER_OUTPUT, argument_for(copies[node]), None) for node in outputs],
    )
    nesting = ModuleCallSignature([], [], tree_structure(((0,) * len(inputs), {})), tree_structure((0,) * len(outputs)))
    state = {node.name: tensor.detach() for node, tensor in weights.items()}
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        part = ExportedProgram(
            torch.nn.Module(), graph, signature, state, program.range_constraints, [ModuleCallEntry("", nesting)]
        )
        part._guards_code = []  # They speak of the whole model's inputs.
        torch.export.save(part, file)
    return file.getvalue()


def why_not_saveable(node: Node, absent: Mapping[Node, str]) -> str:
    op = plain_op(node.target)
    if node.target is operator.getitem and node.args[0] in absent:
        return absent[node.all_input_nodes[0]]
    if isinstance(op, torch._ops.HigherOrderOperator):
        return "control flow, and custom ops that write in place, are left to ExecuTorch"
    if isinstance(op, torch._ops.OpOverload) and op._schema.is_mutable:
        return "it writes in place"
    if any(not is_passable(source) for source in node.all_input_nodes if source in absent):
        return "it reads a value that is neither a tensor nor an integer"
    return ""


def refusals(program: ExportedProgram) -> dict[Node, str]:
    """Why each call that the engine cannot lower is refused."""
    absent: dict[Node, str] = {}
    for node in program.graph.nodes:
        if reason := why_not_saveable(node, absent) if node.op == "call_function" else node.op:
            absent[node] = reason
    calls = [node for node in program.graph.nodes if node not in absent]
    # A file has no calls for taking results apart.
    asked = [node for node in calls if node.target is not operator.getitem]
    inputs = [node for node in absent if is_passable(node)]
    # PyTorch saves no program without an input and an output.
    reasons = _native.refusals(save(program, inputs, calls, inputs[:1])) if inputs else [NO_INPUT] * len(asked)
    refused = {node: reason for node, reason in zip(asked, reasons, strict=True) if reason}
    return {node: reason for node, reason in absent.items() if node.op == "call_function"} | refused


def blob(part: ExportedProgram, is_half: bool) -> bytes:
    """What a delegate holds for `part`."""
    nodes, signature = list(part.graph.nodes), part.graph_signature
    stored = {**part.state_dict, **part.constants}
    specs = dict(zip((node for node in nodes if node.op == "placeholder"), signature.input_specs, strict=True))
    holders = {spec.target: node for node, spec in specs.items() if spec.kind != signatures.InputKind.USER_INPUT}
    outputs, updates = [], {}
    for node, spec in zip(nodes[-1].args[0], signature.output_specs, strict=True):
        if spec.kind == signatures.OutputKind.BUFFER_MUTATION:
            updates[holders[spec.target]] = node
        else:
            outputs.append(node)
    weights = {node: stored[name] for name, node in holders.items()}
    inputs, calls = [node for node in specs if node not in weights], [n for n in nodes if n.op == "call_function"]
    return BLOB_HEADER.pack(b"PMCE", BLOB_VERSION, is_half) + save(part, inputs, calls, outputs, weights, updates)
