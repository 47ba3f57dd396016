"""Loops, branches and recurrent layers."""

import threading

import pytest
import torch
from torch import nn, randn, tensor
from torch._higher_order_ops import scan
from torch._higher_order_ops.map import map as for_each_row
from torch.export import Dim

import pumice
from eager import assert_matches, devices, export, models


def halve_until_small(x):
    return torch.while_loop(lambda n, y: y.abs().max() > 1, lambda n, y: (n + 1, y / 2), (tensor(0), x))


def test_while_loop_runs_as_often_as_the_data_says():
    assert_matches(halve_until_small, randn(8) * 20, others=[(randn(8) * 1e6,), (torch.zeros(8),)])


def test_variables_trade_places_and_loops_nest():
    def function(a, b, n):
        def body(i, a, b):
            return i + 1, b.clone(), halve_until_small(a * 3 + b)[1] + a

        return torch.while_loop(lambda i, a, b: i < n, body, (tensor(0), a, b))

    assert_matches(function, randn(3), randn(3), tensor(4), others=[(randn(3), randn(3), tensor(0))])


def test_scan_and_map_of_any_length_have_one_body():
    weight = randn(4, 4) / 2

    def function(xs):
        last, rows = scan(lambda h, x: ((h @ weight + x).tanh(), h * 2), torch.zeros(4), xs)
        return last, rows, for_each_row(lambda row, shift: row.cumsum(0) + shift, rows, last)

    program = export(function, randn(5, 4), dynamic=[{0: Dim("n", max=1000)}])
    for device in devices():
        model = pumice.compile(program, device=device)
        for length in (5, 1, 131):
            xs = randn(length, 4)
            torch.testing.assert_close(model(xs), program.module()(xs))
    assert len(model.summary((1000, 4)).dispatches) == len(model.summary((5, 4)).dispatches)
    assert model.check(repeat=2).passed
    assert model.profile(randn(9, 4)).gpu_ms > 0


def test_a_check_in_any_round_fails_the_run_and_ends_the_loop():
    def function(table, start):
        return torch.while_loop(lambda i: i.sum() != 0, lambda i: (table[i],), (start,))[0]

    for model in models(function, tensor([0, 0, 1]), tensor([2])):
        with pytest.raises(pumice.InvalidArgumentError, match="out of range"):
            model(tensor([0, 7, 1]), tensor([2]))
        assert model(tensor([0, 0, 1]), tensor([2])).tolist() == [0]


def test_an_endless_loop_can_be_cancelled():
    for device in devices():
        cancel = threading.Event()
        model = pumice.compile(export(halve_until_small, randn(8)), device=device, cancel=cancel)
        threading.Timer(0.1, cancel.set).start()
        with pytest.raises(pumice.CancelledError):
            model(torch.full((8,), torch.inf))
        cancel.clear()
        assert model(torch.full((8,), 4.0))[0] == 2


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(16, 16) for _ in range(20)))
        self.register_buffer("total", torch.zeros(2, 16))

    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda x: self.layers(x), lambda x: halve_until_small(1 / x)[1], (x + self.total,))
        return self.total.add_(y * 1e-3).clone(), y


def test_cond_runs_one_side():
    module = Branches()
    compiled = models(module, torch.rand(2, 16))
    # The other side would never end on the zero.
    for x in (torch.rand(2, 16).index_fill(1, tensor(0), 0), -1 - torch.rand(2, 16), torch.rand(2, 16)):
        with torch.no_grad():
            expected = module(x)
        for model in compiled:
            torch.testing.assert_close(model(x), expected)
    products = [d for d in compiled[-1].profile(-1 - torch.rand(2, 16)).dispatches if d.kernel == "matmul"]
    assert not products


LAYERS = {
    "resident": lambda: nn.LSTM(6, 20, 2, bidirectional=True),
    "stacked": lambda: nn.GRU(6, 150, 3, batch_first=True),
    "projected": lambda: nn.LSTM(6, 12, proj_size=5, bidirectional=True, bias=False),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_plan_of_a_recurrent_layer_does_not_grow_with_its_length(name):
    layer = LAYERS[name]()
    counts = set()
    for length in (3, 70):
        x = randn(2, length, 6) if layer.batch_first else randn(length, 2, 6)
        model = pumice.compile(layer, (x,), device=devices()[-1])
        counts.add(len(model.summary().dispatches))
    assert len(counts) == 1
    torch.testing.assert_close(model(x), layer(x))


@torch.no_grad()
def test_an_lstm_of_dynamic_length():
    from torch.export._patches import register_lstm_while_loop_decomposition

    layer = nn.LSTM(8, 8, batch_first=True)
    with register_lstm_while_loop_decomposition():
        compiled = models(layer, randn(1, 10, 8), dynamic=[{1: Dim("t", min=2, max=64)}])
    for x in (randn(1, 5, 8), randn(1, 17, 8)):
        for model in compiled:
            torch.testing.assert_close(model(x), layer(x))
