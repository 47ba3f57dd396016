#!/usr/bin/env python3
"""Holds whole programs against eager PyTorch: torchvision's detectors with their post-processing, and the VITS voice.

    accept_programs.py --device H100 ssdlite320_mobilenet_v3_large vits

The models are unchanged, with seeded random weights.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

import pumice
from models import catalogue
from models.cases import Lambda, fit_batch_norms, mismatch, relative_error

DETECTORS = (
    "ssdlite320_mobilenet_v3_large",
    "retinanet_resnet50_fpn",
    "fcos_resnet50_fpn",
    "fasterrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn",
    "keypointrcnn_resnet50_fpn",
)


def describe_speed(model: pumice.Model, call: Callable[[], object]) -> str:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times) * 1e3:.1f} ms a call, in {model.summary().segments} segments"


def lively_detector(name: str) -> nn.Module:
    """A fresh head scores all boxes alike, or finds none."""
    detector: nn.Module = torchvision.models.get_model(name, weights_backbone=None)
    image = torch.rand(1, 3, 320, 320)
    fit_batch_norms(Lambda(lambda model, x: model.eval() and model.backbone.train()(x), detector), (image,))

    def spread(layer: nn.Conv2d | nn.Linear, _inputs: Any, output: Tensor, deviation: float) -> Tensor:
        # A head serves each level of the pyramid. Fitted to a later one, it would give the first scores of exactly 1.
        hooks[layer].remove()
        layer.weight *= deviation / output.std()
        return output * deviation / output.std()

    hooks = {}
    for path, layer in detector.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and not path.startswith("backbone"):
            is_box = "bbox" in path or "regression_head.module" in path
            hooks[layer] = layer.register_forward_hook(partial(spread, deviation=0.3 if is_box else 1.0))
            if layer.bias is not None:
                layer.bias.zero_()
    detector.eval()(list(image))
    for hook in hooks.values():
        hook.remove()
    return detector


def detection_fault(actual: dict[str, Tensor], expected: dict[str, Tensor]) -> str | None:
    """Detections whose scores differ by a rounding error may trade places, so each is matched with the nearest."""
    if len(actual["boxes"]) != len(expected["boxes"]) or not len(expected["boxes"]):
        return f"{len(actual['boxes'])} detections, expected {len(expected['boxes'])}"
    distances = (expected["boxes"][:, None] - actual["boxes"]).abs().sum(2) + (
        expected["scores"][:, None] - actual["scores"]
    ).abs()
    order = (distances + 1e6 * (expected["labels"][:, None] != actual["labels"])).argmin(1)
    faults = (f"{key}: {fault}" for key in expected if (fault := mismatch(actual[key][order], expected[key], 1e-4)))
    return next(faults, None)


def check_detector(name: str, device: str | None) -> tuple[bool, str]:
    detector = lively_detector(name)
    model = pumice.compile(detector, ([torch.rand(3, 480, 640)],), device=device)
    images = [torch.rand(3, 480, 640)]
    expected = detector(images)[0]
    fault = detection_fault(model(images)[0], expected)
    return (
        not fault,
        f"{fault or 'the same'}, of {len(expected['boxes'])}; {describe_speed(model, lambda: model(images))}",
    )


def check_voice(device: str | None) -> tuple[bool, str]:
    """Without noise it must give PyTorch's waveform. With noise, its own again after a reset, and another before."""
    import transformers

    voice: Any = transformers.VitsModel(transformers.VitsConfig()).eval()
    # At their first size, the decoder's weights leave the waveform all but constant.
    for layer in voice.decoder.modules():
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
            nn.init.kaiming_normal_(layer.weight, a=3)
    text, other = torch.randint(38, (1, 20)), torch.randint(38, (1, 33))
    sizes = ({1: torch.export.Dim.AUTO},)
    noisy = pumice.compile(voice, (text,), sizes, device=device, seed=1)
    first, second = noisy(text).waveform, noisy(text).waveform
    noisy.reset()
    repeats = torch.equal(noisy(text).waveform, first) and not torch.equal(first, second)
    voice.noise_scale = voice.noise_scale_duration = 0.0
    model = pumice.compile(voice, (text,), sizes, device=device)
    actual, expected = (x - x.mean() for x in (model(other).waveform, voice(other).waveform))
    fault = mismatch(actual, expected, 1e-4) if repeats else "the noise does not follow the seed"
    verdict = fault or f"error {relative_error(actual, expected):.0e}"
    return not fault, f"{verdict}, of {expected.numel()} samples; {describe_speed(model, lambda: model(other))}"


@torch.no_grad()
def check(name: str, device: str | None) -> tuple[bool, str]:
    torch.manual_seed(0)
    try:
        return check_voice(device) if name == "vits" else check_detector(name, device)
    except pumice.Error as error:
        return False, catalogue.summarize(error)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[*DETECTORS, "vits"], help="torchvision's names, or vits")
    parser.add_argument("--device", help="a device index or part of its name")
    parser.add_argument("--jobs", type=int, default=1, help="models to check at once")
    arguments = parser.parse_args()
    failed = 0
    with catalogue.process_pool(arguments.jobs) as pool:
        results = pool.map(partial(check, device=arguments.device), arguments.names)
        for name, (passed, text) in zip(arguments.names, results, strict=True):
            failed += not passed
            print(f"{name}: {text}", flush=True)
    print(f"{len(arguments.names) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
