"""Planning grows with the model, and no faster."""

import time

import pytest
import torch
import torch.nn.functional as F
from torch import randn
from torch.export import Dim

import pumice
from eager import assert_matches, export

WEIGHT = torch.arange(100.0).reshape(10, 10) / 500


def repeated(step, rounds=60):
    def function(x):
        for _ in range(rounds):
            x = step(x)
        return x

    return function


def shuffle(x):
    return x.reshape(6, 10).t()


def written_through(x):
    y = x * 2
    repeated(lambda view: view.t().unfold(0, 1, 1)[..., 0].narrow(1, 0, view.shape[0]))(y)[1:].add_(1)
    return y


CHAINS = {
    "transposes": repeated(shuffle),
    "reflections": repeated(lambda x: F.pad(x, (1, 1), mode="reflect")[:, 2:]),
    "between_elementwise": repeated(lambda x: shuffle(x) + 1),
    "after_a_product": lambda x: repeated(lambda y: shuffle(y) + 1)(x @ WEIGHT),
    "before_a_product": lambda x: repeated(shuffle)(x).t() @ WEIGHT,
    "of_a_weight": lambda x: x @ repeated(lambda w: w.reshape(4, 25).t())(WEIGHT).reshape(10, 10),
    "padded": repeated(lambda x: F.pad(shuffle(x), (1, 0))[:, :-1]),
    "rolled": repeated(lambda x: shuffle(x).roll(1, 0)),
    "written_through": written_through,
}


@pytest.mark.parametrize("name", CHAINS)
def test_chains_of_views(name, device):
    x = randn(6, 10)
    program = export(CHAINS[name], x)
    start = time.process_time()
    model = pumice.compile(program, device=device)
    assert time.process_time() - start < 20
    torch.testing.assert_close(model(x), CHAINS[name](x))


def test_a_chain_of_dynamic_slices():
    chain = repeated(lambda x: x[1:][:-1].flip(0), 40)
    assert_matches(chain, randn(200), others=[(randn(131),)], dynamic=[{0: Dim.AUTO}])


@pytest.mark.parametrize(
    ("function", "shape", "most"),
    [
        (lambda x: torch.cat([x[i * 7 % 60].cos() for i in range(60)]), (60, 40), 5),
        (lambda x: torch.stack([x[:, i].softmax(0) for i in range(60)], 1), (41, 60), 8),
        (lambda x: torch.cat([x[i] @ WEIGHT for i in range(60)]), (60, 8, 10), 5),
    ],
    ids=["concat", "columns", "products"],
)
def test_kernels_that_differ_by_an_offset_share_a_pipeline(function, shape, most, device):
    x = randn(shape)
    model = pumice.compile(export(function, x), device=device)
    torch.testing.assert_close(model(x), function(x))
    assert model.summary().pipelines <= most
