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

ROOT = Path(__file__).parents[3]
DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float]


def test_the_signature_table_is_up_to_date():
    check = "import generate_signatures as g; assert g.table() == g.TABLE.read_text()"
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


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_bytes_are_resized_to_the_same_bytes(mode):
    def function(x):
        filters = [{"align_corners": True}, {"antialias": True}, {}]
        return [F.interpolate(x, size, mode=mode, **how) for size in [(29, 7), (5, 22)] for how in filters]

    assert_matches(function, torch.randint(256, (1, 3, 13, 22), dtype=torch.uint8))


def test_integer_ranges_truncate_their_start_and_step():
    assert_matches(lambda x: x + torch.arange(2.1, -2.9, -1.0, dtype=torch.int32), tensor(1, dtype=torch.int32))


def test_a_bias_that_cancels_a_small_product_of_halves():
    x, weight, bias = tensor([[2048.0, 1]]).half(), torch.ones(1, 2).half(), tensor([-2048.0]).half()
    for model in models(F.linear, x, weight, bias):
        assert model(x, weight, bias).item() == 1


def test_embedding_bag_with_a_negative_padding_index():
    assert_matches(lambda i, table: F.embedding_bag(i, table, padding_idx=-1), tensor([[0, 4], [4, 4]]), randn(5, 3))


def test_grouped_products():
    rows, matrices, offsets = randn(6, 8).bfloat16(), randn(3, 8, 8).bfloat16(), tensor([2, 2, 6], dtype=torch.int32)
    expected = torch.cat([rows[:2].float() @ matrices[0].float(), rows[2:].float() @ matrices[2].float()]).bfloat16()
    for model in models(torch._grouped_mm, rows, matrices, offsets):
        torch.testing.assert_close(model(rows, matrices, offsets), expected)


def test_a_singular_matrix_has_no_inverse():
    assert_matches(torch.linalg.inv, tensor([[[0.0, 2], [4, 1]], [[1, 0], [3, 1]]]))
    for model in models(torch.linalg.inv, torch.eye(2)):
        with pytest.raises(pumice.InvalidArgumentError, match="singular"):
            model(torch.ones(2, 2))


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
            return F.dropout(x.i0().i0() + torch.poisson(x), training=True), torch.linalg.svdvals(x[None])

    with pytest.raises(pumice.UnsupportedError) as caught:
        models(nn.Sequential(nn.ReLU(), Odd()), randn(4))
    for words in ("i0.default: no such op in Pumice (2 calls) [in 1]", "poisson", "model.eval()", "svdvals"):
        assert words in str(caught.value)


def test_a_call_that_nothing_reads_is_dropped():
    def function(x):
        torch.rand([])
        torch.linalg.svdvals(x).sum().item()
        x[x > 0].float()
        return x + 1

    for model in models(function, randn(4, 4)):
        assert (model.summary().state_bytes, model.summary().segments) == (0, 1)
        assert model(torch.ones(4, 4)).sum() == 32


def test_foreach_ops():
    def function(a, b):
        parts = [a.clone(), b.clone()]
        torch._foreach_add_(parts, [b[0], a], alpha=2)
        torch._foreach_addcmul_(parts, parts, parts, [0.5, -1.0])
        torch._foreach_maximum_(parts, -1)
        return (
            parts,
            torch._foreach_norm(parts, 1),
            torch._foreach_pow(2.0, [a]),
            torch._foreach_lerp(parts, [a, b], 0.3),
        )

    assert_matches(function, randn(3), randn(2, 3))


def test_wide_unsigned_integers():
    def function(depth, ids):
        return (
            depth / 1000,
            depth.to(torch.int32) - 1,
            depth[1:].repeat(2),
            ids.long(),
            ids.float(),
            ids == ids[0],
            ids.sort()[0],
            (depth.long() * 70000).to(torch.uint32),
        )

    assert_matches(
        function, tensor([0, 40000, 65535], dtype=torch.uint16), tensor([2**32 - 1, 7, 2**31], dtype=torch.uint32)
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_max_norm_rounds_its_scale_to_the_tables_dtype(dtype):
    table = (4 * randn(50, 5)).to(dtype)
    assert_matches(lambda w, i: F.embedding(i, w.clone(), max_norm=1.0), table, torch.arange(50), rtol=0, atol=0)
