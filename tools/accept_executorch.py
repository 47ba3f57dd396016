#!/usr/bin/env python3
"""Holds `pumice-runner` against eager PyTorch, on files that the installed ExecuTorch writes.

    accept_executorch.py --bin build zoo
    accept_executorch.py --bin build --forms pumice --keep exports bert_base

Each case must give PyTorch's result, in at most 1.1 times the dispatches of its .pt2 file.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch

from models import catalogue
from models.cases import relative_error

FORMS = ("undelegated", "vulkan", "xnnpack", "pumice")
MOST_DISPATCHES = 1.1


def partitioners(form: str) -> list[Any]:
    if form == "vulkan":
        from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

        return [VulkanPartitioner()]
    if form == "xnnpack":
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

        return [XnnpackPartitioner()]
    if form == "pumice":
        from pumice.executorch import PumicePartitioner

        return [PumicePartitioner()]
    return []


def dumps_for_flatc(*arguments: Any, **options: Any) -> str:
    """The Vulkan exporter gives flatc JSON's -Infinity, which flatc cannot read. Attention masks hold one."""
    return json.dumps(*arguments, **options).replace("-Infinity", "-inf")


def export(folder: Path, form: str) -> Path:
    from executorch.backends.vulkan.serialization import vulkan_graph_serialize
    from executorch.exir import to_edge_transform_and_lower

    path = folder / f"{form}.pte"
    if not path.exists():
        program = torch.export.load(folder / "model.pt2")
        with mock.patch.object(vulkan_graph_serialize, "json", SimpleNamespace(dumps=dumps_for_flatc)):
            edge = to_edge_transform_and_lower(program, partitioner=partitioners(form))
        path.write_bytes(edge.to_executorch().buffer)
    return path


def output_of(*words: object) -> str:
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False, timeout=1800)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def run(programs: Path, path: Path, folder: Path) -> list[torch.Tensor]:
    with tempfile.TemporaryDirectory() as scratch:
        inputs = []
        for source in catalogue.array_files(folder / "inputs"):
            inputs.append(f"{scratch}/{source.stem}.raw")
            np.load(source).tofile(inputs[-1])
        flags = [f"--model_path={path}", f"--inputs={','.join(inputs)}", f"--output_file={scratch}/out"]
        output_of(programs / "pumice-runner", *flags, "--print_output=none")
        return [
            torch.from_numpy(np.fromfile(f"{scratch}/out-{position}.bin", like.numpy().dtype)).reshape(like.shape)
            for position, like in enumerate(catalogue.load_arrays(folder / "expected"))
        ]


def check(name: str, path: Path, programs: Path) -> tuple[bool, str]:
    first = path.parent / "run0"
    actual = run(programs, path, first)
    if fault := catalogue.judge(name, "fp32", actual, first):
        return False, fault
    ours, usual = (
        json.loads(output_of(programs / "pumice", "inspect", file, "--json"))["dispatches"]
        for file in (path, path.parent / "model.pt2")
    )
    error = relative_error(actual[0], catalogue.load_arrays(first / "expected")[0])
    return ours <= MOST_DISPATCHES * usual, f"error {error:.0e}, {ours} dispatches against {usual}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", help=f"cases, or the groups {', '.join(catalogue.groups())}")
    parser.add_argument("--bin", type=Path, default=Path("build"), help="the folder of pumice and pumice-runner")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS[:3], help="which partitioner, if any")
    parser.add_argument("--keep", metavar="DIR", help="keep the exports here, and use those that it already holds")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    verdicts = []
    for name in catalogue.expand(arguments.names, parser):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(arguments.keep or scratch) / name
            catalogue.export(name, folder)
            for form in arguments.forms:
                try:
                    passed, text = check(name, export(folder, form), arguments.bin)
                except Exception as error:
                    passed, text = False, catalogue.summarize(error)
                verdicts.append(passed)
                print(f"{name}, {form}: {'ok' if passed else 'FAILED'} ({text})", flush=True)
    print(f"{sum(verdicts)} passed, {len(verdicts) - sum(verdicts)} failed")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
