import pytest
import torch
from torch.testing import assert_close

import pumice
from pumice import backend

pytestmark = pytest.mark.filterwarnings("error::pumice.backend.FallbackWarning")


@pytest.fixture
def compiled(monkeypatch):
    """The Pumice models that the backend makes during a test."""
    models = []

    def recording_compile(*args, **options):
        models.append(pumice.compile(*args, **options))
        return models[-1]

    monkeypatch.setattr(backend, "compile", recording_compile)
    torch.compiler.reset()
    with torch.no_grad():
        yield models


def fast(module, device, **options):
    return torch.compile(module, backend="pumice", options={"device": device}, **options)


def block():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(inplace=True)).eval()


def test_weights_are_compiled_in_and_followed(device, compiled):
    first, second, x = block(), block(), torch.randn(1, 3, 8, 8)
    for module in (first, second, first):
        assert_close(fast(module, device)(x), module(x))
    assert [len(model.inputs) for model in compiled] == [1, 1]
    first[0].weight.mul_(2)
    assert_close(fast(first, device)(x), first(x))


def test_unsupported_ops_are_named_and_left_to_pytorch(device, compiled):
    def function(x):
        values, vectors = torch.linalg.eigh(x @ x.T + torch.eye(4))
        return torch.linalg.matrix_exp(vectors.abs() * 0.1).sum() + values.log()

    x = torch.randn(4, 4)
    with pytest.warns(
        backend.FallbackWarning, match=r"leaves aten\._linalg_eigh\.default, aten\.linalg_matrix_exp\.default to"
    ):
        assert_close(fast(function, device)(x), function(x), atol=1e-4, rtol=1e-4)
    assert len(compiled) == 3


def test_dynamic_sizes_share_one_model(device, compiled):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    model = fast(layer, device, dynamic=True)
    for shape in [(2, 5, 16), (3, 9, 16), (4, 7, 16)]:
        x = torch.randn(shape)
        assert_close(model(x), layer(x), atol=1e-5, rtol=1e-5)
    assert len(compiled) == 1


def test_fused_transformer_layers_with_masks(device, compiled):
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True, norm_first=True).eval()
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)

    def function(x):
        weighted = layer.self_attn(x, x, x, key_padding_mask=padding)
        return layer(x, causal), weighted, layer.self_attn(x, x, x, need_weights=False)

    assert_close(fast(function, device)(x), function(x))
    assert compiled


def test_mutated_buffers_and_inputs_reach_pytorch(device, compiled):
    class Accumulator(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(x.mul_(2)) + 1

    module, x = Accumulator(), torch.ones(3)
    model = fast(module, device)
    assert [model(x)[0].item() for _ in range(4)] == [3, 7, 15, 31]
    assert (module.total[0], x[0]) == (30, 16)
    assert len(compiled) <= 2


def test_there_are_no_gradients(device, compiled):
    module, x = block(), torch.randn(1, 3, 8, 8)
    with torch.enable_grad(), pytest.warns(UserWarning, match="no gradients"):
        result = fast(module, device)(x)
    assert not result.requires_grad
    assert_close(result, module(x))
