"""One compiled model serves every size that its export allows, and refuses the others."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.export import Dim

import pumice
from eager import assert_matches, models

IMAGE = {0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}
KERNEL = randn(4, 4, 3, 3) / 6
ON_IMAGES = {
    "convolution": lambda x: F.conv_transpose2d(F.conv2d(x, KERNEL, stride=2, padding=1), KERNEL, stride=2),
    "pooling": lambda x: (F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, True, False)),
    "adaptive pooling": lambda x: (F.adaptive_avg_pool2d(x, 1).flatten(1), F.adaptive_avg_pool2d(x, (3, 2))),
    "nearest": lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x, scale_factor=1.5), F.interpolate(x, 7)),
    "bilinear": lambda x: F.interpolate(x[..., ::2, ::2], x.shape[2:], mode="bilinear", align_corners=True),
    "bicubic": lambda x: F.interpolate(x, scale_factor=0.5, mode="bicubic", recompute_scale_factor=True),
    "antialias": lambda x: F.interpolate(x, (4, 5), mode="bilinear", antialias=True),
    "reshape": lambda x: x.flatten(2).mT.reshape(-1, 2, 2).softmax(-1).view(x.shape[0], -1),
    "slices": lambda x: (x[..., 1:-1, -3:], x[:, :, -1], x[..., x.shape[3] // 2 :], x.flip(2).roll(2, 3)),
    "padding": lambda x: (F.pad(x, (0, -x.shape[3] % 4, 1, 0)), F.pad(x, (2, 1, 1, 2), mode="reflect")),
    "joins": lambda x: torch.cat([x, x * 2, x[:, :, :1]], 2).repeat(1, 1, 1, 2),
    "statistics": lambda x: (x.var((0, 2, 3)), F.group_norm(x, 2), x.cumsum(3), x.flatten(1).topk(5).values),
    "sizes as numbers": lambda x: x / x.shape[2] ** 0.5 + torch.arange(x.shape[3]) / x.shape[0],
    "write": lambda x: x.clone().index_fill_(3, torch.tensor([-1]), 0).tril(),
}


@pytest.mark.parametrize("name", ON_IMAGES)
def test_changing_batch_height_and_width(name):
    others = [(randn(1, 4, 9, 7),), (randn(3, 4, 12, 17),)]
    assert_matches(ON_IMAGES[name], randn(2, 4, 10, 14), others=others, dynamic=[IMAGE], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("decompose", [False, True])
def test_transformer_serves_lengths_from_one(decompose):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.positions = nn.Parameter(randn(1, 32, 16))
            self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

        def forward(self, x):
            return self.layer(x + self.positions[:, : x.shape[1]])

    dynamic = [{0: Dim("batch"), 1: Dim("length", max=31)}]
    others = [(randn(1, 1, 16),), (randn(3, 31, 16),)]
    assert_matches(Encoder().eval(), randn(2, 5, 16), others=others, dynamic=dynamic, decompose=decompose)


def test_derived_sizes():
    half = Dim("half", max=10)
    dynamic = [{0: 2 * half}, {0: half + 1}]

    def function(a, b):
        return a.view(-1, 2).sum(1) + b[1:]

    assert_matches(function, randn(6), randn(4), others=[(randn(10), randn(6))], dynamic=dynamic)
    for model in models(function, randn(6), randn(4), dynamic=dynamic):
        for sizes in [(7, 4), (6, 5), (22, 12)]:
            with pytest.raises(pumice.InvalidArgumentError):
                model(*map(randn, sizes))


def test_guards_refuse_sizes_that_take_another_path():
    class Branching(nn.Module):
        def forward(self, batch, *, scale):
            x = batch["images"][0]
            return x * scale if x.shape[0] % 3 == 0 and max(x.shape[0], 5) / 2 != scale.shape[0] else x

    def inputs(rows, columns=4):
        return ({"images": [randn(rows, columns)]},), {"scale": randn(columns)}

    dynamic = {"batch": {"images": [{0: Dim.AUTO, 1: Dim.AUTO}]}, "scale": {0: Dim.AUTO}}
    model = pumice.compile(torch.export.export(Branching(), *inputs(6), dynamic_shapes=dynamic), device="reference")
    args, kwargs = inputs(9)
    torch.testing.assert_close(model(*args, **kwargs), Branching()(*args, **kwargs))
    for args, kwargs in (inputs(7), inputs(12, 6)):
        with pytest.raises(pumice.InvalidArgumentError, match="condition of the export"):
            model(*args, **kwargs)


def test_integer_inputs_and_outputs():
    def function(x, start):
        return x[start : start + 2] * start, start + x.shape[0], None, 5

    others = [(randn(7), 0), (randn(9), 6)]
    assert_matches(function, randn(8), 3, others=others, dynamic=[{0: Dim.AUTO}, Dim.AUTO])


def test_numbers_that_the_export_fixed_must_be_given_again():
    x = randn(3)
    for model in models(lambda x, n, factor, flag, mode: x * n * factor if flag else x, x, 2, 0.1, True, "fast"):
        torch.testing.assert_close(model(x, 2, 0.1, True, "fast"), x * 2 * 0.1)
        for wrong in [(3, 0.1, True, "fast"), (2, 0.2, True, "fast"), (2, 0.1, False, "fast"), (2, 0.1, True, "slow")]:
            with pytest.raises(pumice.InvalidArgumentError, match="exported"):
                model(x, *wrong)
