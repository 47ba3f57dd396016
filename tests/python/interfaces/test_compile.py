"""`pumice.compile` gives the module's answer, or raises a `pumice.Error` that names the cause."""

import tempfile

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.export import Dim
from torch.testing import assert_close

import pumice
from conftest import save
from models.cases import Lambda


def difference(a, b):
    return a.sum() - 2 * b


@pytest.mark.parametrize("second", [lambda x: x, torch.t, lambda x: x[1:], lambda x: x.view(-1)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_examples_that_share_memory_stay_two_inputs(second, dynamic):
    x = torch.randn(3, 4)
    shapes = (([Dim.AUTO] * 2, [Dim.AUTO] * second(x).dim()),) if dynamic else None
    model = pumice.compile(Lambda(difference), (x, second(x)), shapes, device="reference")
    inputs = torch.randn(3 + dynamic, 4), second(torch.randn(3 + 2 * dynamic, 4))
    assert_close(model(*inputs), difference(*inputs))


def test_an_example_that_is_also_a_keyword_or_a_weight():
    class Offset(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("offset", torch.randn(3))

        def forward(self, a, *, b):
            return a - 2 * b + 4 * self.offset

    module, (a, b) = Offset(), torch.randn(2, 3)
    model = pumice.compile(module, module.offset, example_kwargs={"b": module.offset}, device="reference")
    assert_close(model(a, b=b), module(a, b=b))


def test_a_program_whose_inputs_are_already_merged_warns():
    x = torch.randn(3)
    with pytest.warns(UserWarning, match="one tensor as two inputs"):
        pumice.compile(torch.export.export(Lambda(difference), (x, x)), device="reference")


def without_data(kind):
    with FakeTensorMode() if kind == "fake" else torch.device("meta"):
        return nn.Linear(4, 2), torch.ones(1, 4)


@pytest.mark.parametrize("kind", ["meta", "fake"])
def test_weights_without_data_are_refused(kind):
    module, x = without_data(kind)
    for example in (x, torch.ones(1, 4)):
        with pytest.raises(pumice.UnsupportedError, match="the weight 'weight' has no data"):
            pumice.compile(module, example, device="reference")
    with pytest.raises(pumice.InvalidFileError, match="the weight 'weight' has no data"):
        pumice.load(save("model.pt2", module, x), device="reference")


def test_weights_without_data_that_nothing_reads_do_no_harm():
    module, x = Lambda(torch.sin), torch.randn(3)
    module.unused = nn.Linear(2, 2, device="meta")
    assert_close(pumice.compile(module, x, device="reference")(x), x.sin())


ONES = torch.ones(1, 1, 16, 16)


@pytest.mark.parametrize(
    ("module", "example", "options"),
    [
        (Lambda(lambda x: x.to_sparse()), ONES, {}),
        (Lambda(lambda x: x if x.sum() > 0 else -x), ONES, {}),
        (Lambda(lambda x: object()), ONES, {}),
        (nn.Linear(3, 3), ONES, {}),
        (nn.ReLU(), object(), {}),
        (nn.ReLU(), ONES, {"dynamic_shapes": 5}),
        (nn.ReLU(), ONES, {"example_kwargs": 5}),
        (nn.ReLU(), ONES, {"keep_fp32": 5}),
        (nn.ReLU(), ONES, {"timeout": "long"}),
        (nn.ReLU(), ONES, {"cancel": True}),
        (torch.relu, ONES, {}),
    ],
)
def test_only_pumices_errors_are_raised(module, example, options):
    with pytest.raises((pumice.UnsupportedError, pumice.InvalidArgumentError)):
        pumice.compile(module, example, device="reference", **options)


def test_a_refusal_names_no_temporary_file():
    with pytest.raises(pumice.UnsupportedError, match=r"^cannot compile the model: .*\n  aten\.linalg_svd") as caught:
        pumice.compile(Lambda(torch.linalg.svd), torch.eye(3), device="reference")
    assert tempfile.gettempdir() not in str(caught.value)


def test_sizes_have_the_names_of_their_dims():
    shapes = ({0: Dim("batch", max=8), 1: 2 * Dim("half", max=32)},)
    model = pumice.compile(nn.ReLU(), torch.ones(2, 10), shapes, device="reference")
    assert model.inputs[0].shape_text == "[batch, 2*half]"
    with pytest.raises(pumice.InvalidArgumentError, match="the size batch is 9"):
        model(torch.ones(9, 10))
