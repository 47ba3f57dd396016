"""Random ops: their distributions, and the sequence that a seed gives."""

import math

import pytest
import torch
from torch import distributions, tensor

import pumice
from eager import devices, export, models

COUNT = 20_000


def assert_same_distribution(actual, expected):
    """The two-sample Kolmogorov-Smirnov test, at a level of 1e-6."""
    a, b = (x.flatten().double().sort().values for x in (actual, expected))
    points = torch.cat([a, b])
    gap = torch.searchsorted(a, points, right=True) / len(a) - torch.searchsorted(b, points, right=True) / len(b)
    assert gap.abs().max() < 2.7 * math.sqrt(1 / len(a) + 1 / len(b))


def draws(x):
    odds = tensor([0.5, 0.0, 0.2, 0.3])
    return {
        "rand": torch.rand(COUNT),
        "half": torch.rand_like(x, dtype=torch.bfloat16),
        "uniform": x.clone().uniform_(-3, 5),
        "randn": torch.randn(COUNT),
        "complex": torch.randn(COUNT, dtype=torch.complex64).abs(),
        "normal": torch.normal(x + 2, 3.0),
        "normal_": x.clone().normal_(1, 0.5),
        "randint": torch.randint(-3, 9, (COUNT,)),
        "random_": x.to(torch.uint8).random_(),
        "bernoulli": torch.bernoulli(x + 0.3),
        "exponential": x.clone().exponential_(2),
        "geometric": x.clone().geometric_(0.2),
        "cauchy": x.clone().cauchy_(1, 2),
        "log_normal": x.clone().log_normal_(0.5, 0.3),
        "gamma": torch._standard_gamma(x + 0.4),
        "beta": distributions.Beta(x + 2, x + 5, validate_args=False).sample(),
        "one category": torch.multinomial(odds.expand(COUNT, 4), 1),
        "categories": torch.multinomial(odds, COUNT, replacement=True),
        "second category": torch.multinomial(odds.expand(COUNT, 4), 2)[:, 1],
        "gumbel": torch.nn.functional.gumbel_softmax(odds.expand(COUNT, 4))[:, 0],
    }


def test_distributions_are_pytorchs():
    x = torch.zeros(COUNT)
    expected = draws(x)
    for model in models(draws, x):
        actual = model(x)
        for name, wanted in expected.items():
            assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
            assert_same_distribution(actual[name].float(), wanted if name != "half" else torch.rand(COUNT))
        assert all(1 not in actual[name] for name in ("one category", "categories", "second category"))
        assert actual["half"].max() < 1


def test_one_seed_gives_one_sequence_on_every_device():
    x = torch.zeros(COUNT)
    program = export(lambda x: (torch.rand_like(x), torch.rand_like(x), torch.randperm(300)), x)
    reference, model = (pumice.compile(program, device=device, seed=5) for device in devices())
    first, second = model(x), model(x)
    torch.testing.assert_close((reference(x), reference(x)), (first, second), rtol=0, atol=0)
    model.reset()
    torch.testing.assert_close(model(x), first, rtol=0, atol=0)
    assert first[2].sort().values.tolist() == list(range(300)) != first[2].tolist()

    neighbour = pumice.compile(program, device=devices()[0], seed=6)(x)
    streams = torch.stack([first[0], first[1], second[0], neighbour[0], first[0].roll(1)])
    assert (streams.corrcoef() - torch.eye(5)).abs().max() < 0.04
    assert model.check(repeat=2).passed


def test_each_round_of_a_loop_draws_anew():
    def function(x):
        return torch.while_loop(lambda i, y: i < 12, lambda i, y: (i + 1, y + torch.rand_like(y)), (tensor(0), x))[1]

    for model in models(function, torch.zeros(COUNT)):
        assert_same_distribution(model(torch.zeros(COUNT)), torch.rand(12, COUNT).sum(0))


def test_bad_probabilities_and_seeds_are_refused():
    program = export(lambda p: torch.multinomial(p, 1), torch.ones(3))
    model = pumice.compile(program, device=devices()[-1])
    for bad, words in ((tensor([1.0, -1, 1]), "negative"), (torch.zeros(3), "are 0")):
        with pytest.raises(pumice.InvalidArgumentError, match=words):
            model(bad)
    for seed in (-1, 2**64, 1.5):
        with pytest.raises(pumice.InvalidArgumentError, match="seed"):
            pumice.compile(program, device=devices()[0], seed=seed)
