#!/usr/bin/env python3
"""Exports each case to ONNX, and holds that file against its .pt2 file: in result, in dispatches and in time.

    compare_formats.py --precision fp16 zoo

A file xnnpack.pte that `accept_executorch.py --keep` has left in a case's folder is compared too.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch

from models import catalogue
from models.cases import relative_error

MOST_TIME = 1.1


@torch.no_grad()
def export(name: str, root: Path, exporter: str) -> None:
    catalogue.export(name, root / name)
    if not (root / name / "model.onnx").exists():
        case = catalogue.build(name)
        warnings.simplefilter("ignore")
        torch.backends.mha.set_fastpath_enabled(False)
        torch.onnx.export(
            case.model, case.inputs, root / name / "model.onnx", dynamo=exporter == "dynamo", verbose=False
        )


def measure(name: str, path: Path, arguments: argparse.Namespace) -> tuple[float, int, str]:
    """The time, the dispatches, and the error or what is wrong."""
    run = path.parent / "run0"

    def report(*words: str) -> Any:
        flags = [
            str(path),
            "--json",
            "--precision",
            arguments.precision,
            *(["--device", arguments.device] if arguments.device else []),
        ]
        return json.loads(
            subprocess.run([arguments.pumice, *words, *flags], capture_output=True, text=True, check=True).stdout
        )

    with tempfile.TemporaryDirectory() as folder:
        seconds = str(arguments.seconds)
        time = report(
            "bench", "--seconds", seconds, "--warmup", seconds, "--output", folder, *catalogue.input_flags(run)
        )["median_ms"]
        actual = catalogue.load_arrays(Path(folder))
    fault = catalogue.judge(name, arguments.precision, actual, run)
    verdict = (
        f"WRONG: {fault}"
        if fault
        else f"error {relative_error(actual[0], catalogue.load_arrays(run / 'expected')[0]):.0e}"
    )
    return time, report("inspect")["dispatches"], verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", help=f"cases, or the groups {', '.join(catalogue.groups())}")
    parser.add_argument("--pumice", default="build/pumice", help="the command")
    parser.add_argument("--device", help="a device index or part of its name")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32")
    parser.add_argument(
        "--exporter", choices=("torchscript", "dynamo"), default="torchscript", help="dynamo needs onnxscript"
    )
    parser.add_argument("--seconds", type=float, default=0.3, help="for the warm-up, and again for the timing")
    parser.add_argument("--jobs", type=int, default=1, help="cases to export at once")
    parser.add_argument("--keep", metavar="DIR", help="keep the exports here, and use those that it already holds")
    arguments = parser.parse_args()
    names, failed = catalogue.expand(arguments.names, parser), 0
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(arguments.keep or scratch)
        with catalogue.process_pool(arguments.jobs) as pool:
            list(pool.map(partial(export, root=root, exporter=arguments.exporter), names))
        for name in names:
            usual = None
            for path in filter(
                Path.exists, (root / name / file for file in ("model.pt2", "model.onnx", "xnnpack.pte"))
            ):
                time, dispatches, verdict = measure(name, path, arguments)
                usual = usual or time
                failed += "WRONG" in verdict or time > MOST_TIME * usual
                print(
                    f"{name}, {path.name}: {time:.3f} ms ({time / usual:.2f}), {dispatches} dispatches, {verdict}",
                    flush=True,
                )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
