"""Reads what a driver said of a plan's kernels."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

# Vulkan leaves the names to each driver.
SPILLS = ("Spilled VGPRs", "Spills", "Spill Count", "STP Count")
REGISTERS = ("VGPRs", "GPRs", "Registers used", "Max live registers")
OCCUPANCY = ("Max Waves Per Core", "Subgroups per SIMD", "Threads")


@dataclass(frozen=True)
class Kernel:
    problem: str
    variant: str
    flops: float
    """Of all its dispatches."""
    compile_ms: int
    spills: int
    registers: int | None
    occupancy: int | None
    instructions_per_fma: float | None


def instructions_per_fma(assembly: str) -> float | None:
    """In the innermost loops of Mali's machine code that multiply. An instruction on two halves counts as two FMAs."""
    lines = [line for line in assembly.partition("=== Assembly")[2].splitlines() if line.strip()]
    loops = [
        (end + 1 + int(jump[1]), end)
        for end, line in enumerate(lines)
        if (jump := re.search(r"BRANCHZ.*offset:(-\d+)", line))
    ]
    instructions = products = 0
    for start, end in loops:
        body = lines[start : end + 1]
        fmas = sum(2 * ("FMA.v2f16" in line) + ("FMA.f32" in line) for line in body)
        if fmas and not any(start <= other < end for _, other in loops):
            instructions, products = instructions + len(body), products + fmas
    return instructions / products if products else None


def read_kernels(dump: Path) -> list[Kernel]:
    """`dump` is a folder of `pumice inspect --dump`, whose kernels have been compiled."""
    with (dump / "dispatches.tsv").open() as file:
        dispatches = list(csv.DictReader(file, delimiter="\t"))
    flops: Counter[str] = Counter()
    for dispatch in dispatches:
        flops[dispatch["kernel"]] += round(float(dispatch["flops"]))
    kernels = []
    for name, dispatch in {dispatch["kernel"]: dispatch for dispatch in dispatches}.items():
        said = {
            key: int(value)
            for key, value in (line.rsplit("=", 1) for line in (dump / f"{name}.txt").read_text().splitlines())
        }
        spills, registers, occupancy = (
            next((said[key] for key in keys if key in said), None) for keys in (SPILLS, REGISTERS, OCCUPANCY)
        )
        if spills is None:
            raise ValueError(f"the driver does not count spills, but only {', '.join(said)}")
        loops = instructions_per_fma((dump / f"{name}.asm").read_text())
        kernels.append(
            Kernel(
                dispatch["problem"],
                dispatch["variant"],
                flops[name],
                said["CPU ms"],
                spills,
                registers,
                occupancy,
                loops,
            )
        )
    return kernels


def weighted_mean(kernels: list[Kernel], figure: str) -> float | None:
    """By FLOPs, over the kernels that have this figure."""
    known = [(getattr(kernel, figure), kernel.flops) for kernel in kernels if getattr(kernel, figure) is not None]
    total = sum(flops for _, flops in known)
    return sum(value * flops for value, flops in known) / total if total else None
