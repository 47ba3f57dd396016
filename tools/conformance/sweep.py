"""Exports cases in batches, runs them, and narrows a batch that fails down to its faulty cases."""

import contextlib
import copy
import hashlib
import io
import logging
import re
import warnings
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch

import pumice
from conformance.aliasing import written_cases
from conformance.judge import fault
from conformance.samples import Case, cases

BATCH = 32


@dataclass
class Tally:
    """`counts` has "passed", "refused", "wrong", and "unexportable" for what torch.export itself rejects."""

    counts: Counter[str] = field(default_factory=Counter)
    notes: list[tuple[str, str]] = field(default_factory=list)

    def add(self, verdict: str, note: str | None = None) -> None:
        self.counts[verdict] += 1
        if note:
            self.notes.append((verdict, note))


def inputs_of(batch: list[Case]) -> list[torch.Tensor]:
    # A model that is given no tensor would answer in NumPy arrays.
    return [x for case in batch for x in case.tensors()] or [torch.zeros(1)]


class Batch(torch.nn.Module):
    def __init__(self, batch: list[Case]) -> None:
        super().__init__()
        self.batch = batch

    def forward(self, tensors: list[torch.Tensor]) -> list[list[Any]]:
        remaining = iter(tensors)
        return [case.call(remaining) for case in self.batch]


@dataclass
class Sweep:
    device: pumice.Device
    exports: Path
    """A folder for the exported batches. Those that are already there are used again."""
    most: int | None = None
    seed: int = 0
    decompose: bool = False
    aliasing: bool = False
    """Whether to write to the results and compare the inputs."""

    def run(self, name: str, dtype: str) -> Tally:
        tally = Tally()
        logging.disable(logging.CRITICAL)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found = (written_cases if self.aliasing else cases)(name, dtype, self.most, self.seed)
                for start in range(0, len(found), BATCH):
                    self.run_batch(f"{name} {dtype}", found[start : start + BATCH], tally)
        finally:
            logging.disable(logging.NOTSET)
        return tally

    def export(self, title: str, batch: list[Case]) -> Path | None:
        key = f"{torch.__version__} {title} {self.decompose} {[case.describe() for case in batch]}"
        path = self.exports / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.pt2"
        rejected = path.with_suffix(".rejected")
        if not path.exists() and not rejected.exists():
            tensors = [copy.deepcopy(x) for x in inputs_of(batch)]
            try:
                with contextlib.redirect_stderr(io.StringIO()):
                    program = torch.export.export(Batch(batch), (tensors,))
                program = program.run_decompositions() if self.decompose else program
                program.example_inputs = None
                content = io.BytesIO()
                torch.export.save(program, content)
            except Exception as error:
                rejected.write_text(str(error))
            else:
                path.write_bytes(content.getvalue())
        return path if path.exists() else None

    def run_batch(self, title: str, batch: list[Case], tally: Tally) -> None:
        verdict, why = "unexportable", ""
        if path := self.export(title, batch):
            try:
                results = pumice.load(path, device=self.device)(inputs_of(batch))
            except pumice.Error as error:
                verdict, why = "refused", " ".join(str(error).splitlines()[:2]).split("cannot run:")[-1].strip()
            else:
                for case, result in zip(batch, results, strict=True):
                    error_text = fault(case, result)
                    tally.add("wrong" if error_text else "passed", error_text and f"{case.describe()}: {error_text}")
                return
        # Halving is slow, and tells nothing new if each sample calls an op that is missing.
        calls = re.search(r"no such op in Pumice \((\d+) calls", why)
        if len(batch) == 1 or (calls and int(calls[1]) == len(batch)):
            for case in batch:
                tally.add(verdict, why and f"{case.describe()}: {why}")
        else:
            self.run_batch(title, batch[: len(batch) // 2], tally)
            self.run_batch(title, batch[len(batch) // 2 :], tally)


@cache
def open_device(name: str | None, emulate: str | None) -> pumice.Device:
    # Tens of thousands of small pipelines would only clutter the cache.
    return pumice.Device(name, emulate=emulate, cache_dir="")


def run_op(
    name: str,
    dtype: str,
    device: str | None,
    emulate: str | None,
    exports: Path,
    most: int | None,
    seed: int,
    decompose: bool,
    aliasing: bool,
) -> Tally:
    return Sweep(open_device(device, emulate), exports, most, seed, decompose, aliasing).run(name, dtype)
