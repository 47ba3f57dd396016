"""Stands exportable equivalents in for the parts of PyTorch's libraries that cannot be exported."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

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
def convolutions_of_any_length() -> Iterator[None]:
    """Before 2.13, PyTorch picks a backend to find a convolution's layout, which it cannot for a size from data."""
    import torch
    from torch._subclasses.fake_impls import op_implementations_dict as implementations
    from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

    op = torch.ops.aten.convolution.default
    original = implementations[op]

    def result(mode: Any, function: Any, x: Any, weight: Any, *rest: Any) -> Any:
        if not has_free_unbacked_symbols(x.shape[2:]):
            return original(mode, function, x, weight, *rest)
        _, strides, paddings, dilations, is_transposed, extras, groups = rest
        shape = [x.shape[0], weight.shape[1] * groups if is_transposed else weight.shape[0]]
        for d, (size, kernel) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
            stride, padding, dilation, extra = (
                given[d % len(given)] for given in (strides, paddings, dilations, extras)
            )
            reach = dilation * (kernel - 1) + 1 - 2 * padding
            shape.append((size - 1) * stride + reach + extra if is_transposed else (size - reach) // stride + 1)
        with mode:
            return x.new_empty(shape)

    implementations[op] = result if torch.__version__ < "2.13" else original
    try:
        yield
    finally:
        implementations[op] = original


@contextmanager
def exportable_libraries() -> Iterator[None]:
    import torch

    with EXPORTING, ExitStack() as stack:
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            stack.enter_context(shapes_without_unrolling(getattr(torch.ops.aten, name).input))
        stack.enter_context(convolutions_of_any_length())
        if "torchvision" in sys.modules:
            from pumice._detection import EQUIVALENTS

            for function, equivalent in EQUIVALENTS.items():
                stack.enter_context(replaced(function, equivalent))
        yield
