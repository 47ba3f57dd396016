import re

import pytest
import torch
from torch.nn.attention.flex_attention import flex_attention
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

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


def test_a_float_that_varies_needs_no_fallback(device, compiled):
    model, x = fast(lambda x, scale: x * scale + 1, device), torch.randn(3)
    for scale in (2.5, 3.5, 0.1):
        assert_close(model(x, scale), x * scale + 1)
    assert len(compiled) == 2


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


def assert_acts_as_eager(function, device, *calls, **options):
    """Compares values and strides, and then what a write to each output does to the inputs and other outputs."""
    model = fast(function, device, **options)
    for inputs in calls:
        seen = []
        for run in (model, function):
            given = [x.clone() for x in inputs]
            outputs = tree_leaves(run(*given))
            history = [x.clone() for x in outputs]
            for position, output in enumerate(outputs):
                output.fill_(position)
                history += [x.clone() for x in (*given, *outputs)]
            seen.append(history)
        assert_close(*seen, atol=1e-4, rtol=1e-4, check_stride=True)


def views_of_one_result(x):
    y = (x * 2).t()
    return y, y[1:], y, y.t().view(-1), y[:1].expand(3, -1)


def changed_input(x):
    x[:, 1:].mul_(2)
    return x[1], x.t() + 1


ALIASING = {
    "views of the input": lambda x: (*x.chunk(2, 1), x[:, x.shape[1] // 2 :], x.view(-1, x.shape[0]).t(), x, x + 1),
    "views of one result": views_of_one_result,
    "equal results": lambda x: (x + 1, x + 1, x.clone()),
    "a lone slice": lambda x: ((x + 1)[:, x.shape[1] // 2 :], x.t().sort(0)[1][-1]),
    "a changed input": changed_input,
}


@pytest.mark.parametrize("name", ALIASING)
def test_outputs_share_memory_as_in_eager_mode(device, compiled, name):
    assert_acts_as_eager(ALIASING[name], device, [torch.randn(4, 6)], [torch.randn(5, 7)], [torch.randn(3, 8)])
    assert len(compiled) == 2


def test_a_lone_slice_is_all_that_leaves_the_device(device, compiled):
    x = torch.randn(4, 6)
    assert_close(fast(lambda x: x.exp()[:, -1], device)(x), x.exp()[:, -1])
    assert [spec.shape for spec in compiled[0].outputs] == [(4,)]


def test_graphs_that_compute_nothing_need_no_model(device, compiled):
    def function(x):
        x.to(torch.float32)
        torch._dynamo.graph_break()
        return x.t()[1:]

    assert_acts_as_eager(function, device, [torch.randn(4, 3)])
    assert not compiled


@torch.library.custom_op("pumice_test::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


def test_strides_survive_a_cut(device, compiled):
    def function(x):
        a = x.permute(1, 0, 2) * 2
        return twice(a.sum()) + a.permute(1, 0, 2).view(-1), twice(a[1]).t() + a[1:].as_strided((1,), (1,), 0)

    with pytest.warns(backend.FallbackWarning, match=r"leaves pumice_test\.twice\.default to"):
        assert_acts_as_eager(function, device, [torch.randn(2, 3, 4)], [torch.randn(3, 4, 5)])


def left_to_pytorch(function, device, *inputs):
    with pytest.warns(backend.FallbackWarning) as caught:
        assert_close(fast(function, device)(*inputs), function(*inputs), atol=1e-4, rtol=1e-4)
    found = (re.match(r"pumice leaves (.*?) to PyTorch", str(warning.message)) for warning in caught)
    return {op for match in found if match for op in match[1].split(", ")}


def test_flex_attention_and_complex_numbers_stay_on_the_device(device, compiled):
    def function(q, k):
        return torch.fft.rfft(flex_attention(q, k, k, score_mod=lambda s, b, h, i, j: s - 0.1 * (i - j).abs())) * 3

    inputs = torch.randn(2, 1, 2, 16, 16)
    assert_close(fast(function, device)(*inputs), function(*inputs), atol=1e-4, rtol=1e-4)
    assert len(compiled) == 1


def test_only_the_calls_at_fault_fall_back(device, compiled):
    def function(x):
        return ((x * 2).to(torch.float8_e5m2).float() * 3).half() * 4

    assert left_to_pytorch(function, device, torch.randn(8)) == {"aten._to_copy.default"}
    assert [model.outputs[0].dtype for model in compiled] == ["float32", "float16"]


def test_random_ops_follow_pytorchs_seed_unless_they_have_their_own(device, compiled):
    def function(x):
        first = torch.rand_like(x) * 2
        torch._dynamo.graph_break()
        return first, torch.rand_like(x) * 2

    x = torch.zeros(5)
    with pytest.warns(backend.FallbackWarning, match="manual_seed"):
        results = [(torch.manual_seed(1), run(x))[1] for run in (function, fast(function, device))]
    assert_close(*results)
    torch.compiler.reset()
    first, second = torch.compile(function, backend="pumice", options={"device": device, "seed": 3})(x)
    assert not torch.equal(first, second)


def test_a_failure_that_no_op_shows_alone_is_narrowed_down(device, compiled, monkeypatch):
    def limited_compile(module, *args, **options):
        if "aten.cumsum" in module.graph.code:
            raise pumice.DeviceError("too large")
        return recording_compile(module, *args, **options)

    recording_compile = backend.compile
    monkeypatch.setattr(backend, "compile", limited_compile)
    assert left_to_pytorch(lambda x: x.sin().cumsum(0).cos(), device, torch.randn(8)) == {"aten.cumsum.default"}


def test_bad_inputs_still_raise(device, compiled):
    with pytest.raises(pumice.InvalidArgumentError, match="index"):
        fast(lambda x, i: x[i], device)(torch.ones(3), torch.tensor([5]))


def test_modes_and_inductors_options(device, compiled, monkeypatch):
    tuned, x = [], torch.randn(4)
    monkeypatch.setattr(pumice.Model, "tune", lambda *_: tuned.append(mode))
    for mode in ("reduce-overhead", "max-autotune"):
        assert_close(torch.compile(lambda x: x + 1, backend="pumice", mode=mode)(x), x + 1)
    assert tuned == ["max-autotune"]
    with pytest.warns(UserWarning, match="ignores Inductor's options triton.cudagraphs"):
        assert_close(torch.compile(lambda x: x + 2, backend="pumice", options={"triton.cudagraphs": True})(x), x + 2)
    with pytest.raises(Exception, match="no option 'precison'"):
        torch.compile(lambda x: x + 3, backend="pumice", options={"precison": "fp16"})(x)
