"""What PyTorch's OpInfo samples do not reach: modules, regions, mixed dtypes, and torchvision's ops."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn, tensor
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torchvision.ops import deform_conv2d

import pumice
from eager import assert_matches, models

ROOT = Path(__file__).parents[2]
DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float]


def test_the_signature_table_is_up_to_date():
    check = "import generate_signatures as g; assert g.table() == (g.SOURCES / 'signatures.inc').read_text()"
    subprocess.run([sys.executable, "-B", "-c", check], cwd=ROOT / "scripts", check=True)


def test_type_promotion():
    def function(*vectors):
        pairs = list(itertools.product(vectors, repeat=2))
        with_numbers = [x * number for x in vectors for number in (True, 2, 2.5)]
        return [a + b for a, b in pairs], [a * b[1] for a, b in pairs], with_numbers

    assert_matches(function, *(tensor([0, 3, 100]).to(dtype) for dtype in DTYPES))


def test_float64_is_computed_in_float32_and_keeps_its_name():
    x = randn(5, dtype=torch.float64)
    assert_matches(lambda x, y: (x * y, y.double(), x.float()), x, randn(5), rtol=1e-6, atol=1e-6)


def test_binary_logarithms_of_powers_of_two_are_whole():
    assert_matches(lambda x: x.log2(), 2.0 ** torch.arange(-100, 100), rtol=0, atol=0)


def test_bits_as_another_dtype():
    def function(x):
        return x.view(torch.int32), x.view(torch.uint8), x.view(torch.int16).view(torch.int64)

    assert_matches(function, randn(3, 4))


RECURRENT = {
    "lstm": lambda: nn.LSTM(5, 6, 2, bidirectional=True),
    "projected lstm": lambda: nn.LSTM(5, 6, 2, bias=False, batch_first=True, proj_size=3),
    "gru": lambda: nn.GRU(5, 6, 2, batch_first=True, bidirectional=True, dropout=0.5),
    "tanh": lambda: nn.RNN(5, 6),
    "relu": lambda: nn.RNN(5, 6, nonlinearity="relu"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers(name):
    assert_matches(RECURRENT[name]().eval(), randn(4, 3, 5))


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_recurrent_cells(kind):
    state = (randn(3, 6), randn(3, 6)) if kind is nn.LSTMCell else randn(3, 6)
    assert_matches(kind(5, 6), randn(3, 5), state)


def test_attention_with_masks_and_grouped_queries():
    def function(q, k, v, mask):
        options = [{"attn_mask": mask}, {"attn_mask": mask * 2.0, "scale": 0.3}, {"is_causal": True}]
        return [F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **option) for option in options]

    mask = torch.rand(2, 1, 5, 7) > 0.3
    mask[0, 0, 2] = False
    assert_matches(function, randn(2, 6, 5, 8), randn(2, 2, 7, 8), randn(2, 2, 7, 4), mask)


@pytest.mark.parametrize(
    "equation, shapes",
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iij,jk,kl->li", [(3, 3, 4), (4, 2), (2, 5)]),
        ("bA, Ac", [(2, 1), (4, 3)]),
        ("a...b->...", [(2, 3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    assert_matches(lambda *operands: torch.einsum(equation, *operands), *map(randn, shapes))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
def test_interpolation_by_odd_ratios(mode):
    def function(x):
        sizes = [{"size": (39, 7)}, {"size": (13, 82)}, {"scale_factor": (1.7, 0.6)}, {"scale_factor": (3, 7)}]
        filters = [{"align_corners": True}, {"antialias": True}, {}] if mode.startswith("bi") else [{}]
        return [F.interpolate(x, mode=mode, **size, **how) for size in sizes for how in filters]

    assert_matches(function, randn(1, 2, 13, 22), rtol=1e-5, atol=3e-5)


def test_max_pool_reports_the_positions_that_pytorch_does():
    x = tensor([-torch.inf, 1, 1, torch.nan, torch.nan, 2]).repeat_interleave(2).expand(1, 1, 3, 12)
    assert_matches(lambda x: F.max_pool2d(x, 3, 1, 1, return_indices=True), x.contiguous())


def test_deformable_convolution():
    def function(x, offset, weight, bias, mask):
        return deform_conv2d(x, offset, weight, bias, stride=(2, 1), padding=1, mask=mask)

    inputs = randn(2, 4, 7, 6), randn(2, 24, 4, 7), randn(6, 2, 3, 2), randn(6), torch.rand(2, 12, 4, 7)
    assert_matches(function, *inputs)


def test_weight_norm():
    assert_matches(nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 2), dim=2), randn(1, 3, 5))


def test_no_grad_and_autocast_regions():
    def function(x, weight):
        with torch.no_grad():
            y = x + 1
            y.relu_()
        with torch.autocast("cpu", torch.bfloat16):
            low = F.linear(y, weight)
            with torch.autocast("cpu", enabled=False):
                exact = low.float() @ weight
            return low, exact, F.linear(low, weight.t()), F.mse_loss(low, low * 2)

    with torch.enable_grad():
        compiled = models(function, *(inputs := (randn(3, 4), randn(5, 4))))
    for model in compiled:
        torch.testing.assert_close(model(*inputs), function(*inputs), rtol=2e-2, atol=2e-2)


def test_map_and_scan():
    def function(x, y):
        return map_rows(lambda row, y: row * y, x, y), scan(lambda total, row: (total + row, total * row), y, x)

    assert_matches(function, randn(4, 3), randn(3))


def test_every_unsupported_op_is_named_at_once():
    class Odd(nn.Module):
        def forward(self, x):
            return F.dropout(x.i0().i0() + torch.rand_like(x), training=True), torch.fft.rfft(x).abs()

    with pytest.raises(pumice.UnsupportedError) as caught:
        models(nn.Sequential(nn.ReLU(), Odd()), randn(4))
    for words in ("i0.default: no such op in Pumice (2 calls) [in 1]", "rand_like", "model.eval()", "fft_rfft"):
        assert words in str(caught.value)
