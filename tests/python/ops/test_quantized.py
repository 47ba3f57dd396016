"""torchao's schemes, and weights rounded at load, against PyTorch's own quantized results."""

import copy

import pytest
import torch
from torch import nn
from torchao.quantization import (
    Int8DynamicActivationInt8WeightConfig,
    Int8DynamicActivationIntxWeightConfig,
    Int8WeightOnlyConfig,
    IntxWeightOnlyConfig,
    MappingType,
    PerAxis,
    PerGroup,
    quantize_,
)

import pumice
from conftest import command, report, save
from models.cases import relative_error
from models.quantized import static_int8

WEIGHT_ONLY = {
    "int4 in groups": IntxWeightOnlyConfig(torch.int4, PerGroup(32)),
    "int4 in groups, asymmetric": IntxWeightOnlyConfig(torch.int4, PerGroup(32), MappingType.ASYMMETRIC),
    "int4 per channel": IntxWeightOnlyConfig(torch.int4, PerAxis(0)),
    "int8 per channel": IntxWeightOnlyConfig(torch.int8, PerAxis(0)),
    "int8 in groups, asymmetric": IntxWeightOnlyConfig(torch.int8, PerGroup(64), MappingType.ASYMMETRIC),
    "Int8WeightOnlyConfig": Int8WeightOnlyConfig(),
}
DYNAMIC = {
    "int4 weights": Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)),
    "int8 weights": Int8DynamicActivationIntxWeightConfig(torch.int8, PerAxis(0)),
    "Int8DynamicActivationInt8WeightConfig": Int8DynamicActivationInt8WeightConfig(),
}
ROWS = ({0: torch.export.Dim("rows")},)


def quantized(module, config):
    module = copy.deepcopy(module).requires_grad_(False)
    quantize_(module, config, lambda layer, _: isinstance(layer, nn.Linear | nn.Embedding))
    return module


@pytest.mark.parametrize("scheme", WEIGHT_ONLY)
def test_weight_only_schemes_match_and_stay_packed(device, scheme):
    module, x = quantized(nn.Sequential(nn.Linear(256, 72)), WEIGHT_ONLY[scheme]), torch.randn(9, 256)
    model = pumice.compile(module, x, ROWS, device=device)
    for rows in (x, x[:1]):
        torch.testing.assert_close(model(rows), module(rows))
    assert model.summary().weight_bytes < 256 * 72 * (0.75 if "int4" in scheme else 1.2)


@pytest.mark.parametrize("scheme", DYNAMIC)
def test_dynamic_activations_match(device, scheme):
    exact, x = nn.Sequential(nn.Linear(256, 72)), torch.randn(9, 256)
    module = quantized(exact, DYNAMIC[scheme])
    model = pumice.compile(module, x, device=device)
    assert relative_error(model(x), module(x)) < 0.1 * relative_error(module(x), exact(x).detach())
    assert model.summary().weight_bytes < 256 * 72 * 1.2


def test_a_quantized_embedding_matches(device):
    module = quantized(nn.Sequential(nn.Embedding(500, 64)), WEIGHT_ONLY["int4 in groups"])
    tokens = torch.randint(500, (2, 5))
    model = pumice.compile(module, tokens, device=device)
    torch.testing.assert_close(model(tokens), module(tokens))
    assert model.summary().weight_bytes <= 0.16 * 4 * 500 * 64


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(16, 16, 3, padding=1)

    def forward(self, x):
        return x + self.convolution(x)


STATIC = {
    "convolution": (lambda: nn.Sequential(nn.Conv2d(16, 24, 3, 2, 1), nn.ReLU()), (1, 16, 9, 9)),
    "depthwise": (lambda: nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16)), (1, 16, 9, 9)),
    "linear": (lambda: nn.Sequential(nn.Linear(64, 40)), (2, 7, 64)),
    "add": (Residual, (1, 16, 9, 9)),
}


@pytest.mark.parametrize("emulate", [None, "android-baseline"])
@pytest.mark.parametrize("op", STATIC)
@torch.no_grad()
def test_static_int8_is_within_one_step(device, op, emulate):
    make, shape = STATIC[op]
    x = torch.randn(shape) + 1
    module = static_int8(make().eval(), x)
    model = pumice.compile(module, x, device=device.info.index, emulate=emulate)
    expected = module(x)
    step = expected.unique().diff().min()
    assert (model(x) - expected).abs().max() <= 1.01 * step
    if op != "depthwise" and emulate is None:
        assert any(dispatch.variant.startswith("int8") for dispatch in model.summary().dispatches)


def test_a_pickled_subclass_is_refused_with_the_remedy():
    module = quantized(nn.Sequential(nn.Linear(64, 8)), WEIGHT_ONLY["int4 in groups"])
    assert "unwrap_tensor_subclass" in command("inspect", save("model.pt2", module, torch.ones(1, 64)), status=2).stderr


@pytest.mark.parametrize(("weights", "share", "error"), [("int8", 0.26, 0.01), ("int4", 0.16, 0.15)])
def test_one_flag_shrinks_weights_and_check_tells_the_cost(weights, share, error):
    path = save("model.pt2", nn.Sequential(nn.Linear(512, 256, bias=False)), torch.ones(3, 512))
    assert report("inspect", path, "--weights", weights)["weight_bytes"] <= share * 4 * 512 * 256
    checked = report("check", path, "--weights", weights, "--repeat", 2)
    assert checked["passed"]
    assert error / 10 < checked["quantization_errors"][0] < error


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_convolutions_are_rounded_too(device, dtype):
    module = nn.Sequential(nn.Conv2d(32, 32, 3), nn.ConvTranspose2d(32, 32, 2, 2)).to(dtype)
    x = torch.randn(1, 32, 6, 6, dtype=dtype)
    model = pumice.compile(module, x, device=device, weights="int8")
    assert relative_error(model(x), module(x)) < 0.02
    assert model.summary().weight_bytes < 1.2 * 32 * 32 * 13


@pytest.mark.parametrize("depth", [9, 384, 960])
def test_one_scale_for_all_bytes_is_applied_after_their_offset(device, depth):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.randint(-127, 128, (64, depth), dtype=torch.int8))

        def forward(self, x):
            return x @ (self.weight.float() * (1 / (64 * depth**0.5))).T

    module, x = Scaled(), torch.randn(50, depth)
    assert relative_error(pumice.compile(module, (x,), device=device)(x), module(x)) < 1e-6
