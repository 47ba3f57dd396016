#!/usr/bin/env python3
"""Times recurrent layers against cuDNN in a CUDA graph, and what filtering and `nms` add to a detector's head.

Each time is the median of many runs, from the host's start to its wait, with the tensors staying on the device.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import nms

import pumice
from models.cases import Lambda, relative_error

# The cell, its width, its layers, the steps and the batch.
RECURRENT = [
    (nn.LSTM, 256, 2, 200, 1),
    (nn.LSTM, 64, 2, 200, 1),
    (nn.LSTM, 128, 1, 200, 1),
    (nn.GRU, 512, 1, 200, 4),
    (nn.LSTM, 512, 2, 200, 32),
]
# The anchors and the classes.
HEADS = {"YOLO26n": (8400, 80), "SSDLite": (3234, 90)}


def median_ms(call: Callable[[], object]) -> float:
    times: list[float] = []
    start = time.perf_counter()
    while len(times) < 20 or time.perf_counter() < start + 0.3:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return statistics.median(times[len(times) // 4 :]) * 1e3


def bound_ms(model: pumice.Model, inputs: Sequence[Tensor]) -> float:
    tensors = [pumice.DeviceTensor(model.shared_device, x.dtype, x.shape, "device") for x in inputs]
    for tensor, x in zip(tensors, inputs, strict=True):
        tensor.upload(x)
    return median_ms(model.bind(*tensors, outputs="device").run)


def cuda_graph_ms(layer: nn.Module, x: Tensor) -> float:
    layer, x = layer.cuda(), x.cuda()
    layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        layer(x)
    return median_ms(lambda: (graph.replay(), torch.cuda.synchronize()))  # type: ignore[func-returns-value]


def time_recurrent(cell: Any, width: int, layers: int, steps: int, batch: int, options: pumice.Options) -> None:
    layer, x = cell(width, width, layers).eval(), torch.randn(steps, batch, width)
    loads = []
    for length in (steps, steps, 10 * steps):
        start = time.perf_counter()
        pumice.compile(layer, torch.zeros(length, batch, width), **options)
        loads.append(time.perf_counter() - start)
    model = pumice.compile(layer, x, **options)
    line = f"{cell.__name__} {layers}x{width}, {steps} steps of {batch}: {bound_ms(model, [x]):.3f} ms"
    line += f", error {relative_error(model(x)[0], layer(x)[0]):.0e}"
    if torch.cuda.is_available():
        line += f"; cuDNN {cuda_graph_ms(layer, x):.3f} ms, in halves {cuda_graph_ms(layer.half(), x.half()):.3f} ms"
    print(f"{line}; compiles in {loads[1]:.2f} s, and in {loads[2]:.2f} s at ten times the length", flush=True)


def best_classes(boxes: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
    return boxes, *scores.max(1)


def detections(boxes: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
    boxes, best, labels = best_classes(boxes, scores)
    sure = best > 0.25
    boxes, best, labels = boxes[sure], best[sure], labels[sure]
    kept = nms(boxes, best, 0.5)
    return boxes[kept], best[kept], labels[kept]


def time_filtering(name: str, anchors: int, classes: int, options: pumice.Options) -> None:
    corners = torch.rand(30, 2).mul(500)[torch.randint(30, (anchors,))] + torch.randn(anchors, 2) * 8
    boxes = torch.cat([corners, corners + 80], 1)
    head, whole = (
        pumice.compile(Lambda(part), (boxes, torch.rand(anchors, classes)), **options)
        for part in (best_classes, detections)
    )
    for candidates in (30, 300, 1000):
        scores = torch.rand(anchors, classes) * 0.2
        scores[torch.randperm(anchors)[:candidates], 3] += 0.5
        is_right = all(map(torch.equal, whole(boxes, scores), detections(boxes, scores)))
        added = bound_ms(whole, [boxes, scores]) - bound_ms(head, [boxes, scores])
        print(f"{name}, {candidates} candidates: {added:.3f} ms more, {'exact' if is_right else 'WRONG'}", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", help="a device index or part of its name")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32")
    arguments = parser.parse_args()
    options = pumice.Options(device=arguments.device, precision=arguments.precision)
    torch.manual_seed(0)
    for case in RECURRENT:
        time_recurrent(*case, options)
    for name, (anchors, classes) in HEADS.items():
        time_filtering(name, anchors, classes, options)


if __name__ == "__main__":
    main()
