#!/usr/bin/env python3
"""Holds the `pumice` command against eager PyTorch, from the outside.

    accept.py --pumice build/pumice --jobs 8 zoo probes
    accept.py --device H100 --precision fp16 mobilenet_v2 resnet50 half
    accept.py --emulate android-baseline probes

Each case is exported with plain `torch.export.export`, and run twice on inputs other than the export's own. The result
must be PyTorch's, and both runs must give the same bytes.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from models import catalogue
from models.cases import relative_error

TIMEOUT_S = 1800


def check_run(name: str, precision: str, command: list[str], run: Path) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as scratch:
        first, second = Path(scratch) / "first", Path(scratch) / "second"
        for output in (first, second):
            call = [*command, *catalogue.input_flags(run), "--output", str(output)]
            done = subprocess.run(call, capture_output=True, text=True, check=False, timeout=TIMEOUT_S)
            if done.returncode or "validation:" in done.stderr:
                return False, f"exit {done.returncode}: {done.stderr.strip()[-600:]}"
        actual = catalogue.load_arrays(first)
        if fault := catalogue.judge(name, precision, actual, run):
            return False, fault
        if any(path.read_bytes() != (second / path.name).read_bytes() for path in catalogue.array_files(first)):
            return False, "the outputs differ between two runs"
    expected = catalogue.load_arrays(run / "expected")[0]
    finite = expected.isfinite()
    return True, f"{relative_error(actual[0][finite], expected[finite]):.0e}"


def check_case(name: str, arguments: argparse.Namespace) -> tuple[bool, str]:
    """Whether it passes, with the first output's relative errors or else the fault."""
    given = {"--precision": arguments.precision, "--device": arguments.device, "--emulate": arguments.emulate}
    options = [word for flag, value in given.items() if value for word in (flag, value)]
    options += ["--validate"] * arguments.validate
    errors = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(arguments.keep or scratch) / (name + "-small" * arguments.small)
        try:
            catalogue.export(name, folder, arguments.small)
            command = [arguments.pumice, "run", str(folder / "model.pt2"), *options]
            for run in sorted(folder.glob("run*")):
                passed, text = check_run(name, arguments.precision, command, run)
                if not passed:
                    return False, f"{run.name}: {text}"
                errors.append(text)
        except Exception as error:
            return False, catalogue.summarize(error)
    return True, f"ok ({', '.join(errors)})"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", help=f"cases, or the groups {', '.join(catalogue.groups())}")
    parser.add_argument("--pumice", default="pumice", help="the command under test")
    parser.add_argument("--precision", choices=catalogue.TOLERANCE, default="fp32")
    parser.add_argument("--device", help="a device index or part of its name, to pass on")
    parser.add_argument("--emulate", help="a device profile to pass on")
    parser.add_argument("--validate", action="store_true", help="fail on any message of the validation layer")
    parser.add_argument("--jobs", type=int, default=1, help="cases to check at once")
    parser.add_argument("--small", action="store_true", help="smaller images in families, pretrained and dynamic")
    parser.add_argument("--keep", metavar="DIR", help="keep the exports here, and use those that it already holds")
    return parser


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    names = catalogue.expand(arguments.names, parser)
    failed = 0
    with catalogue.process_pool(arguments.jobs) as pool:
        for name, (passed, text) in zip(names, pool.map(partial(check_case, arguments=arguments), names), strict=True):
            failed += not passed
            print(f"{name}: {text}", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
