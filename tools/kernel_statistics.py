#!/usr/bin/env python3
"""Compiles models' kernels with Mesa's compilers for GPUs that are not here, and fails if any spills registers.

    kernel_statistics.py --gpus adreno740 intel-tgl mali-g610 -- resnet50.pt2 vit.pt2

Nothing runs, so nothing here is a speed. Registers and occupancy are in each driver's own units.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from stubs.drivers import STUBS, Mesa
from stubs.statistics import Kernel, read_kernels, weighted_mean

ROOT = Path(__file__).resolve().parents[1]


def compile_model(mesa: Mesa, inspect: list[str]) -> list[Kernel]:
    """`inspect` is the command that plans the model for that GPU."""
    with tempfile.TemporaryDirectory() as name:
        subprocess.run([*inspect, "--dump", name], capture_output=True, check=True)
        mesa.compile(sorted(Path(name).glob("*.spv")))
        return read_kernels(Path(name))


def summary(kernels: list[Kernel]) -> str:
    words = [f"{sum(kernel.spills > 0 for kernel in kernels)} of {len(kernels)} spill"]
    words.append(f"{sum(kernel.compile_ms for kernel in kernels) / 1e3:.1f} s to compile")
    for figure in ("registers", "occupancy", "instructions_per_fma"):
        if (mean := weighted_mean(kernels, figure)) is not None:
            words.append(f"{figure.replace('_', ' ')} {mean:.2f}")
    return ", ".join(words)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--gpus", nargs="+", choices=STUBS, required=True)
    parser.add_argument("--pumice", default=str(ROOT / "build/pumice"))
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--weights")
    parser.add_argument("--suite", default="sid", help="the Debian suite whose Mesa to use")
    parser.add_argument("--cache", type=Path, default=ROOT / ".env/mesa", help="where that is unpacked")
    parser.add_argument("--all", action="store_true", help="list the kernels that do not spill too")
    arguments = parser.parse_args()
    options = ["--precision", arguments.precision, *(["--weights", arguments.weights] if arguments.weights else [])]
    spills = False
    for gpu in arguments.gpus:
        mesa, everything = Mesa(STUBS[gpu], arguments.suite, arguments.cache), []
        for model in arguments.models:
            kernels = compile_model(mesa, [arguments.pumice, "inspect", str(model), "--target", gpu, *options])
            print(f"{gpu}, {model.stem}: {summary(kernels)}", flush=True)
            for kernel in (kernel for kernel in kernels if kernel.spills or arguments.all):
                print(f"  {kernel.problem} | {kernel.variant} | {summary([kernel])}")
            everything += kernels
        print(f"{gpu}, weighted by FLOPs: {summary(everything)}", flush=True)
        spills |= any(kernel.spills for kernel in everything)
    return int(spills)


if __name__ == "__main__":
    sys.exit(main())
