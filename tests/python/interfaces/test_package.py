import collections
import dataclasses
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import pumice
from conftest import DEVICE, ROOT, save
from models.cases import Lambda


@pytest.fixture
def model(network, device):
    return pumice.load(network.path, device=device)


def test_numpy_in_numpy_out_and_torch_in_torch_out(network, model):
    assert_close(model(network.x), network.y)
    assert_close(model(network.x.numpy()), network.y.numpy())
    assert_close(model(input=network.x.clone().requires_grad_()), network.y)
    assert model.inputs == [pumice.TensorSpec("input", "float32", (1, 3, 12, 12), "[1, 3, 12, 12]", False)]


def test_any_layout_and_any_dlpack_object(network, model):
    class Foreign:
        __dlpack__, __dlpack_device__ = network.x.__dlpack__, network.x.__dlpack_device__

    x = network.x.numpy()
    frozen = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for given in (np.asfortranarray(x), x.astype(">f4"), x[..., ::-1].copy()[..., ::-1], frozen, Foreign()):
        assert_close(model(given), network.y.numpy())
    assert_close(model(network.x.contiguous(memory_format=torch.channels_last)), network.y)


def test_results_outlive_later_runs_and_the_model(device):
    model = pumice.compile(Lambda(lambda x: x + 1), torch.ones(600_000), device=device)
    results = [model(np.full(600_000, value, np.float32)) for value in range(5)]
    del model
    assert [set(np.unique(result)) for result in results] == [{1}, {2}, {3}, {4}, {5}]


def test_works_without_torch(network):
    script = f"""
import sys
sys.modules["torch"] = None
import numpy, pumice
numpy.save("y.npy", pumice.load({network.path!r})(numpy.load({network.input!r})))
"""
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": str(ROOT / "build/python")}
    )
    assert_close(np.load("y.npy"), network.y.numpy())


class Nested(torch.nn.Module):
    def forward(self, pair, table, nothing, *, scale, mode):
        total = (pair[0] + pair[1][0]) * scale
        return {"total": total, "parts": [table["b"] - table["a"], (total.sum(), None)], "mode": mode}


def test_nested_inputs_and_outputs(device):
    a, b, c = torch.randn(3, 4).clone().unbind()
    args, kwargs = ((a, [b]), {"a": c, "b": a + 1}, None), {"scale": 2, "mode": "fast"}
    expected = Nested()(*args, **kwargs)
    loaded = pumice.load(save("model.pt2", Nested(), *args, **kwargs), device=device)
    for model in (loaded, pumice.compile(Nested(), args, example_kwargs=kwargs, device=device)):
        result = model((a, [b]), {"b": a + 1, "a": c}, None, mode="fast", scale=2)
        assert torch.utils._pytree.tree_structure(result) == torch.utils._pytree.tree_structure(expected)
        assert result["mode"] == "fast"
        assert_close([result["total"], result["parts"]], [expected["total"], expected["parts"]])
    for bad_args, bad_kwargs, words in [
        (args[:2], kwargs, "args has 2 items"),
        ((args[0], {"a": a}, None), kwargs, r"args\[1\] has the keys \['a'\]"),
        (args, {**kwargs, "mode": "slow"}, "must be 'fast'"),
        (args, {**kwargs, "scale": 3}, "exported for 2"),
    ]:
        with pytest.raises(pumice.InvalidArgumentError, match=words):
            loaded(*bad_args, **bad_kwargs)


Pair = collections.namedtuple("Pair", ["low", "high"])


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    rest: torch.Tensor | None = None


torch.export.register_dataclass(Scores, serialized_type_name="tests.Scores")


def test_the_modules_own_classes(device):
    x = torch.randn(5)
    model = pumice.compile(Lambda(lambda p: Pair(p.high, p.low + 1)), (Pair(x, x + 2),), device=device)
    result = model(Pair(x, -x))
    assert isinstance(result, Pair)
    assert_close(result, Pair(-x, x + 1))
    model = pumice.load(save("model.pt2", lambda s: Scores(s.best.max()), Scores(x)), device=device)
    assert model(Scores(x)) == Scores(x.max())


def test_bfloat16_and_float64(device):
    half, double = torch.randn(7).bfloat16(), torch.randn((), dtype=torch.float64)
    model = pumice.compile(Lambda(lambda a, b: (a * 3, b + 1, a[0])), (half, double), device=device)
    assert_close(model(half, double), (half * 3, double + 1, half[0]), atol=1e-6, rtol=0)
    wide, _, first = model(half.float().numpy(), double.item())
    assert_close(wide, (half * 3).float().numpy(), atol=0, rtol=0)
    assert first.shape == () and first == half[0].item()


class Counter(torch.nn.Module):
    def __init__(self, masked):
        super().__init__()
        self.masked = masked
        self.register_buffer("total", torch.full((3,), 10.0))

    def forward(self, x):
        self.total.add_(x[x > 0].sum() if self.masked else x)
        return self.total * 2


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("on_reference", [False, True])
def test_state_and_reset(device, masked, on_reference):
    x = torch.tensor([1.0, -2, 3])
    model = pumice.compile(Counter(masked), x, device="reference" if on_reference else device)
    for _ in range(2):
        eager = Counter(masked)
        for _ in range(3):
            assert_close(model(x), eager(x))
        model.reset()
    assert on_reference or model.check(x, repeat=2).passed


