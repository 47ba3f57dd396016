"""The OpInfo database as cases: which ops count as Core ATen, their samples, and their tolerances."""

import copy
import itertools
import random
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

DTYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in (
        *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.float16, torch.bfloat16, torch.float32, torch.complex64),
    )
}
# Their results are random, or they serve the backward pass, or they need a dtype or layout that Pumice lacks.
LEFT_OUT = (
    *("rand", "normal", "uniform", "bernoulli", "multinomial", "exponential", "geometric", "cauchy", "log_normal"),
    *("dropout", "rrelu", "fractional_max_pool", "chalf", "backward", "jiterator", "sparse"),
)
# The OpInfos that test a Core ATen op under another name than the op's own.
CORE_BY_OTHER_NAME = (
    *("nn.functional.adaptive_avg_pool", "nn.functional.conv", "nn.functional.max_pool", "nn.functional.pad"),
    *("nn.functional.embedding_bag", "nn.functional.pdist", "nn.functional.grid_sample", "nn.functional.batch_norm"),
    *("nn.functional.layer_norm", "nn.functional.group_norm", "nn.functional.upsample_", "softmax", "log_softmax"),
    *("nn.functional.interpolate.bilinear", "nn.functional.interpolate.nearest", "cdist", "item", "__getitem__"),
    *("split", "to", "true_divide", "fft.", "stft", "istft"),
)


@cache
def core_op_names() -> frozenset[str]:
    names = set()
    for qualified in torch._C._dispatch_get_all_op_names():
        space, _, rest = qualified.partition("::")
        name, _, overload = rest.partition(".")
        if space == "aten" and torch.Tag.core in getattr(getattr(torch.ops.aten, name), overload or "default").tags:
            names.add(name)
    return frozenset(names)


@cache
def operators() -> dict[str, Any]:
    """Every OpInfo that inference can meet, by its full name."""
    from torch.testing._internal import common_methods_invocations as database

    # It saves and restores the random state around an op, which cannot be exported.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    named = {".".join(filter(None, (op.name, op.variant_test_name))): op for op in database.op_db}

    def is_left_out(name: str) -> bool:
        return any(word in name for word in LEFT_OUT) and name != "normalize" and not name.endswith(".normalize")

    return {name: op for name, op in sorted(named.items()) if not is_left_out(name)}


def is_core(name: str) -> bool:
    op = operators()[name]
    is_renamed = name.startswith(tuple(other for other in CORE_BY_OTHER_NAME if "." in other))
    own_name = op.name.removeprefix("nn.functional.")
    return own_name in core_op_names() or op.name in CORE_BY_OTHER_NAME or is_renamed


def tolerance(op: Any, dtype: torch.dtype) -> tuple[float, float]:
    """(rtol, atol): PyTorch's defaults, or the widest that the OpInfo allows on a CPU or with CUDA."""
    from torch.testing._comparison import default_tolerances
    from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride

    rtol, atol = default_tolerances(dtype)
    for entry in op.decorators:
        if getattr(entry, "device_type", None) not in (None, "cpu", "cuda"):
            continue
        for decorator in getattr(entry, "decorators", [entry]):
            if isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                rtol, atol = max(rtol, decorator.d[dtype].rtol), max(atol, decorator.d[dtype].atol)
            elif isinstance(decorator, precisionOverride) and dtype in decorator.d:
                atol = max(atol, decorator.d[dtype])
    return rtol, atol


def is_inexact(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


@dataclass
class Case:
    """One sample. Its tensors become inputs of the exported model, and the rest is built into it."""

    op: Any
    number: int
    arguments: tuple[Any, tuple[Any, ...], dict[str, Any]]

    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(self.arguments) if isinstance(leaf, Tensor)]

    def call(self, tensors: Iterator[Tensor]) -> list[Any]:
        leaves, structure = tree_flatten(self.arguments)
        # Flattening would turn a torch.Size into a tuple, which is all the same to the ops.
        first, args, kwargs = tree_unflatten([next(tensors) if isinstance(x, Tensor) else x for x in leaves], structure)
        return [leaf for leaf in tree_leaves(self.op.op(first, *args, **kwargs)) if leaf is not None]

    def expected(self) -> list[Any]:
        return self.call(iter(copy.deepcopy(self.tensors())))

    def in_double_precision(self) -> list[Any]:
        return self.call(
            iter(
                x.to(torch.promote_types(x.dtype, torch.float64)) if is_inexact(x) else x.clone()
                for x in self.tensors()
            )
        )

    def describe(self) -> str:
        return f"#{self.number} " + str(tree_map_only(Tensor, lambda x: f"{x.dtype}{list(x.shape)}", self.arguments))


def has_our_dtypes(values: list[Any]) -> bool:
    ours = {*DTYPES.values(), torch.float64, torch.complex128}
    tensors = [value for value in values if isinstance(value, Tensor)]
    return all(x.dtype in ours and x.layout == torch.strided for x in tensors)


def runs_in_pytorch(case: Case) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return has_our_dtypes(case.expected() + tree_leaves(case.arguments))
    except (RuntimeError, TypeError, ValueError, IndexError):
        return False


def cases(
    name: str, dtype_name: str, most: int | None, seed: int, is_wanted: Callable[[Case], bool] = lambda _: True
) -> list[Case]:
    """The samples that eager PyTorch runs, or `most` of them chosen by `seed`."""
    op, dtype = operators()[name], DTYPES[dtype_name]
    if dtype not in op.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    found = [Case(op, i, (x.input, x.args, x.kwargs)) for i, x in enumerate(op.sample_inputs("cpu", dtype))]
    random.Random(f"{seed} {name} {dtype_name}").shuffle(found)
    chosen = itertools.islice((case for case in found if is_wanted(case) and runs_in_pytorch(case)), most)
    return sorted(chosen, key=lambda case: case.number)
