"""Sizes and indices beyond 32 bits, and float arithmetic on sizes."""

import pytest
import torch
import torch.nn.functional as F
from torch import randn
from torch.export import Dim

import pumice
from eager import assert_matches, models


def test_area_resize_of_long_audio():
    assert_matches(lambda x: F.interpolate(x, size=48000, mode="area"), torch.arange(132301.0)[None, None] / 1e5)


def test_products_of_sizes_do_not_wrap():
    def function(x):
        n = x.shape[0]
        return x.sum() / (n * n), torch.full((2,), n * n * n), torch.arange(n) * n * n // 7, x[:1] * 0 + n * n % 1009

    assert_matches(function, torch.ones(8), others=[(torch.ones(50000),), (torch.ones(9),)], dynamic=[{0: Dim.AUTO}])


def test_large_arange():
    def function(x):
        return (
            x + torch.arange(2**40, 2**40 + 6),
            x + torch.arange(0, 6 * 2**31, 2**31),
            x + torch.arange(0, -(6 << 33), -(1 << 33)),
        )

    assert_matches(function, torch.arange(6))


def test_a_kernel_over_more_than_32_bits_of_positions_is_refused():
    model = models(lambda x: x[:, None].expand(-1, x.shape[0]).argmax(), randn(4), dynamic=[{0: Dim.AUTO}])[-1]
    with pytest.raises(pumice.Error, match="32 bits"):
        model(randn(70000))


def resized(size):
    return lambda x: F.interpolate(x, size(x.shape[2]), mode="linear")


@pytest.mark.parametrize(
    ("function", "example", "lengths"),
    [
        (resized(lambda n: torch.sym_int(n * (640 / n))), 120, [303, 77]),
        (resized(lambda n: torch.sym_int(n * 1.1 + 0.5)), 17, [5, 15, 100]),
        (lambda x: F.interpolate(x, scale_factor=0.29), 50, [100, 101]),
        (lambda x: F.interpolate(x, scale_factor=1 / 300, mode="linear"), 3000, [900, 1234, 118800]),
        (lambda x: x * (x.shape[2] ** -0.5), 16, [7, 300]),
        (lambda x: torch.ones(torch.sym_max(torch.sym_int(x.sum().long().item() * 0.29), 0)), 50, [100, 300]),
    ],
    ids=["letterbox", "rounded", "0.29", "1/300", "power", "item"],
)
def test_float_arithmetic_on_sizes_is_pythons(function, example, lengths):
    def ramp(length):
        return torch.cat([torch.full((length // 2,), 2.0), torch.zeros(length - length // 2)])[None, None]

    assert_matches(
        function, ramp(example), others=[(ramp(n),) for n in lengths], dynamic=[{2: Dim.AUTO}], atol=1e-4, rtol=0
    )
