"""Small programs of the kinds that have broken other GPU inference engines.

Each probe stands for a whole kind of fault: mend the kind, not the case.
PyTorch's eager result is the right answer. PROBES are for fp32; HALF are for fp16 as well.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn

from models.cases import Case, Cases, Lambda


def of(function: Callable[..., object], *inputs: Tensor) -> Case:
    return Case(Lambda(function), inputs)


def layer(module: nn.Module, *inputs: Tensor) -> Case:
    return Case(module.eval(), inputs)


def casts(x: Tensor) -> tuple[Tensor, ...]:
    types = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.half, torch.float)
    return tuple(x.to(a).view(-1).to(b) for a in types for b in types)


def write_through_view(x: Tensor) -> tuple[Tensor, Tensor]:
    y = x.clone()
    row = y[:, 1]
    y[..., :2] = y[..., :2].sigmoid() * 2
    y.mul_(3)
    return y, row + 0


PROBES: Cases = {
    # Coverage: an op, dtype or rank with no kernel.
    "cast_every_pair": lambda: of(casts, torch.rand(3, 5) * 100),
    "cat_of_bools": lambda: of(lambda x: torch.cat([x > 0, x > 1, x < -1], 1), randn(1, 3, 8, 8)),
    "mean_over_two_dims": lambda: of(lambda x: (x.mean((2, 3)), x.sum((1, 3), keepdim=True)), randn(2, 37, 7, 7)),
    "norm_between_permutes": lambda: of(
        lambda x: F.layer_norm(x.permute(0, 2, 3, 1), (96,)).permute(0, 3, 1, 2).mean((2, 3), keepdim=True),
        randn(1, 96, 9, 9),
    ),
    "omitted_and_negative_args": lambda: of(
        lambda x: (F.avg_pool1d(x, 3), x.amax(), x[..., :1].squeeze(-1)), randn(1, 3, 10)
    ),
    "uneven_split": lambda: of(lambda x: [p * 2 for p in x.split([1, 17, 50], 1)], randn(1, 68, 5, 21)),
    "write_through_view": lambda: of(write_through_view, randn(2, 3, 6)),
    "empty_and_scalar": lambda: of(lambda x, s: (torch.cat([x, x[:0]]) * s, x[:0].sum()), randn(4, 3), randn(())),
    "detection_tail": lambda: of(lambda x: tuple(x.amax(-1).topk(300)), randn(1, 8400, 80)),
    # Device limits.
    "long_attention": lambda: of(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        *(randn(1, 9, 2048, 16) for _ in range(3)),
    ),
    "more_groups_than_one_axis": lambda: of(lambda x: x + 1, randn(34_000_000)),
    "table_over_128_mib": lambda: layer(nn.Embedding(52000, 1280), torch.tensor([[0, 26215, 51999]])),
    "million_element_scan": lambda: of(lambda x: (x.sum(), x.cumsum(0)), torch.ones(1_000_000)),
    "int64_beyond_32_bits": lambda: of(lambda a: (a + a, a > 2**40, a // 3), torch.tensor([2**40 + 1, -(2**35), 7])),
    # Arithmetic that Vulkan leaves loose.
    "saturating_activations": lambda: of(
        lambda x: (F.gelu(x, approximate="tanh"), x.tanh(), F.mish(x), F.softplus(x)), torch.linspace(-200, 200, 4001)
    ),
    "exact_gelu": lambda: of(F.gelu, torch.linspace(-4, 0.5, 801)),
    "far_sine": lambda: of(lambda x: (x.sin(), x.cos()), torch.linspace(-30000, 30000, 4001)),
    "negative_base_power": lambda: of(lambda x: (x**3, x**2, x ** torch.full_like(x, 3)), torch.linspace(-3, 3, 13)),
    "all_negative_softmax": lambda: of(lambda x: (x.softmax(-1), x.log_softmax(1)), randn(1, 8, 12) - 200),
    "nan_is_kept": lambda: of(
        lambda x: (x.softmax(0), x.relu(), x.amax(1)), randn(4, 4).index_fill(1, torch.tensor(2), torch.nan)
    ),
    "exact_equality": lambda: of(lambda a, b: a == b, torch.zeros(8), torch.full((8,), 1e-6)),
    # Indexing, padding lanes and barriers.
    "depthwise_stride_dilation": lambda: layer(nn.Conv2d(8, 8, 3, stride=2, dilation=3, groups=8), randn(1, 8, 17, 19)),
    "pad_channels_and_edges": lambda: of(lambda x: F.pad(x, (3, 3, 3, 3, 1, 0)), randn(1, 3, 5, 5)),
    "small_row_reductions": lambda: of(lambda x: (x.sum(1, keepdim=True), x.softmax(1), x.var(1)), randn(3, 384)),
    "wide_pool": lambda: layer(nn.AvgPool2d(20, 20), randn(1, 64, 40, 40)),
    "tall_linear": lambda: layer(nn.Linear(384, 384), randn(1, 1500, 384)),
    "batched_conv": lambda: layer(nn.Conv2d(5, 7, 3, padding=1), randn(3, 5, 11, 13)),
    # PyTorch's own definitions.
    "division_modes": lambda: of(
        lambda a, b: (torch.div(a, b, rounding_mode="trunc"), a // b, a % b, a.long() % b.long(), a.fmod(b)),
        torch.arange(-150.0, 151.0)[:, None],
        torch.tensor([2.0, 3, 7, 49, -3, -49]),
    ),
    "index_select_each_dim": lambda: of(
        lambda x, i: [x.index_select(d, i) for d in range(3)], randn(5, 6, 7), torch.tensor([4, 0, 0])
    ),
    "pool_ceil_mode": lambda: of(
        lambda x: (F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, True, count_include_pad=False)),
        randn(1, 5, 14, 15),
    ),
}

# Inputs and results fit a half; the sums on the way do not.
HALF: Cases = {
    "sum_that_cancels": lambda: of(
        torch.matmul, torch.full((64, 4096), 64.0), torch.cat([torch.ones(2049, 64), -torch.ones(2047, 64)])
    ),
    "large_norm_input": lambda: of(lambda x: F.layer_norm(x, (768,)), 900 * randn(2, 5, 768)),
}
