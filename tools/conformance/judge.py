"""Whether a result is PyTorch's."""

from typing import Any

import torch
from torch import Tensor

from conformance.aliasing import WrittenCase
from conformance.samples import Case, is_inexact, tolerance

# Their elements are undefined.
UNINITIALISED = ("empty", "new_empty")
# They return (values, positions) along a dimension, and may choose any of equal elements.
WITH_POSITIONS = ("sort", "topk", "kthvalue", "median", "nanmedian", "mode")


def difference(case: Case, actual: Any, expected: Any) -> str | None:
    if not isinstance(expected, Tensor):
        actual, expected = torch.tensor(actual), torch.tensor(expected)
    # On a machine with CUDA, some samples move their result there.
    expected = expected.cpu()
    if case.op.name.startswith(UNINITIALISED) and not isinstance(case, WrittenCase):
        actual, expected = torch.zeros_like(actual), torch.zeros_like(expected)
    computed = {torch.float64: torch.float32, torch.complex128: torch.complex64}.get(expected.dtype, expected.dtype)
    rtol, atol = tolerance(case.op, computed)
    if not is_inexact(expected):
        rtol = atol = 0
    try:
        torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return " ".join(str(error).split())
    return None


def dimension_of(case: Case) -> int:
    _, args, kwargs = case.arguments
    position = 1 if case.op.name in ("topk", "kthvalue") else 0
    return int(kwargs.get("dim", args[position] if len(args) > position else -1))


def without_ties(case: Case, results: list[Any]) -> list[Any]:
    """Replaces positions by the elements that they point to, and orders what need not be ordered."""
    first, args, kwargs = case.arguments
    name = case.op.name
    is_open = (name in WITH_POSITIONS and len(results) == 2) or name == "argsort"
    if not is_open or isinstance(case, WrittenCase) or kwargs.get("stable") or first.dim() == 0 or first.numel() == 0:
        return results
    dim, positions = dimension_of(case), results[-1]
    if positions.dtype != torch.int64 or positions.dim() > first.dim():
        return results
    kept = positions if positions.dim() == first.dim() else positions.unsqueeze(dim)
    if (kept.sort(dim).values.diff(dim=dim) == 0).any() or kept.min() < 0 or kept.max() >= first.size(dim):
        return results
    results = [*results[:-1], first.gather(dim, kept).reshape(positions.shape)]
    is_unsorted = name == "topk" and not kwargs.get("sorted", args[3] if len(args) > 3 else True)
    return [x.sort(dim).values for x in results] if is_unsorted else results


def fault(case: Case, actual: list[Any]) -> str | None:
    """Why `actual` is wrong, if it is.

    PyTorch's own kernels round along the way, so a result also passes if it is within the same tolerance of what
    PyTorch computes in float64.
    """
    expected = without_ties(case, case.expected())
    for i, (ours, theirs) in enumerate(zip(without_ties(case, actual), expected, strict=True)):
        why = difference(case, ours, theirs)
        if why and not (is_inexact(theirs) and is_exact(case, i, ours, theirs)):
            return f"output {i}: {why}"
    return None


def is_exact(case: Case, position: int, ours: Tensor, theirs: Tensor) -> bool:
    try:
        exact = case.in_double_precision()[position]
    except RuntimeError:
        return False
    return difference(case, ours, exact.to(theirs.dtype)) is None
