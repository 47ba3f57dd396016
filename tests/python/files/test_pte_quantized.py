"""Quantized models and small Llamas that ExecuTorch exported, against PyTorch's results for the same."""

import numpy as np
import pytest
from test_pte import RELEASES, each_file

import pumice
from conftest import DEVICE


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def runs_of(path):
    runs = {}
    for name, array in np.load(path.with_suffix(".npz")).items():
        runs.setdefault(name.split("/")[0], []).append(array)
    return [([x, *({"input_pos": start} for start in rest)], y) for x, *rest, y in runs.values()]


def assert_matches(path, device):
    # Where activations are rounded, a last bit may move one to the next step.
    tolerance = 2e-2 if path.stem.startswith(("static", "llama_8da4w")) else 1e-5
    model = pumice.load(path, device=device)
    for inputs, expected in runs_of(path):
        assert relative_error(model(*inputs), expected) < tolerance
    assert model.summary().segments == 1


@each_file("*/quantized/*")
def test_matches_pytorch(path, device):
    assert_matches(path, device)


@pytest.mark.parametrize("name", ["static-vulkan", "llama_8da4w-vulkan"])
def test_under_android_baseline(name):
    device = pumice.Device(DEVICE, emulate="android-baseline", cache_dir="")
    assert_matches(RELEASES[-1] / "quantized" / f"{name}.pte", device)
