"""Files that other releases of PyTorch saved. `scripts/make_pt2_fixtures.py` writes them."""

import zipfile

import pytest
from torch.testing import assert_close

import pt2_models
import pumice
from conftest import ROOT


@pytest.mark.parametrize("name", pt2_models.MODELS)
@pytest.mark.parametrize("release", ["2.9", "2.11", "2.16"])
def test_files_of_each_release(release, name, device):
    with zipfile.ZipFile(ROOT / f"tests/fixtures/torch/{release}.zip") as archive:
        model = pumice.load(archive.extract(f"{name}.pt2"), device=device)
    module = pt2_models.build(name)
    for inputs in pt2_models.MODELS[name][1]:
        assert_close(model(*inputs), module(*inputs))
