"""What fp16 must not round, and `keep_fp32`."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import pumice
from conftest import command, report, save

LOWEST = torch.finfo(torch.float32).min


class With(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            self.register_buffer(name, part) if isinstance(part, torch.Tensor) else setattr(self, name, part)
        self.eval().requires_grad_(False)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def error_at_fp16(device, module, *inputs, **options):
    expected = module(*inputs)
    actual = pumice.compile(module, inputs, device=device, precision="fp16", **options)(*inputs)
    return ((actual - expected).norm() / expected.norm()).item()


def dense(bias=False):
    return nn.Linear(32, 32, bias=bias)


def with_a_zero_row():
    return randn(3, 32) * torch.tensor([[1], [0], [1]])


def attend(q, masked):
    return masked(q @ q.mT / 4).softmax(-1) @ q


def hidden_rows(value):
    return torch.zeros(8, 8).index_fill(0, torch.arange(3), value)


def warp(m, image):
    flow = m.conv(image).permute(0, 2, 3, 1) / torch.tensor([1280.0, 2.0])
    across, down = torch.linspace(-1, 1, 2560).expand(4, -1), torch.linspace(-1, 1, 4)[:, None].expand(-1, 2560)
    return F.grid_sample(image, torch.stack([across, down], -1) + flow, padding_mode="border", align_corners=True)


def transform(m, image, x):
    theta = torch.eye(2, 3) + m.dense(x)[:, :6].view(1, 2, 3) / 100
    return F.grid_sample(image, F.affine_grid(theta, [1, 1, 4, 1500], align_corners=False), align_corners=False)


def filtered_angles(m, x):
    angles = m.dense(x) * 3000
    return angles[x[:, 0] > 0].sin()


CASES = {
    "rotary_by_matmul": lambda: (
        With(lambda m, p: (m.rate[None, :, None] @ p[:, None].float()).cos(), rate=0.7 ** torch.arange(24.0)),
        4000 + torch.arange(16)[None],
    ),
    "fourier_features": lambda: (With(lambda m, x: (m.dense(x) * 500).sin(), dense=dense()), randn(20, 32)),
    "angles_across_segments": lambda: (With(filtered_angles, dense=dense()), randn(20, 32)),
    "warp": lambda: (With(warp, conv=nn.Conv2d(3, 2, 3, padding=1)), torch.rand(1, 3, 4, 2560)),
    "affine_grid": lambda: (With(transform, dense=dense()), torch.rand(1, 1, 4, 1500), randn(1, 32)),
    "normalize": lambda: (With(lambda m, x: F.normalize(m.dense(x)), dense=dense()), with_a_zero_row()),
    "cosine": lambda: (With(lambda m, x: F.cosine_similarity(m.dense(x), x), dense=dense()), with_a_zero_row()),
    "log_of_a_probability": lambda: (
        With(lambda m, x: ((m.dense(x) * 10).softmax(-1) + 1e-12).log().flip(0), dense=dense()),
        randn(4, 32),
    ),
    "constant_mask": lambda: (
        With(lambda m, q: attend(q, lambda s: s + m.mask), mask=hidden_rows(LOWEST)),
        randn(2, 8, 16),
    ),
    "input_mask": lambda: (With(lambda _, q, mask: attend(q, lambda s: s + mask)), randn(2, 8, 16), hidden_rows(-1e9)),
    "filled_mask": lambda: (
        With(lambda _, q, mask: attend(q, lambda s: s.masked_fill(mask, -1e30))),
        randn(2, 8, 16),
        hidden_rows(1).bool(),
    ),
    "mask_of_ten_thousand": lambda: (
        With(lambda _, q, mask: attend(q, lambda s: s + mask * -10000.0)),
        randn(2, 8, 16),
        hidden_rows(1).long(),
    ),
    "masked_pooling": lambda: (
        With(lambda m, x, mask: m.dense(m.dense(x).masked_fill(mask, -1e9).amax(1)), dense=dense()),
        randn(8, 8, 32),
        hidden_rows(1).bool()[..., None],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_not_safe_to_round_stays_in_fp32(name, device):
    assert error_at_fp16(device, *CASES[name]()) < 2e-3


def test_the_rest_is_still_halved():
    def function(m, x):
        return F.normalize(m.last(m.first(x).relu()))

    module = With(function, first=nn.Linear(512, 512, bias=False), last=nn.Linear(512, 8, bias=False))
    path = save("model.pt2", module, randn(4, 512))
    assert report("inspect", path, "--precision", "fp16")["weight_bytes"] == 2 * 512 * 520
    assert report("inspect", path, "--precision", "fp16", "--keep-fp32", "last")["weight_bytes"] == 512 * (
        2 * 512 + 4 * 8
    )


def spectrum():
    """Quiet bins beside a loud tone need every digit of the basis."""
    angle = 2 * math.pi * torch.outer(torch.arange(201.0).double(), torch.arange(400.0).double()) / 400
    basis = (torch.cat([angle.cos(), angle.sin()]) * torch.hann_window(400)).float()[:, None]
    dft = With(lambda m, x: F.conv1d(x, m.basis, stride=160), basis=basis)
    tone = torch.sin(2 * math.pi * 220 * torch.arange(4000) / 16000) + 1e-4 * randn(1, 1, 4000)

    def function(m, x):
        return m.head(m.front.dft(x).unflatten(1, (2, 201)).square().sum(1).log10().mT)

    return With(function, front=With(None, dft=dft), head=nn.Linear(201, 8)), tone


def test_a_kept_module_keeps_its_weights(device):
    assert error_at_fp16(device, *spectrum()) > 2e-2
    assert error_at_fp16(device, *spectrum(), keep_fp32=["dft"], weights="int8") < 2e-3


def test_check_names_the_modules_to_keep(device):
    module, tone = spectrum()
    found = pumice.compile(module, (tone,), device=device, precision="fp16").check(tone, repeat=1)
    assert not found and found.keep_fp32 == ["front.dft"] and "'front.dft'" in found.findings[0].failure
    assert pumice.compile(module, (tone,), device=device, precision="fp16", keep_fp32=found.keep_fp32).check(
        tone, repeat=1
    )


def test_the_command_names_them_too():
    module = nn.Sequential(dense(), dense(), nn.LayerNorm(32), dense())
    module[1].weight.data *= 1e6
    path = save("model.pt2", module, randn(4, 32))
    assert "Add --keep-fp32 1," in command("check", path, "--precision", "fp16", "--repeat", "1", status=1).stdout
