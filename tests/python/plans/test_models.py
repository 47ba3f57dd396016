"""The small cases of tools/accept.py, and the tools themselves."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import accept
from conftest import DEVICE, PROGRAM, ROOT
from models import probes, yolo
from models.cases import mismatch

NETWORKS = ["conv_band", "tv_mobilenet_v3_small", "mask_then_nms"]
# Each holds hundreds of megabytes, so they run once.
LARGE = ["more_groups_than_one_axis", "table_over_128_mib", "long_attention"]
CASES = [
    *((name, "fp32", None) for name in [*probes.PROBES, *probes.HALF, *NETWORKS]),
    *((name, "fp16", None) for name in [*probes.HALF, "conv_band", "mobilenet_v2"]),
    *((name, "fp32", "android-baseline") for name in [*probes.PROBES, *NETWORKS] if name not in LARGE),
]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.mark.parametrize(("name", "precision", "emulate"), CASES)
def test_case(exports, name, precision, emulate):
    keep = None if name in LARGE else exports
    arguments = argparse.Namespace(
        pumice=PROGRAM, device=DEVICE, precision=precision, emulate=emulate, validate=False, small=True, keep=keep
    )
    passed, text = accept.check_case(name, arguments)
    assert passed, text


def test_comparison_notices_faults():
    expected = torch.ones(1_000_000)
    stray = expected.index_fill(0, torch.tensor(7), 1.01)
    assert mismatch(expected + 1e-6, expected, 1e-4) is None
    assert mismatch(stray, expected, 1e-4) == "1 stray elements"
    assert "relative error" in mismatch(expected * 1.0005, expected, 1e-4)
    assert "NaN" in mismatch(expected, expected * torch.nan, 1e-4)


def test_detections_are_compared_as_sets():
    scores, boxes = torch.tensor([[[0.9], [0.9], [0.1]]]), torch.arange(12.0).view(1, 3, 4)

    def outputs(*anchors):
        return scores, boxes, torch.tensor([[[*boxes[0, anchor], 0.9, 0] for anchor in anchors]])

    assert yolo.judge_detections(outputs(1, 0), outputs(0, 1), 1e-4) is None
    assert "none of PyTorch's" in yolo.judge_detections(outputs(0, 2), outputs(0, 1), 1e-4)
    assert "repeated" in yolo.judge_detections(outputs(0, 0), outputs(0, 1), 1e-4)


def test_benchmark_names_absent_peers_and_resumes():
    call = [
        sys.executable,
        ROOT / "tools/benchmark.py",
        "batched_conv",
        "--pumice",
        PROGRAM,
        "--folder",
        ".",
        "--seconds",
        "0.01",
    ]
    call += ["--engines", "pumice_fp32", "executorch_fp16", "--chart", "chart.svg"]
    assert "skipping executorch_fp16" in subprocess.run(call, capture_output=True, text=True, check=True).stdout
    results = Path("results.json").read_text()
    assert json.loads(results)["batched_conv"]["pumice_fp32"]["error"] < 1e-5
    assert "| batched_conv |" in subprocess.run(call, capture_output=True, text=True, check=True).stdout
    assert Path("results.json").read_text() == results
    assert Path("chart.svg").exists()
