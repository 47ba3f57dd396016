"""Fusion, asserted by counting dispatches."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import pumice
from conftest import report, save
from eager import assert_matches


def dispatches(model, *inputs, precision="fp16"):
    return report("inspect", save("model.pt2", model, *inputs), "--precision", precision)["dispatches"]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("mobilenet_v2", (54, 54)),
        ("resnet50", (56, 56)),
        ("convnext_tiny", (65, 83)),
        ("swin_t", (71, 95)),
        ("vit_b_16", (63, 86)),
    ],
)
def test_networks_take_the_dispatches_on_record(name, counts):
    path = save("model.pt2", torchvision.models.get_model(name), torch.ones(1, 3, 224, 224))
    plans = (report("inspect", path, "--precision", "fp16", "--target", gpu) for gpu in ("nvidia-h100", "adreno740"))
    assert tuple(plan["dispatches"] for plan in plans) == counts


class Siblings(nn.Module):
    """Three products of one normed input, and a gated pair."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(64)
        self.q, self.k, self.v, self.gate, self.up = (nn.Linear(64, 64) for _ in range(5))

    def forward(self, x):
        x = self.norm(x)
        x = F.scaled_dot_product_attention(self.q(x), self.k(x), self.v(x))
        return F.silu(self.gate(x)) * self.up(x)


@pytest.mark.parametrize("gpu", ["nvidia-h100", "adreno740", "mali-g720"])
def test_products_of_one_input_are_one(gpu):
    model = pumice.compile(Siblings(), torch.ones(1, 1, 100, 64), device=pumice.Device(target=gpu), precision="fp16")
    assert [dispatch.kernel for dispatch in model.summary().dispatches] == ["norm", "matmul", "attention", "matmul"]


def test_merged_products_match_pytorch():
    assert_matches(Siblings(), torch.randn(1, 1, 30, 64), rtol=1e-4, atol=1e-5)


def test_a_lookup_by_constant_positions_costs_no_dispatch():
    table, positions = torch.randn(9, 4), torch.tensor([3, 8, 0])
    assert dispatches(lambda x: x + table[positions], torch.ones(3, 4)) == 1


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_batch_norm_and_activation_join_their_convolution(precision):
    block = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.SiLU())
    assert dispatches(block, torch.ones(1, 3, 20, 20), precision=precision) == 1


def test_a_convolution_that_only_scales_channels_joins_the_next():
    model, x = nn.Sequential(nn.Conv2d(16, 16, 1, groups=16), nn.ReLU(), nn.Conv2d(16, 8, 1)), torch.randn(2, 16, 5, 5)
    assert dispatches(model, x) == 1
    assert_matches(model, x)


def test_a_residual_joins_its_matmul():
    assert dispatches(lambda x, w: F.gelu(x @ w) + x, torch.ones(40, 32), torch.ones(32, 32)) == 1


def test_views_and_padding_cost_no_dispatch():
    assert dispatches(lambda x: F.pad(x.permute(2, 0, 1).reshape(6, 20)[1:], (1, 2)).exp(), torch.ones(4, 5, 6)) == 1


def test_attention_and_norms_take_one_dispatch_each():
    x = torch.ones(1, 2, 50, 32)
    assert dispatches(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), x, x + 1, x + 2) == 1
    assert dispatches(nn.LayerNorm(32), x) == 1
    assert dispatches(lambda x: (x * 2).softmax(-1), x) == 1


def test_branches_write_their_concat_in_place():
    def branches(x, a, b, w):
        return torch.cat([(x @ a).relu(), (x @ b).relu()], 1) @ w

    assert dispatches(branches, torch.ones(20, 8), torch.ones(8, 16), torch.ones(8, 24), torch.ones(40, 8)) == 3


def test_chunks_that_meet_again_in_a_concat_are_not_copied():
    def block(x, a, b, w):
        low, high = (x @ a).relu().chunk(2, 1)
        return torch.cat([low, high, high @ b], 1) @ w

    inputs = torch.randn(20, 8), torch.randn(8, 32), torch.randn(16, 16), torch.randn(48, 8)
    assert dispatches(block, *inputs) == 3
    assert_matches(block, *inputs, rtol=1e-4, atol=1e-3)


def attention_operands(model, *inputs, **how):
    lines = report("profile", save("model.pt2", model, *inputs, **how), "--repeat", 1)["dispatches"]
    (attention,) = (line for line in lines if line["kernel"] == "attention")
    return attention["problem"].count("[")


def test_a_mask_that_hides_nothing_is_dropped():
    def attend(x):
        shown = (torch.arange(x.shape[2]) + 0)[None, None, :, None] >= 0
        return F.scaled_dot_product_attention(x, x, x, shown.expand(1, -1, x.shape[2], x.shape[2]))

    assert attention_operands(attend, torch.ones(1, 2, 20, 8)) == 3
    assert attention_operands(attend, torch.ones(1, 2, 20, 8), dynamic_shapes=({2: torch.export.Dim.DYNAMIC},)) == 3


@pytest.mark.parametrize(("lead", "operands"), [(0, 3), (1, 4), (19, 3), (18, 4), (-20, 4)])
def test_only_the_causal_mask_and_the_full_one_are_dropped(lead, operands):
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, torch.arange(20) <= torch.arange(20)[:, None] + lead)

    x = torch.randn(1, 2, 20, 8)
    assert attention_operands(attend, x) == operands
    assert_matches(attend, x, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("last", [[0], [299], [-1, 130], [3, 270] + [40] * 15 + [200]])
def test_attention_stops_at_the_last_key_that_its_mask_shows(last):
    def attend(q, k, v, last):
        return F.scaled_dot_product_attention(q, k, v, torch.arange(300) <= last[:, None])

    inputs = torch.randn(1, 2, len(last), 8), torch.randn(1, 2, 300, 8), torch.randn(1, 2, 300, 8), torch.tensor(last)
    assert attention_operands(attend, *inputs) == 5
    assert_matches(attend, *inputs, rtol=1e-4, atol=1e-4)
