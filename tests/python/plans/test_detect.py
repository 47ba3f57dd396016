import json
import re
import runpy
import sys

import pytest
import skimage.data
import torch
from PIL import Image

from conftest import DEVICE, ROOT


@torch.no_grad()
def test_example_draws_pytorchs_boxes(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["detect.py", "--side", "192", "--device", DEVICE])
    example = runpy.run_path(str(ROOT / "examples/detect.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "\ncup " in printed
    boxes = torch.tensor([json.loads(box) for box in re.findall(r" at (\[.*\])", printed)])

    scores, _, corners = example["Detector"]((128, 192)).eval()(torch.from_numpy(skimage.data.coffee()))
    assert boxes.numpy() == pytest.approx(
        (corners[scores >= 0.8].clamp(0, 1) * torch.tensor([600, 400] * 2)).numpy(), abs=1
    )
    left, _, right, bottom = boxes[-1].tolist()
    assert Image.open("detected.png").getpixel(((left + right) // 2, bottom - 1)) == (0, 255, 0)