def test_one_model_serves_many_sizes(device):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.AdaptiveAvgPool2d(1)).requires_grad_(
        False
    )
    sizes = ({0: Dim("batch", max=8), 2: Dim("height", max=64), 3: 2 * Dim("half", max=32)},)
    model = pumice.compile(module, torch.ones(2, 3, 8, 10), sizes, device=device)
    for shape in [(2, 3, 8, 10), (1, 3, 5, 4), (8, 3, 64, 64), (2, 3, 8, 10), (3, 3, 17, 6)]:
        x = torch.randn(shape)
        assert_close(model(x), module(x))
    assert model.summary((8, 3, 64, 64)).activation_bytes > model.summary().activation_bytes
    with pytest.raises(pumice.InvalidArgumentError, match="is 9, but must be from 0 to 8"):
        model(torch.ones(9, 3, 8, 10))
    with pytest.raises(pumice.InvalidArgumentError, match=r"\[2, 3, 8, 11\], but the model takes"):
        model(torch.ones(2, 3, 8, 11))


def test_prepare_leaves_nothing_to_compile(caplog):
    def function(x):
        rows = x[x[:, 0] > 0]
        return x.sort(0).values, rows.cumsum(0)

    def built():
        counts = re.findall(r"built (\d+) pipelines", caplog.text)
        caplog.clear()
        return sum(map(int, counts))

    caplog.set_level("DEBUG", "pumice")
    sizes = (({0: torch.export.Dim("rows", max=70)},),)
    model = pumice.compile(Lambda(function), torch.ones(3, 2), sizes, device=DEVICE or None)
    assert built() > 0
    model.prepare([(9, 2)])
    assert built() > 0
    model(torch.randn(9, 2))
    assert built() == 0
    model.prepare()
    assert built() > 0
    for rows in (1, 9, 33, 70):
        x = torch.randn(rows, 2)
        assert_close(model(x), function(x))
    assert built() == 0
    with pytest.raises(pumice.InvalidArgumentError, match="rows is 71"):
        model.prepare((71, 2))


def test_sizes_that_depend_on_data(device):
    def function(x):
        positive = x[x > 0]
        return positive[positive < 1] * 2, x.nonzero(), positive.sum(), x

    model = pumice.compile(Lambda(function), torch.ones(40), device=device)
    assert model.summary().segments == 1
    for x in (torch.randn(40), torch.randn(40).relu(), torch.zeros(40), torch.full((40,), 0.5)):
        assert_close(model(x), function(x))


def test_a_failed_check_leaves_the_model_usable(device):
    table = torch.nn.Embedding(5, 4).requires_grad_(False)
    model = pumice.compile(table, torch.tensor([0, 1]), device=device)
    with pytest.raises(pumice.InvalidArgumentError, match="range"):
        model(torch.tensor([0, 5]))
    assert_close(model(torch.tensor([4, 2])), table(torch.tensor([4, 2])))


def test_threads_share_models_and_a_device(network, device, model):
    inputs = torch.randn(24, 1, 3, 12, 12)
    with ThreadPoolExecutor(4) as pool:
        models = [model, *pool.map(lambda _: pumice.load(network.path, device=device), range(2))]
        results = list(pool.map(lambda i: models[i % 3](inputs[i]), range(len(inputs))))
    assert_close(torch.cat(results), network.module(inputs[:, 0]))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"precision": "fp8"}, pumice.InvalidArgumentError, "fp16"),
        ({"percision": "fp16"}, pumice.InvalidArgumentError, "no option 'percision'"),
        ({"device": "no such card"}, pumice.InvalidArgumentError, "choose from"),
        ({"memory_limit": "-1M"}, pumice.InvalidArgumentError, "512M"),
        ({"memory_limit": "2 KiB"}, pumice.OutOfMemoryError, "the limit is 2048 bytes"),
        ({"timeout": 0}, pumice.InvalidArgumentError, "positive"),
    ],
)
def test_bad_options(network, options, error, words):
    with pytest.raises(error, match=words):
        pumice.load(network.path, **options)


@pytest.mark.parametrize(
    "given", ["text", None, [1.0], np.zeros(3, np.uint16), np.zeros(3, complex), torch.eye(2).to_sparse(), 1.5]
)
def test_bad_inputs(model, given):
    with pytest.raises(pumice.InvalidArgumentError, match="but the model takes"):
        model(given)


def test_missing_file():
    with pytest.raises(pumice.InvalidFileError, match=r"missing\.pt2"):
        pumice.load("missing.pt2", device="reference")


def test_cancel(network, device):
    event = threading.Event()
    model = pumice.load(network.path, device=device, cancel=event, progress=True)
    event.set()
    for action in (lambda: model(network.x), lambda: pumice.load(network.path, device=device, cancel=event)):
        with pytest.raises(pumice.CancelledError):
            action()
    event.clear()
    assert_close(model(network.x), network.y)


def test_profile(network, model):
    profile = model.profile(network.x)
    assert [item.problem for item in profile.dispatches] == [item.problem for item in model.summary().dispatches]
    assert profile.gpu_ms > 0


def test_check_finds_an_overflow_in_a_later_segment(device):
    weight = torch.full((32, 32), 60000.0)
    function = Lambda(lambda x: ((x[x[:, 0] > 0] @ weight).relu() @ weight).sum())
    model = pumice.compile(function, torch.ones(16, 32), device=device, precision="fp16")
    report = model.check(torch.ones(16, 32), repeat=2)
    assert not report
    assert (report.fault.kind, report.fault.dispatch.kernel) == ("overflow", "matmul")
