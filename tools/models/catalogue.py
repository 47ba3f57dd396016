"""Every case by name, and its export as files that the `pumice` command reads.

A case's folder holds model.pt2 and, for each run, run<N>/inputs/<I>.npy and run<N>/expected/<I>.npy.
"""

import argparse
import multiprocessing
import os
import warnings
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from models import families, held_out, llama, probes, quantized, yolo, zoo
from models.cases import Case, Cases, Judge, judge_each

TOLERANCE = {"fp32": 1e-4, "fp16": 5e-3}
# These amplify rounding: PyTorch's own fp16 is off by 2e-3 to 8e-3 on them.
TOUCHY = {"mobilenet_v2": 1.5, "efficientnet_v2_s": 2, "densenet161": 2, "inception_v3": 3}
JUDGES: dict[str, Judge] = {"yolo26n": yolo.judge_detections}


def groups(small: bool = False) -> dict[str, Cases]:
    return {
        "zoo": zoo.MODELS,
        "probes": probes.PROBES,
        "half": probes.HALF,
        "yolo": yolo.MODELS,
        "held_out": held_out.MODELS,
        "batched": zoo.BATCHED,
        "products": zoo.PRODUCTS,
        "llama": llama.MODELS,
        "quantized": quantized.MODELS,
        "families": families.torchvision_families(small),
        "pretrained": families.pretrained(small),
        "dynamic": families.dynamic(small),
    }


def all_cases(small: bool = False) -> Cases:
    return {name: make for group in groups(small).values() for name, make in group.items()}


def expand(words: Iterable[str], parser: argparse.ArgumentParser) -> list[str]:
    """The cases that these names of cases and groups stand for."""
    names = list(dict.fromkeys(name for word in words for name in groups().get(word, [word])))
    if unknown := [name for name in names if name not in all_cases()]:
        parser.error(f"unknown: {', '.join(unknown)}; known: {', '.join([*groups(), *all_cases()])}")
    return names


@torch.no_grad()
def build(name: str, small: bool = False) -> Case:
    torch.manual_seed(0)
    return all_cases(small)[name]()


def move(model: torch.nn.Module, device: str, dtype: torch.dtype) -> None:
    model.to(device, dtype)
    for module in model.modules():
        for name, value in vars(module).items():
            if isinstance(value, Tensor):  # The YOLO heads keep anchors outside their buffers.
                setattr(module, name, value.to(device, dtype if value.is_floating_point() else None))


def save_arrays(folder: Path, tensors: Iterable[Tensor]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for position, tensor in enumerate(tensors):
        np.save(folder / f"{position}.npy", tensor.numpy())


def array_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.npy"), key=lambda path: int(path.stem))


def load_arrays(folder: Path) -> list[Tensor]:
    return [torch.from_numpy(np.load(path)) for path in array_files(folder)]


def input_flags(run: Path) -> list[str]:
    return [word for path in array_files(run / "inputs") for word in ("--input", str(path))]


@torch.no_grad()
def export(name: str, folder: Path, small: bool = False) -> None:
    """Does nothing if the folder is already complete. The export sees other inputs than the runs do."""
    if (folder / "model.pt2").exists():
        return
    case = build(name, small)
    for number, inputs in enumerate([case.inputs, *case.other_inputs]):
        save_arrays(folder / f"run{number}" / "inputs", inputs)
        save_arrays(folder / f"run{number}" / "expected", tree_leaves(case.model(*(x.clone() for x in inputs))))
        if case.unquantized:
            save_arrays(folder / f"run{number}" / "exact", [case.unquantized(*inputs)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        examples = tuple(map(torch.ones_like, case.inputs))
        torch.export.save(
            torch.export.export(case.model, examples, dynamic_shapes=case.dynamic_shapes), folder / "partial.pt2"
        )
    (folder / "partial.pt2").rename(folder / "model.pt2")


def judge(name: str, precision: str, actual: list[Tensor], run: Path) -> str | None:
    """Why `actual` is not PyTorch's result for this run, if it is not."""
    if (run / "exact").exists():
        return quantized.judge(actual[0], load_arrays(run / "expected")[0], load_arrays(run / "exact")[0])
    tolerance = TOLERANCE[precision] * TOUCHY.get(name.removeprefix("tv_").removesuffix("_dynamic"), 1)
    return JUDGES.get(name, judge_each)(actual, load_arrays(run / "expected"), tolerance)


def threads_for(jobs: int) -> int:
    return int(os.environ.get("OMP_NUM_THREADS") or max(1, (os.cpu_count() or 1) // jobs))


def process_pool(jobs: int, start_method: str = "spawn") -> ProcessPoolExecutor:
    return ProcessPoolExecutor(
        jobs, multiprocessing.get_context(start_method), torch.set_num_threads, (threads_for(jobs),)
    )


def summarize(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
