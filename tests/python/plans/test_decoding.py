"""A language model, token by token, with its cache on the device."""

import pytest
import torch

import pumice
from models import llama
from models.cases import relative_error

SIZES = llama.Sizes(layers=2, width=128, hidden=256, heads=4, key_heads=2, vocabulary=300, slots=200)
GPUS = ["nvidia-h100", "adreno740", "mali-g720", "android-baseline"]


def compiled(module, device, **options):
    length = torch.export.Dim("length", max=SIZES.slots)
    example = (torch.zeros(1, 5, dtype=torch.long), torch.arange(5))
    return pumice.compile(module, example, ({1: length}, {0: length}), device=device, **options)


@pytest.mark.parametrize(("options", "tolerance"), [({}, 1e-5), ({"precision": "fp16", "weights": "int4"}, 5e-3)])
@torch.no_grad()
def test_a_prompt_and_then_single_tokens_match_pytorch(device, options, tolerance):
    module = llama.Llama(SIZES).eval()
    model = compiled(module, device, **options)
    position = 0
    for length in (7, 1, 1, 1, 2):
        inputs = torch.randint(SIZES.vocabulary, (1, length)), torch.arange(length) + position
        assert relative_error(model(*inputs), module(*inputs)) < tolerance
        position += length


def test_a_token_takes_few_dispatches_and_never_copies_the_cache(device):
    summary = compiled(llama.Llama(SIZES).eval(), device).summary((1, 1), (1,))
    assert summary.segments == 1
    assert len(summary.dispatches) == 7 * SIZES.layers + 8
    assert sum(dispatch.variant.startswith("decode") for dispatch in summary.dispatches) == SIZES.layers
    assert summary.activation_bytes < summary.state_bytes / 8


@pytest.mark.parametrize("weights", [None, "int4"])
def test_a_layer_takes_seven_dispatches_on_every_family(weights):
    def dispatches(layers):
        sizes = llama.Sizes(layers, width=1024, hidden=2048, heads=16, key_heads=4, vocabulary=300)
        program = torch.export.export(llama.Llama(sizes), (torch.zeros(1, 1, dtype=torch.long), torch.tensor([9])))
        torch.export.save(program, "model.pt2")
        devices = (pumice.Device(target=gpu) for gpu in GPUS)
        models = (pumice.load("model.pt2", device=device, precision="fp16", weights=weights) for device in devices)
        return [len(model.summary().dispatches) for model in models]

    assert [three - one for one, three in zip(dispatches(1), dispatches(3), strict=True)] == [2 * 7] * len(GPUS)


def test_a_position_beyond_the_cache_is_an_error(device):
    model = compiled(llama.Llama(SIZES).eval(), device)
    with pytest.raises(pumice.Error, match="out of"):
        model(torch.zeros(1, 1, dtype=torch.long), torch.tensor([SIZES.slots]))


def test_rms_norm_is_recognised_in_its_arithmetic(device):
    class Norm(torch.nn.Module):
        def forward(self, x):
            return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

    x = torch.randn(2, 3, 64) * 500  # The mean of squares exceeds fp16.
    model = pumice.compile(Norm(), x, device=device, precision="fp16")
    assert len(model.summary().dispatches) == 1
    torch.testing.assert_close(model(x), Norm()(x))
