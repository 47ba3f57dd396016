"""Rewrites the calls of an exported program that `torch.export.save` cannot write."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

FLEX_ATTENTION = "flex_attention"
BOOL_TO_INT = "cast_symbool_to_symint_guardless"


def over_positions(function: Callable[..., Any], scores: Any, takes_score: bool, buffers: Sequence[Any]) -> Any:
    """A `score_mod` or `mask_mod` at every batch, head, query and key."""
    import torch

    def at_one(*args: Any) -> Any:
        return function(*args, *buffers)

    mapped = at_one
    for axis in reversed(range(4)):
        mapped = torch.vmap(mapped, (0,) * takes_score + tuple(0 if d == axis else None for d in range(4)))
    return mapped(*[scores] * takes_score, *(torch.arange(size, device=scores.device) for size in scores.shape))


def plain_attention(score_mod: Callable[..., Any], mask_mod: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    def attention(query: Any, key: Any, value: Any, scale: float, score_buffers: Any, mask_buffers: Any) -> Any:
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
        scores = (query.float() @ key.float().mT) * scale
        is_seen = over_positions(mask_mod, scores, False, mask_buffers)
        scores = torch.where(is_seen, over_positions(score_mod, scores, True, score_buffers), -math.inf)
        result = torch.ops.aten._safe_softmax(scores, -1).to(query.dtype) @ value
        # The op gives its two statistics in base 2.
        return result, scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)

    return attention


def calls_of(program: "torch.export.ExportedProgram", name: str) -> list[Any]:
    import torch

    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    calls = [node for graph in graphs for node in graph.nodes if node.op == "call_function"]
    return [node for node in calls if getattr(node.target, "__name__", None) == name]


def spell_out_attention(call: Any) -> None:
    module = call.graph.owning_module
    query, key, value, score_node, block_mask, scale, _, score_buffers, mask_buffers = call.args
    call.target = plain_attention(*(getattr(module, node.target) for node in (score_node, block_mask[-1])))
    call.args = (query, key, value, scale, score_buffers, mask_buffers)
    for node in (score_node, block_mask[-1]):
        module.graph.erase_node(node)
        delattr(module, node.target)


def saveable(program: "torch.export.ExportedProgram") -> "torch.export.ExportedProgram":
    """`program` itself, or a rewritten copy."""
    import torch

    if calls_of(program, FLEX_ATTENTION):
        program = copy.copy(program)
        program._graph_module = copy.deepcopy(program.graph_module)
        for call in calls_of(program, FLEX_ATTENTION):
            spell_out_attention(call)
            call.graph.owning_module.recompile()
        program = program.run_decompositions({})
    if calls_of(program, BOOL_TO_INT):
        program = copy.copy(program)
        program._graph_module = copy.deepcopy(program.graph_module)
        for call in calls_of(program, BOOL_TO_INT):
            call.target, call.args = torch.sym_ite, (call.args[0], 1, 0)
            call.graph.owning_module.recompile()
    return program
