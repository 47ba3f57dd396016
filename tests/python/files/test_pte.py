"""Files that several releases of ExecuTorch wrote, loaded without it."""

import shutil
from pathlib import Path

import pytest
import torch

import pte_models
import pte_operators
import pumice
from conftest import command

FIXTURES = Path(__file__).parents[2] / "fixtures" / "executorch"
RELEASES = sorted(FIXTURES.iterdir())
each_release = pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)


def each_file(*patterns):
    paths = [path for pattern in patterns for path in sorted(FIXTURES.glob(f"{pattern}.pte"))]
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(FIXTURES).with_suffix("")))


def assert_runs_as(model, name, **tolerances):
    module = pte_models.build(name)
    for inputs in pte_models.MODELS[name][1]:
        torch.testing.assert_close(model(*inputs), module(*inputs), check_stride=False, **tolerances)


def test_three_releases_are_kept():
    assert len(RELEASES) >= 3 and RELEASES[0].name == "1.0"


@each_file("*/*-*")
def test_matches_pytorch(path, device):
    assert_runs_as(pumice.load(path, device=device), path.stem.split("-")[0], rtol=1e-4, atol=1e-5)


@each_file("*/convolutional-*", "*/*transformer-*")
def test_plans_as_well_as_a_pt2(path, device):
    name = path.stem.split("-")[0]
    ours = pumice.load(path, device=device).summary()
    inputs = max(pte_models.MODELS[name][1], key=lambda inputs: inputs[0].numel())
    usual = pumice.compile(pte_models.build(name), inputs, device=device).summary()
    assert ours.segments == 1
    assert len(ours.dispatches) <= len(usual.dispatches) + 1
    attentions = [[item.kernel for item in plan.dispatches].count("attention") for plan in (ours, usual)]
    assert attentions[0] == attentions[1]


def test_the_portable_operators():
    model = pumice.load(RELEASES[-1] / "operators.pte", device="reference")
    expected = pte_operators.Operators()(*pte_operators.INPUTS)
    torch.testing.assert_close(model(*pte_operators.INPUTS), expected, rtol=1e-4, atol=1e-4)


@each_release
def test_force_fp16_runs_as_fp16(folder, device):
    half = pumice.load(folder / "half.pte", device=device)
    assert half.inputs[0].dtype == half.outputs[0].dtype == "float32"
    assert_runs_as(half, "convolutional", rtol=1e-2, atol=1e-2)
    full = pumice.load(folder / "convolutional-vulkan.pte", device=device)
    assert half.summary().weight_bytes < full.summary().weight_bytes


@each_release
def test_methods(folder, device):
    for name in ("counter", "pair"):
        assert_runs_as(pumice.load(folder / "methods.pte", method=name, device=device), name)
    assert pumice.load(folder / "methods.pte", method="get_length", device=device)() == 7
    with pytest.raises(pumice.InvalidArgumentError, match=r"no method 'other'.*counter, pair"):
        pumice.load(folder / "methods.pte", method="other", device=device)


@each_release
def test_data_files(folder, device):
    assert_runs_as(pumice.load(folder / "external.pte", device=device), "pair")
    alone = shutil.copy(folder / "external.pte", "alone.pte")
    with pytest.raises(pumice.InvalidFileError, match=r"layer\.\w+' is kept in a \.ptd file"):
        pumice.load(alone, device=device)
    assert_runs_as(pumice.load(alone, data_files=folder / "external.ptd", device=device), "pair")
    command("inspect", alone, "--data", folder / "external.ptd")
    with pytest.raises(pumice.InvalidFileError, match=r"not a \.ptd file"):
        pumice.load(alone, data_files=[alone], device=device)


@each_release
def test_reset(folder, device):
    model = pumice.load(folder / "counter-vulkan.pte", device=device)
    assert_runs_as(model, "counter")
    model.reset()
    assert_runs_as(model, "counter")


@each_release
def test_xnnpack_runs_and_another_backend_is_refused_by_name(folder, device):
    assert_runs_as(pumice.load(folder / "xnnpack.pte", device=device), "pair")
    Path("other.pte").write_bytes((folder / "xnnpack.pte").read_bytes().replace(b"XnnpackBackend", b"AnotherBackend"))
    with pytest.raises(pumice.UnsupportedError, match=r"AnotherBackend.*export it again"):
        pumice.load("other.pte", device=device)


def test_sizes_are_held_to_their_bounds_and_to_each_other(device):
    model = pumice.load(RELEASES[-1] / "pair-vulkan.pte", device=device)
    for x, y in [((13, 4), (13, 6)), ((3, 4), (4, 6)), ((3, 3), (3, 6))]:
        with pytest.raises(pumice.InvalidArgumentError):
            model(torch.ones(x), torch.ones(y))


def test_a_cut_file_is_refused():
    whole = (RELEASES[-1] / "convolutional-vulkan.pte").read_bytes()
    for length in range(8, len(whole), 97):
        Path("cut.pte").write_bytes(whole[:length])
        with pytest.raises(pumice.InvalidFileError, match="damaged"):
            pumice.load("cut.pte", device="reference")
