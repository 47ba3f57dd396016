"""Attention and norms as people write them out by hand become the primitives, with the same results."""

import math

import pytest
import torch
import torch.nn.functional as F
from torchvision.models.swin_transformer import ShiftedWindowAttention

import pumice
from eager import assert_matches, export

HEADS, QUERIES, KEYS, HEAD = 8, 300, 400, 8
LOWEST = torch.finfo(torch.float32).min


def scores(q, k):
    return q @ k.transpose(-1, -2)


def by_batches(q, k, v, bias):
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    return torch.baddbmm(bias, q, k.transpose(1, 2), alpha=0.3).softmax(-1).bmm(v)


def by_einsum(q, k, v, bias):
    weights = (torch.einsum("bhid,bhjd->bhij", q, k) * 0.3).softmax(-1)
    return torch.einsum("bhij,bhjd->bhid", weights, v)


ATTENTIONS = {
    "plain": lambda q, k, v, bias: scores(q, k).softmax(-1) @ v,
    "divided": lambda q, k, v, bias: F.dropout((scores(q, k) / math.sqrt(HEAD)).softmax(-1), training=False) @ v,
    "scaled_first": lambda q, k, v, bias: (scores(q * 0.5, k * 0.7) + bias).softmax(-1) @ v,
    "scaled_by_head": lambda q, k, v, bias: (scores(q, k) * bias[0, :HEADS, None, None]).softmax(-1) @ v,
    "filled": lambda q, k, v, bias: scores(q, k).masked_fill(bias > 0, -math.inf).softmax(-1) @ v,
    "filled_mildly": lambda q, k, v, bias: scores(q, k).masked_fill(bias > 0, -1e4).softmax(-1) @ v,
    "chosen": lambda q, k, v, bias: (torch.where(bias < 0, scores(q, k), LOWEST) + bias).softmax(-1) @ v,
    "by_batches": by_batches,
    "by_einsum": by_einsum,
}


def attention_inputs(queries=QUERIES, keys=KEYS):
    return *(torch.randn(1, HEADS, length, HEAD) for length in (queries, keys, keys)), torch.randn(queries, keys)


def planned(function, *inputs, target="nvidia-h100", decompose=False, precision="fp32"):
    program = export(function, *inputs, decompose=decompose)
    return pumice.compile(program, device=pumice.Device(target=target), precision=precision).summary()


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_handwritten_attention_stores_no_scores(name, decompose):
    summary = planned(ATTENTIONS[name], *attention_inputs(), decompose=decompose)
    kernels = [dispatch.kernel for dispatch in summary.dispatches]
    assert "attention" in kernels
    assert not {"matmul", "softmax"} & set(kernels)
    assert summary.activation_bytes < HEADS * QUERIES * KEYS * 4 / 2


@pytest.mark.parametrize("name", ATTENTIONS)
def test_handwritten_attention_matches_where_a_row_is_all_hidden(name):
    """PyTorch gives NaN for such a row if the fill is -inf, and else the mean of the values."""
    q, k, v, bias = attention_inputs(9, 21)
    bias[3] = bias[3].abs()
    assert_matches(ATTENTIONS[name], q, k, v, bias, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["filled", "filled_mildly", "chosen"])
def test_a_filled_score_is_replaced_even_if_it_is_nan(name):
    q, k, v, bias = attention_inputs(9, 21)
    k[:, :, 5], bias[:, 5] = math.nan, 1
    assert ATTENTIONS[name](q, k, v, bias).isfinite().all()
    assert_matches(ATTENTIONS[name], q, k, v, bias, rtol=1e-4, atol=1e-5)


def test_weights_that_the_caller_wants_are_still_given():
    def attend(q, k, v, bias):
        weights = scores(q, k).softmax(-1)
        return weights @ v, weights

    assert_matches(attend, *attention_inputs(9, 21), rtol=1e-4, atol=1e-5)


def test_shifted_windows_take_one_dispatch_between_their_products():
    module, x = ShiftedWindowAttention(32, [7, 7], [3, 3], 2).eval(), torch.randn(1, 14, 14, 32)
    kernels = [dispatch.kernel for dispatch in planned(module, x).dispatches]
    assert kernels.count("attention") == 1
    assert "softmax" not in kernels
    assert len(kernels) <= 4
    assert_matches(module, x, rtol=1e-4, atol=1e-5)


def centered(x, axis=-1):
    return x - x.mean(axis, keepdim=True)


def by_moments(x):
    variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    return (x - mean) * (variance + 1e-5).rsqrt()


NORMS = {
    "squares": lambda x: centered(x) / (centered(x).pow(2).mean(-1, keepdim=True) + 1e-5).sqrt(),
    "channels": lambda x: centered(x, 1) / torch.sqrt(centered(x, 1).square().mean(1, keepdim=True) + 1e-6),
    "variance": lambda x: centered(x) * (x.var(-1, correction=0, keepdim=True) + 1e-5) ** -0.5,
    "unbiased": lambda x: centered(x) / (x.var(-1, keepdim=True) + 1e-2).sqrt(),
    "gain_first": lambda x: torch.arange(40) * centered(x) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt(),
    "moments": by_moments,
}


@pytest.mark.parametrize("name", NORMS)
def test_handwritten_layer_norm_is_one_dispatch(name):
    x = torch.randn(2, 24, 40) + 3
    assert [dispatch.kernel for dispatch in planned(NORMS[name], x).dispatches] == ["norm"]
    assert_matches(NORMS[name], x, rtol=1e-4, atol=1e-4)


def test_statistics_of_other_rows_are_no_norm():
    def crossed(x):
        return centered(x) / (x.var(-1, correction=0)[None] + 1e-5).sqrt()

    assert_matches(crossed, torch.randn(12, 12), rtol=1e-4, atol=1e-4)
