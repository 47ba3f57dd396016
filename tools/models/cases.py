"""A model with inputs to try, and how to hold a result against PyTorch's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

Inputs = tuple[Tensor, ...]
# Given the actual outputs, the expected ones and a tolerance: why they differ, if they do.
Judge = Callable[[Sequence[Tensor], Sequence[Tensor], float], str | None]


class Lambda(nn.Module):
    """`function(*inputs)`, or `function(model, *inputs)` if there is a model."""

    def __init__(self, function: Callable[..., object], model: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.model = function, model

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs) if self.model is None else self.function(self.model, *inputs)


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """|actual - expected| / |expected| in the L2 norm; NaN counts as infinite."""
    error = (actual.double() - expected.double()).norm() / expected.double().norm().clamp_min(1e-30)
    return float(error.nan_to_num(nan=float("inf")))


def mismatch(actual: Tensor, expected: Tensor, tolerance: float) -> str | None:
    """Why `actual` is not the same result as `expected`, if it is not."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.dtype}{list(actual.shape)}, expected {expected.dtype}{list(expected.shape)}"
    if not expected.is_floating_point():
        return None if torch.equal(actual, expected) else f"{int((actual != expected).sum())} integers differ"
    finite = expected.isfinite()
    if not torch.allclose(actual[~finite], expected[~finite], equal_nan=True):
        return "NaN or infinity lost"
    actual, expected = actual[finite].double(), expected[finite].double()
    error = relative_error(actual, expected)
    if error > tolerance:
        return f"relative error {error:.1e}"
    # A few wrong elements hide in a norm.
    allowed = 10 * tolerance * (expected.abs() + expected.square().mean().sqrt())
    strays = int(((actual - expected).abs() > allowed).sum())
    return f"{strays} stray elements" if strays else None


def judge_each(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> str | None:
    if len(actual) != len(expected):
        return f"{len(actual)} outputs, expected {len(expected)}"
    faults = (mismatch(ours, theirs, tolerance) for ours, theirs in zip(actual, expected, strict=True))
    return next((f"output {position}: {fault}" for position, fault in enumerate(faults) if fault), None)


@dataclass
class Case:
    model: nn.Module
    inputs: Inputs
    dynamic_shapes: Any = None
    other_inputs: Sequence[Inputs] = ()
    """Further runs, of other sizes."""
    unquantized: nn.Module | None = None
    """For a model with quantized activations, the one that it was made from."""


Cases = dict[str, Callable[[], Case]]


def fresh_like(inputs: Inputs) -> Inputs:
    """New inputs of the same shapes and range."""
    return tuple(
        torch.randn_like(x) if x.is_floating_point() else torch.randint_like(x, int(x.max()) + 1) for x in inputs
    )


def make_parameters_matter(model: nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if "layer_scale" in name:
            parameter.uniform_(0.1, 0.3)
        elif not parameter.any():
            parameter.normal_(std=0.02)
    for name, layer in model.named_modules():
        if "attention" in name and isinstance(layer, nn.Linear):
            # At their usual 0.02, attention is near uniform and queries and keys hardly count.
            gain = 1.5 if name.endswith(("query", "key", "q_proj", "k_proj")) else 1.0
            layer.weight.normal_(std=gain * layer.in_features**-0.5)


def fit_batch_norms(model: nn.Module, inputs: Inputs) -> None:
    norms = [layer for layer in model.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        # Small gains and positive shifts keep a deep random net from amplifying rounding errors.
        norm.weight.uniform_(0.3, 0.6)
        norm.bias.uniform_(0.1, 0.5)
        norm.momentum = 1.0
        norm.train()
    if norms:
        model(*(torch.cat(pair) for pair in zip(inputs, fresh_like(inputs), strict=True)))
    model.eval()


@torch.no_grad()
def enlivened(model: nn.Module, *inputs: Tensor) -> Case:
    """A freshly initialised network as a fair test.

    Zeroed heads, 1e-6 layer scales and untrained batch-norm statistics give outputs that barely depend on the input,
    so a wrong kernel would pass. This repairs that, and refuses a model that stays insensitive.
    """
    make_parameters_matter(model.eval())
    fit_batch_norms(model, inputs)
    first, second = (torch.utils._pytree.tree_leaves(model(*given))[0] for given in (fresh_like(inputs), inputs))
    sensitivity = relative_error(first, second)
    if not 1e-2 < sensitivity < float("inf"):
        raise ValueError(f"the output moves by {sensitivity:.1e} with the input, too little to test on")
    return Case(model, inputs)
