"""Complex numbers and Fourier transforms. The conformance tests have each op by itself."""

import numpy as np
import pytest
import torch
from torch import fft, nn, randn
from torch.export import Dim

import pumice
from eager import assert_matches, devices, export, models


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("turns", torch.polar(torch.ones(5, 4), randn(5, 4)))
        self.register_buffer("total", torch.zeros(4, 5, dtype=torch.complex128).T)

    def forward(self, x, z):
        turned = torch.view_as_complex(x.reshape(5, 4, 2)) * self.turns
        self.total.add_(turned)
        return torch.view_as_real(turned).flatten(1), self.total * (z + 2j), turned.mH @ turned


def test_weights_state_inputs_and_outputs():
    module, x, z = Rotary(), randn(5, 8), randn(4, dtype=torch.complex64)
    compiled = models(module, x, z)
    for given in (z, z.conj()):
        expected = module(x, given)
        for model in compiled:
            torch.testing.assert_close(model(x, given), expected, rtol=1e-5, atol=1e-5)
    assert compiled[-1](x.numpy(), z.numpy())[1].dtype == np.complex128
    assert compiled[-1].check(repeat=2).passed


def test_writes_reach_through_views_of_parts():
    def function(z, x):
        z, x = z.clone(), x.clone()
        z.real[0] = 3
        z.imag.mul_(2)
        torch.view_as_real(z)[1] += 1
        z.conj()[2:].add_(1j)
        torch.view_as_complex(x)[1:].mul_(1j)
        return z, x

    assert_matches(function, randn(4, dtype=torch.complex64), randn(3, 2))


def test_transforms_of_any_length():
    # Radix 4, odd factors, the largest radix, and Bluestein's algorithm.
    others = [(randn(3, length),) for length in (64, 2, 45, 61, 67, 1009)]
    assert_matches(
        lambda x: (fft.fft(x, norm="ortho"), fft.irfft(fft.rfft(x), x.shape[1])),
        randn(3, 10),
        others=others,
        dynamic=[{1: Dim.AUTO}],
    )


@pytest.mark.parametrize("length", [1 << 16, 100_003])
def test_long_transforms_keep_their_digits(length):
    x = randn(length, dtype=torch.complex64)
    for model in models(fft.ifft, x):
        assert relative_error(model(x), fft.ifft(x.cdouble())) < 1e-6


def test_a_spectrogram_of_any_length_and_its_inverse():
    def function(x):
        spectrum = torch.stft(x, 60, 15, 48, torch.blackman_window(48), return_complex=True)
        return spectrum.abs() ** 2, torch.istft(spectrum, 60, 15, 48, torch.blackman_window(48))

    assert_matches(function, randn(2, 300), rtol=1e-4, atol=1e-4)
    assert_matches(
        lambda x: torch.stft(x, 60, 15, window=torch.hann_window(60), return_complex=True),
        randn(2, 300),
        others=[(randn(2, 415),)],
        dynamic=[{1: Dim.AUTO}],
    )


@pytest.mark.fp16
def test_a_log_mel_spectrogram_keeps_its_range_at_fp16():
    filters = torch.rand(40, 129) * (torch.rand(40, 129) < 0.05) + 1e-3

    def function(x):
        power = torch.stft(x, 256, 64, window=torch.hann_window(256), return_complex=True).abs() ** 2
        return (filters @ power).clamp(min=1e-10).log10()

    x = torch.cat([randn(2000) * 100, randn(2000) * 1e-5])
    model = pumice.compile(export(function, x), device=devices()[-1], precision="fp16")
    torch.testing.assert_close(model(x), function(x), rtol=0, atol=2e-3)


def test_an_op_that_needs_real_numbers_says_so():
    with pytest.raises(pumice.UnsupportedError, match=r"logsumexp.*complex numbers"):
        models(lambda z: z.logsumexp(0), randn(3, dtype=torch.complex64))
