"""Planning for GPUs that are not here, running their plans, and calibrating the one that is."""

import json
from pathlib import Path

import numpy as np
import pytest

import pumice
from conftest import DEVICE, command, report


def test_a_target_needs_no_driver(network):
    words = ["inspect", network.path, "--precision", "fp16", "--dispatches", "--dump", "dump", "--json"]
    facts = json.loads(command(*words, "--target", "mali-g610", VK_DRIVER_FILES="none.json").stdout)
    assert facts["plan"][0]["variant"].startswith("fp16 unstaged")
    assert len(list(Path("dump").glob("*.spv"))) == facts["pipelines"]


def test_every_target_has_a_summary_and_none_runs(network):
    assert {"android-baseline", "adreno740", "mali-g720", "intel-tgl", "apple-m1"} <= set(pumice.targets())
    for name in pumice.targets():
        model = pumice.load(network.path, target=name)
        assert len(model.summary().dispatches) >= 3
    with pytest.raises(pumice.InvalidArgumentError, match="target"):
        model(network.x)


@pytest.mark.parametrize("flag", ["--target", "--emulate"])
def test_an_unknown_gpu_is_refused_with_the_known_ones(network, flag):
    assert "adreno740" in command("inspect", network.path, flag, "adreno9000", status=2).stderr


@pytest.mark.parametrize("gpu", ["adreno740", "intel-tgl", "amd-navi21"])
def test_an_emulated_plan_is_right_in_halves(network, gpu):
    model = pumice.load(network.path, device=DEVICE, emulate=gpu, precision="fp16")
    np.testing.assert_allclose(model(network.x), network.y, atol=2e-3)
    assert any(dispatch.variant.startswith("fp16") for dispatch in model.summary().dispatches)


def test_calibrate_reports_and_saves():
    facts = report("calibrate", "--seconds", 0.01, "--cache-dir", "here")
    assert facts["passed"] and facts["kernels_skipped"] > 0
    assert all(kernel["variants_tried"] > 0 and kernel["fastest_ms"] > 0 for kernel in facts["kernels"])
    assert Path(facts["saved_to"]).read_text().startswith("pumice calibration 1\ntime\t")


def test_calibrate_in_python(device):
    found = pumice.Device(DEVICE, cache_dir="").calibrate(0.01)
    assert found and found.saved_to == "" and device.info.name in str(found)
    with pytest.raises(pumice.InvalidArgumentError, match="positive"):
        device.calibrate(0)
