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
