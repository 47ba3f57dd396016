"""Runs PyTorch's own OpInfo samples through Pumice, and counts those that pass, are refused and are wrong.

    python tools/conformance --device reference                  # every Core ATen sample
    python tools/conformance --ops 'nn.functional.*' --samples 5 --dtypes float32 --verbose
    python tools/conformance --ops '*' --samples 3 --dtypes float32 --aliasing

Each sample is exported with plain `torch.export.export` and held against eager PyTorch. The exit status is 1 if any
sample is wrong, or if fewer than 95% of the Core ATen samples pass.
"""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import Future, ProcessPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import torch

import pumice
from conformance import report
from conformance.samples import DTYPES, is_core, operators
from conformance.sweep import Tally, run_op

LEAST_SHARE = 0.95


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("conformance", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--device", help="an index, a part of a name, or 'reference'")
    add("--emulate", help="a device profile, such as android-baseline")
    add("--ops", nargs="+", metavar="PATTERN", help="OpInfo names, with * as a wildcard (default: the Core ATen ops)")
    add("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES), metavar="DTYPE", help="(default: all ten)")
    add("--samples", type=int, metavar="N", help="at most this many for each op and dtype (default: all)")
    add("--other-samples", type=int, metavar="N", help="the same for the ops outside Core ATen (default: --samples)")
    add("--seed", type=int, default=0, help="chooses those samples")
    add("--decompose", action="store_true", help="call run_decompositions() on each export")
    add("--aliasing", action="store_true", help="write to each result and compare the inputs, in three layouts")
    add("--exports", type=Path, metavar="DIR", help="keep the exports here, which makes later runs much faster")
    add("--write", type=Path, metavar="FILE", help="put the tables into this page, as docs/operators.md")
    add("--jobs", type=int, default=1, help="processes that sweep at once")
    add("--verbose", action="store_true", help="print each refused sample too")
    arguments = parser.parse_args()
    for pattern in arguments.ops or []:
        if not any(fnmatchcase(name, pattern) for name in operators()):
            parser.error(f"no OpInfo is called {pattern}")
    return arguments


def describe_method(arguments: argparse.Namespace, device: pumice.Device) -> str:
    def extent(most: int | None) -> str:
        return "every sample" if most is None else f"at most {most} samples for each op and dtype"

    others = f", and {extent(arguments.other_samples or arguments.samples)} of the others" if arguments.ops else ""
    return (
        f"Measured on {device.info.name} against torch {torch.__version__}, in {', '.join(arguments.dtypes)}: "
        f"{extent(arguments.samples)} of the Core ATen ops{others}."
    )


def sweep_all(arguments: argparse.Namespace, exports: Path) -> report.Results:
    def is_wanted(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in arguments.ops) if arguments.ops else is_core(name)

    results: report.Results = {}
    names = list(filter(is_wanted, operators()))
    # Each process opens the device for itself.
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        pending: dict[tuple[str, str], Future[Tally]] = {}
        for name in names:
            most = arguments.samples if is_core(name) else arguments.other_samples or arguments.samples
            settings: tuple[Any, ...] = (arguments.device, arguments.emulate, exports, most, arguments.seed)
            settings += (arguments.decompose, arguments.aliasing)
            pending |= {(name, dtype): pool.submit(run_op, name, dtype, *settings) for dtype in arguments.dtypes}
        for name in names:
            for dtype in arguments.dtypes:
                tally = results[name, dtype] = pending[name, dtype].result()
                for verdict, note in tally.notes:
                    if verdict == "wrong" or arguments.verbose:
                        print(f"{verdict}: {name} {dtype} {note}")
            if counts := report.total(results[name, dtype] for dtype in arguments.dtypes):
                print(f"{name}: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.items()), flush=True)
    return results


def main() -> int:
    arguments = parse_arguments()
    try:
        device = pumice.Device(arguments.device, emulate=arguments.emulate)
    except pumice.Error as error:
        raise SystemExit(f"conformance: {error}") from error
    with tempfile.TemporaryDirectory() as scratch:
        exports = arguments.exports or Path(scratch)
        exports.mkdir(parents=True, exist_ok=True)
        results = sweep_all(arguments, exports)
    print("", *report.summary(results), sep="\n")
    if arguments.write:
        report.write_page(arguments.write, results, describe_method(arguments, device))
    core = report.total(tally for (name, _), tally in results.items() if is_core(name))
    is_enough = core["passed"] >= LEAST_SHARE * (core["passed"] + core["refused"])
    return 0 if is_enough and not report.total(results.values())["wrong"] else 1


if __name__ == "__main__":
    sys.exit(main())
