"""Files lowered for XNNPACK, against the results that scripts/make_xnnpack_fixtures.py recorded from ExecuTorch."""

import shutil

import numpy as np
import pytest

import pumice
from conftest import ROOT

FOLDER = ROOT / "tests/fixtures/xnnpack"
# A quantized result may land one step away, and ExecuTorch sums halves in halves.
TOLERANCES = {"half": 3e-3, "int8_tensor": 1 / 127, "int8_channel": 1 / 127}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pte")), ids=lambda path: path.stem)
def test_matches_executorch(path, device):
    assert b"XnnpackBackend" in path.read_bytes()
    model, arrays = pumice.load(path, device=device), np.load(path.with_suffix(".npz"))
    assert model.summary().segments == 1
    for call in {key.partition("/")[0] for key in arrays}:
        inputs, outputs = (
            [arrays[key] for key in arrays if key.startswith(f"{call}/{kind}")] for kind in ("input", "output")
        )
        results = model(*inputs)
        for actual, expected in zip(results if isinstance(results, list | tuple) else [results], outputs, strict=True):
            allowed = TOLERANCES.get(path.stem, 1e-5) * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, strict=True)


def test_quantized_weights_stay_small(device):
    floats, int8, int4 = (
        pumice.load(FOLDER / f"{name}.pte", device=device).summary().weight_bytes
        for name in ("external", "int8_dynamic", "int4_groups")
    )
    assert int4 < int8 < floats / 2


def test_missing_weights_are_named(device):
    shutil.copy(FOLDER / "external.pte", "alone.pte")
    with pytest.raises(pumice.Error, match=r"\.ptd"):
        pumice.load("alone.pte", device=device)
