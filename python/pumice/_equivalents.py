"""Stands exportable equivalents in for the parts of PyTorch's libraries that cannot be exported or saved."""

import copy
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

EXPORTING = threading.RLock()


def _forwarder(*args: Any, _pumice_target: Callable[..., Any], **kwargs: Any) -> Any:
    return _pumice_target(*args, **kwargs)


@contextmanager
def replaced(function: Any, equivalent: Callable[..., Any]) -> Iterator[None]:
    """Changes the function object itself, since other modules may have imported it by name.

    Other threads still get the original.
    """
    original = type(function)(function.__code__, function.__globals__, argdefs=function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    exporter = threading.get_ident()

    def either(*args: Any, **kwargs: Any) -> Any:
        return (equivalent if threading.get_ident() == exporter else original)(*args, **kwargs)

    function.__kwdefaults__ = {**(original.__kwdefaults__ or {}), "_pumice_target": either}
    function.__code__ = _forwarder.__code__
    try:
        yield
    finally:
        function.__code__ = original.__code__
        function.__kwdefaults__ = original.__kwdefaults__


@contextmanager
def shapes_without_unrolling(op: Any) -> Iterator[None]:
    """PyTorch finds the shapes of a recurrent layer by running each step, which fixes the length and takes long."""
    import torch
    from torch._subclasses.fake_tensor import is_fake
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    key = torch._C.DispatchKey.CompositeImplicitAutograd
    original = op.py_kernels[key]

    def results(x: Any, hx: Any, *rest: Any) -> Any:
        # Under a proxy mode the steps themselves are wanted.
        if get_proxy_mode() is not None or not is_fake(x):
            return original(x, hx, *rest)
        states = list(hx) if isinstance(hx, Sequence) else [hx]
        width = states[0].shape[2] * (2 if rest[5] else 1)
        is_batch_first = rest[6]
        outputs = x.new_empty(x.shape[is_batch_first], x.shape[not is_batch_first], width)
        return outputs.transpose(0, 1) if is_batch_first else outputs, *(x.new_empty(state.shape) for state in states)

    op.py_kernels[key] = results
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels[key] = original
        op._dispatch_cache.clear()


@contextmanager
def exportable_libraries() -> Iterator[None]:
    import torch

    with EXPORTING, ExitStack() as stack:
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            stack.enter_context(shapes_without_unrolling(getattr(torch.ops.aten, name).input))
        if "torchvision" in sys.modules:
            from pumice._detection import EQUIVALENTS

            for function, equivalent in EQUIVALENTS.items():
                stack.enter_context(replaced(function, equivalent))
        yield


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


def flex_calls(root: "torch.fx.GraphModule") -> list[tuple[Any, Any]]:
    import torch

    graphs = [module for module in root.modules() if isinstance(module, torch.fx.GraphModule)]
    return [(module, node) for module in graphs for node in module.graph.nodes if node.op == "call_function" and str(node.target) == "flex_attention"]


def without_flex_attention(program: "torch.export.ExportedProgram") -> "torch.export.ExportedProgram":
    """The program with each `flex_attention` as products and a softmax, which the compiler fuses again."""
    if not flex_calls(program.graph_module):
        return program
    program = copy.copy(program)
    program._graph_module = copy.deepcopy(program.graph_module)
    for module, call in flex_calls(program.graph_module):
        query, key, value, score_node, block_mask, scale, _, score_buffers, mask_buffers = call.args
        score_mod, mask_mod = (getattr(module, node.target) for node in (score_node, block_mask[-1]))
        call.target = plain_attention(score_mod, mask_mod)
        call.args = (query, key, value, scale, score_buffers, mask_buffers)
        for node in (score_node, block_mask[-1]):
            module.graph.erase_node(node)
            delattr(module, node.target)
        module.recompile()
    return program.run_decompositions({})
