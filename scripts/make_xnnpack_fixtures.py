#!/usr/bin/env python3
"""Writes tests/fixtures/xnnpack: small files lowered for XNNPACK, each with inputs and what ExecuTorch makes of them.

PYTHONPATH=tools scripts/make_xnnpack_fixtures.py
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as schema
from torch import Tensor, nn

from models import xnnpack
from models.cases import Lambda

FOLDER = Path(__file__).parents[1] / "tests/fixtures/xnnpack"
Inputs = tuple[Tensor, ...]


def pointwise(x: Tensor, y: Tensor) -> list[Tensor]:
    positive = x.abs() + 0.5
    singles: list[Any] = [
        torch.sigmoid,
        torch.floor,
        torch.ceil,
        torch.neg,
        torch.tanh,
        torch.exp,
        torch.sin,
        torch.cos,
        F.gelu,
    ]
    singles += [F.hardswish, F.relu6, F.leaky_relu, F.elu]
    parts = [x, y * 2, x + y, x - y, x * y]
    return [
        *(function(x) for function in singles),
        *(function(positive) for function in (torch.sqrt, torch.rsqrt, torch.log)),
        *(torch.cat(parts[:count], count % 3) for count in (2, 3, 4, 5)),
        *(x**2, y / positive, torch.minimum(x, y[:1]), torch.maximum(x, y), x.softmax(-1), x.clone()),
        *(torch.bmm(x, y.permute(0, 2, 1)), F.pad(x[:, 1:, :2], (1, 2, 0, 1), value=3), x.view(-1, 8), x.sum() + 1),
    ]


class Images(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.plain = nn.Sequential(nn.Conv2d(4, 8, (3, 2), (2, 1), (1, 0)), nn.BatchNorm2d(8), nn.ReLU6())
        self.depthwise, self.grouped = (
            nn.Conv2d(8, 16, 3, padding=2, dilation=2, groups=8),
            nn.Conv2d(16, 6, 1, groups=2, bias=False),
        )
        self.up, self.line = nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, groups=2), nn.Conv1d(4, 4, 3)
        self.slopes, self.head = nn.Parameter(torch.rand(4)), nn.Linear(4, 3)

    def forward(self, x: Tensor) -> list[Tensor]:
        y = self.up(self.grouped(self.depthwise(self.plain(x))))
        pools = [F.max_pool2d(y, 3, 2, 1, ceil_mode=True), F.avg_pool2d(y, 3, 2, 1, count_include_pad=False)]
        resized = [F.interpolate(y, (7, 9), mode="bilinear", align_corners=aligns) for aligns in (False, True)]
        pooled = y.mean((2, 3), keepdim=True).flatten(1)
        return [*pools, *resized, self.head(pooled), F.prelu(y, self.slopes), self.line(x[:, :, 0])]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(4, 16, 3, padding=1), nn.ReLU())
        self.second = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU6(), nn.Conv2d(16, 16, 1))
        self.head = nn.Linear(32, 5)

    def forward(self, x: Tensor) -> Tensor:
        y = self.first(x)
        y = F.max_pool2d(torch.cat([y + self.second(y), y], 1), 2, 2, 1)
        return self.head(F.adaptive_avg_pool2d(y, 1).flatten(1))  # type: ignore[no-any-return]


def layers() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 6, bias=False)).eval()


def save(name: str, model: nn.Module, *calls: Inputs, oracle: Callable[..., Any] | None = None, **options: Any) -> None:
    path = FOLDER / f"{name}.pte"
    xnnpack.lower(model, calls[0], path, **options)
    arrays: dict[str, Any] = {}
    for number, inputs in enumerate(calls):
        outputs = oracle(*inputs) if oracle else xnnpack.run_in_executorch(path, inputs)
        for kind, tensors in (("input", inputs), ("output", outputs)):
            arrays |= {f"{number}/{kind}/{position}": x.numpy() for position, x in enumerate(tensors)}
    np.savez_compressed(path.with_suffix(".npz"), **arrays)


def save_rewritten(
    name: str, function: Callable[..., Any], inputs: Inputs, make: Callable[..., Any], oracle: Callable[..., Any]
) -> None:
    """For the nodes that ExecuTorch's schema has and its exporter no longer writes. `make` gives one, from the ids of
    the delegate's arguments, and PyTorch gives the results."""
    serialize = xnnpack_preprocess.serialize_xnnpack_binary

    def rewritten(graph: Any, *rest: Any) -> Any:
        tensors = sorted((value.xvalue_union for value in graph.xvalues), key=lambda tensor: tensor.external_id)
        graph.xnodes = [schema.XNode(make(*(tensor.id_out for tensor in tensors if tensor.flags)), 0)]
        return serialize(graph, *rest)

    with mock.patch.object(xnnpack_preprocess, "serialize_xnnpack_binary", rewritten):
        save(name, Lambda(function), inputs, oracle=oracle)


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    image, tokens = (torch.randn(2, 4, 9, 8),), (torch.randn(2, 3, 64),)
    save("pointwise", Lambda(pointwise), (torch.randn(2, 3, 4) * 3, torch.randn(2, 3, 4)))
    save("images", Images().eval(), image)
    save("channels_last", Block().eval().first, (image[0].to(memory_format=torch.channels_last),))
    save("half", Block().eval().half(), (image[0].half(),))
    sizes = ({0: torch.export.Dim("batch", max=4), 2: 2 * torch.export.Dim("half", min=2, max=8)},)
    save("dynamic", Block().eval(), (torch.randn(4, 4, 16, 8),), (torch.randn(1, 4, 6, 8),), dynamic_shapes=sizes)
    save("external", layers(), tokens, external=True)
    for name, is_per_channel in (("int8_tensor", False), ("int8_channel", True)):
        save(name, xnnpack.quantized(Block().eval(), image, is_per_channel=is_per_channel), image)
    save("int8_dynamic", xnnpack.quantized(layers(), tokens, is_per_channel=True, is_dynamic=True), tokens)
    save("int4_groups", xnnpack.with_int4_weights(layers(), 32), tokens)
    save("int4_rows", xnnpack.with_int4_weights(layers(), None), tokens)
    save_rewritten(
        "attention",
        lambda q, k, v, scale, mask: (q + k + v) * scale + mask,
        (*torch.randn(3, 1, 2, 4, 4), torch.rand(4), torch.randn(4, 4)),
        lambda *ids: schema.XNNScaledDotProductAttention(*ids, 0),
        lambda q, k, v, scale, mask: [F.scaled_dot_product_attention(q * scale, k, v, mask, scale=1)],
    )
    save_rewritten(
        "arg_max",
        lambda x: [y := x[:, :1].neg(), y.abs()],
        (torch.randn(1, 5, 3, 2),),
        lambda *ids: schema.XNNArgMaxPooling2d(0, 0, 0, 0, 5, 1, *ids, 0),
        lambda x: [y.float() for y in x.max(1, keepdim=True)],
    )


if __name__ == "__main__":
    main()
