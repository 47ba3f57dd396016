"""Stands exportable equivalents in for the parts of PyTorch's libraries that cannot be exported or saved."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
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
def detector_equivalents() -> Iterator[None]:
    with EXPORTING, ExitStack() as stack:
        if "torchvision" in sys.modules:
            from pumice._detection import EQUIVALENTS

            for function, equivalent in EQUIVALENTS.items():
                stack.enter_context(replaced(function, equivalent))
        yield


def plain_attention(query: Any, key: Any, value: Any, score_mod: Any, block_mask: Any, scale: float, _options: Any, score_buffers: Any = (), mask_buffers: Any = ()) -> Any:
    """What the op behind `flex_attention` gives: the result, and each row's log-sum-exp and maximum, both in base 2."""
    import torch

    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = (query.float() @ key.float().mT) * scale
    positions = [torch.arange(size, device=query.device) for size in scores.shape]

    def over_positions(function: Any, has_score: bool, buffers: Any) -> Any:
        mapped = lambda *args: function(*args, *buffers)  # noqa: E731
        for axis in reversed(range(4)):
            mapped = torch.vmap(mapped, (0,) * has_score + tuple(0 if d == axis else None for d in range(4)))
        return mapped(*[scores] * has_score, *positions)

    scores = torch.where(over_positions(block_mask[-1], False, mask_buffers), over_positions(score_mod, True, score_buffers), -math.inf)
    result = torch.ops.aten._safe_softmax(scores, -1).to(query.dtype) @ value
    return result, scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)


def without_flex_attention(program: "torch.export.ExportedProgram") -> "torch.export.ExportedProgram":
    """The program with each `flex_attention` as products and a softmax, which the compiler fuses again."""
    import torch

    graphs = [module for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    calls = [node for module in graphs for node in module.graph.nodes if str(node.target) == "flex_attention" and node.op == "call_function"]
    if not calls:
        return program
    flex = calls[0].target

    def retarget(target: Any) -> None:
        for node in calls:
            node.target = target
        for module in graphs:
            module.recompile()

    retarget(plain_attention)
    try:
        return program.run_decompositions({})
    finally:
        retarget(flex)
