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
    return torch.while_loop(lambda n, y: y.abs().max() > 1, lambda n, y: (n + 1, y / 2), (x.new_zeros(()), x))


def test_while_loop_runs_as_often_as_the_data_says():
    assert_matches(halve_until_small, randn(8) * 20, others=[(randn(8) * 1e6,), (torch.zeros(8),)])


def test_variables_trade_places_and_loops_nest():
    def function(a, b, n):
        def body(i, a, b):
            return i + 1, b.clone(), halve_until_small(a * 3 + b)[1] + a

        return torch.while_loop(lambda i, a, b: i < n, body, (tensor(0), a, b))

    assert_matches(function, randn(3), randn(3), tensor(4), others=[(randn(3), randn(3), tensor(0))])


def test_scan_and_map_of_any_length_have_one_body():
    def function(xs, weight):
        last, rows = scan(lambda h, x: ((h @ weight + x).tanh(), h * 2), torch.zeros(4), xs)
        return last, rows, for_each_row(lambda row, shift: row.cumsum(0) + shift, rows, last)

    weight = randn(4, 4) / 2
    program = export(function, randn(5, 4), weight, dynamic=[{0: Dim("n", max=1000)}, None])
    for device in devices():
        model = pumice.compile(program, device=device)
        for length in (5, 1, 131):
            xs = randn(length, 4)
            torch.testing.assert_close(model(xs, weight), program.module()(xs, weight))
    assert len(model.summary((1000, 4)).dispatches) == len(model.summary((5, 4)).dispatches)
    assert model.check(repeat=2).passed
    assert model.profile(randn(9, 4), weight).gpu_ms > 0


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


@torch.no_grad()
@pytest.mark.parametrize("name", LAYERS)
def test_a_recurrent_layer_of_any_length_has_one_plan(name):
    layer = LAYERS[name]()

    def sequence(length):
        return randn(2, length, 6) if layer.batch_first else randn(length, 2, 6)

    program = pumice.export(layer, (sequence(10),), [{int(layer.batch_first): Dim("steps")}])
    for device in devices():
        model = pumice.compile(program, device=device)
        for x in (sequence(1), sequence(70)):
            torch.testing.assert_close(model(x), layer(x))
    assert len(model.summary(x.shape).dispatches) == len(model.summary(sequence(5000).shape).dispatches)


@torch.no_grad()
def test_a_loop_that_counts_needs_no_condition():
    def function(xs):
        def step(i, total, rows):
            row = i.item()
            torch._check(row >= 0)
            torch._check(row < xs.shape[0])
            total = total.tanh() + xs[row]
            return i + 1, total, rows.select_scatter(total, 0, row)

        return torch.while_loop(lambda i, *_: i < xs.shape[0], step, (tensor(0), torch.zeros(3), torch.zeros_like(xs)))

    assert_matches(function, randn(5, 3), others=[(randn(70, 3),)], dynamic=[{0: Dim.AUTO}])
