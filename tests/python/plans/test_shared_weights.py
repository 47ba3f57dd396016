import logging

import pytest
import torch
from torch.export.pt2_archive._package import package_pt2

import pumice
from conftest import save


class Recurrence(torch.nn.Module):
    """Its two buffers start with the same bytes."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(256, 256).requires_grad_(False)
        self.register_buffer("a", torch.zeros(256))
        self.register_buffer("b", torch.zeros(256))

    def forward(self, x):
        self.a += self.layer(x).sum(0)
        self.b -= 1
        return self.a * self.b


@pytest.fixture
def load(device, caplog):
    """Gives the model, and whether it borrowed weights."""

    def load(path, **options):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "pumice"):
            return pumice.load(path, device=device, **options), "sharing 1 weights" in caplog.text

    return load


@pytest.mark.parametrize("order", [("prefill", "decode"), ("decode", "prefill")])
def test_methods_of_one_file_share_weights(load, order):
    module, inputs = Recurrence(), {"prefill": torch.randn(7, 256), "decode": torch.randn(1, 256)}
    package_pt2("both.pt2", exported_programs={name: torch.export.export(module, (x,)) for name, x in inputs.items()})
    loaded = [load("both.pt2", method=name) for name in order]
    assert [borrowed for _, borrowed in loaded] == [False, True]
    for (model, _), name in zip(loaded, order, strict=True):
        torch.testing.assert_close(model(inputs[name]), -module.layer(inputs[name]).sum(0), atol=1e-4, rtol=0)


def test_a_rewritten_file_shares_nothing_with_its_past(load):
    x, models = torch.randn(1, 256), []
    for _ in range(2):
        layer = torch.nn.Linear(256, 256).requires_grad_(False)
        model, borrowed = load(save("m.pt2", layer, x))
        models.append(model)
        assert not borrowed
        torch.testing.assert_close(model(x), layer(x), atol=1e-5, rtol=0)
    assert load("m.pt2")[1]
