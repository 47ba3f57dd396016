"""Buffers that a model changes live on from call to call."""

import copy

import pytest
import torch
from torch import nn

import pumice
from eager import assert_matches, models


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.arange(6.0).view(2, 3).t())
        self.register_buffer("calls", torch.tensor(0), persistent=False)
        self.register_buffer("fixed", torch.ones(2))

    def forward(self, x):
        before = self.total.clone()
        self.total[1:].add_(x * self.fixed)
        self.calls += 1
        return before, self.total * self.calls


class Swap(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("a", torch.zeros(2))
        self.register_buffer("b", torch.ones(2))

    def forward(self, x):
        old = self.a.clone()
        self.a.copy_(self.b)
        self.b.copy_(old)
        return self.a * x


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 6, 2))
        self.register_buffer("values", torch.zeros(1, 6, 2))
        self.register_buffer("position", torch.zeros(1, dtype=torch.long))

    def forward(self, x):
        self.keys.index_copy_(1, self.position, x.view(1, 1, 2))
        self.values[:, self.position] = x * 2
        self.position.add_(1)
        return self.keys @ self.values.mT


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("a", torch.ones(2))
        self.register_buffer("b", self.a)

    def forward(self, x):
        self.a.add_(x)
        return self.b * 1


def assert_same_over_calls(module, inputs, **options):
    for model in models(copy.deepcopy(module), inputs[0], **options):
        for _ in range(2):
            fresh = copy.deepcopy(module)
            for x in inputs:
                torch.testing.assert_close(model(x), fresh(x))
            model.reset()


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("kind", [Accumulator, Swap, Cache])
def test_state_is_kept_and_reset(kind, decompose):
    assert_same_over_calls(kind(), torch.randn(3, 2), decompose=decompose)


def test_tied_buffers_are_one_state():
    assert_same_over_calls(Tied(), torch.randn(3, 2))


@torch.no_grad()
def test_batch_norm_in_training_mode_updates_its_statistics():
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(3)

        def forward(self, x):
            return self.norm(x), self.norm.running_mean + 0, self.norm.running_var + 0

    assert_same_over_calls(Both(), torch.randn(2, 4, 3, 5))


def test_buffers_that_overlap_are_refused_if_one_changes():
    module = Tied()
    module.b = module.a[1:]
    with pytest.raises(pumice.UnsupportedError, match="shares memory"):
        models(module, torch.ones(2))


def test_weights_of_any_layout():
    class Weights(nn.Module):
        def __init__(self):
            super().__init__()
            storage = torch.randn(4, 6)
            self.register_buffer("gaps", storage[1:, ::2])
            self.register_buffer("transposed", storage.t())
            self.register_buffer("repeated", torch.randn(3).expand(2, 3))
            self.register_buffer("wide", torch.randn(3, dtype=torch.float64))
            self.register_buffer("nothing", torch.randn(0, 3))
            self.conv = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)

        def forward(self, x):
            image = self.conv(x.expand(1, 3, 3, 3))
            return (
                self.gaps + x,
                self.transposed * 2,
                self.repeated + x,
                (self.wide + x).float(),
                self.nothing + x,
                image,
            )

    assert_matches(Weights(), torch.randn(3))


@pytest.mark.parametrize("positions", [[4], [9, 0, 3], [2, 5, 2, 2]])
def test_rows_written_into_a_cache_leave_the_rest_and_the_last_write_stands(positions):
    class Cache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("rows", torch.randn(2, 10, 8))

        def forward(self, x, positions):
            return self.rows.index_copy_(1, positions, x.sin()) * 2

    module, inputs = Cache(), (torch.randn(2, len(positions), 8), torch.tensor(positions))
    expected = module.rows.clone()
    for row, position in enumerate(positions):
        expected[:, position] = inputs[0][:, row].sin()
    for model in models(module, *inputs):
        torch.testing.assert_close(model(*inputs), expected * 2)


class Counters(nn.Module):
    def __init__(self, starts, advance):
        super().__init__()
        self.advance = advance
        for position, start in enumerate(starts):
            self.register_buffer(f"count{position}", torch.tensor(start))

    def forward(self, x):
        counts = list(self.buffers())
        for count, updated in zip(counts, self.advance(x, *counts), strict=True):
            count.copy_(updated)
        return sum(x[0] * count * 10**position for position, count in enumerate(counts))


@pytest.mark.parametrize(
    ("starts", "advance"),
    [
        ([0, 0, 0], lambda x, a, b, c: (a + 1, b + 1, c + 1)),
        ([0, 0, 2], lambda x, a, b, c: (a + 1, b + 2, c + 1)),
        # The first two part only because the last two do.
        ([1, 1, 1, 1], lambda x, a, b, c, d: (a + c, b + d, c + 1, d + x[0])),
        ([1, 1, 2], lambda x, a, b, c: (c.clone(), c.clone(), a + b)),
    ],
)
def test_counters_that_start_alike_keep_their_own_values(starts, advance):
    x = torch.tensor([2])
    for model in models(Counters(starts, advance), x):
        module = Counters(starts, advance)
        assert [model(x) for _ in range(4)] == [module(x) for _ in range(4)]


@pytest.mark.parametrize(
    "advance", [lambda x, *counts: [n + 1 for n in counts], lambda x, *counts: [x[0]] * len(counts)]
)
def test_counters_that_agree_cost_what_one_does(advance):
    one, many = (models(Counters([0] * count, advance), torch.tensor([2]))[-1].summary() for count in (1, 5))
    assert len(many.dispatches) == len(one.dispatches)
