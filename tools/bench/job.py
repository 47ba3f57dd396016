"""One model on one engine, and what all engines time and judge it with."""

import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from models import catalogue
from models.cases import relative_error

Result = dict[str, Any]
Measure = Callable[[], Result]


@dataclass(frozen=True)
class Job:
    model: str
    engine: str
    folder: Path
    """The model's export."""
    pumice: str
    device: str | None
    tune: bool
    program: str | None
    """The engine's own command, if it is timed through one."""
    seconds: float

    @property
    def run(self) -> Path:
        return self.folder / "run0"

    @property
    def scratch(self) -> Path:
        (self.folder / self.engine).mkdir(exist_ok=True)
        return self.folder / self.engine


def error_of(first_output: Tensor, job: Job) -> float:
    expected = catalogue.load_arrays(job.run / "expected")[0]
    return relative_error(first_output.reshape(expected.shape), expected)


def median_ms(call: Callable[[], object], seconds: float) -> float:
    """Over `seconds`, after as long again to warm up."""
    for _ in ("warm up", "measure"):
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def call(command: list[str]) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr.strip()[-300:]}")
    return done
