#!/usr/bin/env python3
"""Runs ONNX's own node tests, unchanged.

    onnx_conformance.py --jobs 8 --write docs/onnx.md
    onnx_conformance.py --device reference 'test_resize*'

A test counts if its inputs and outputs are tensors of dtypes that Pumice has, and it is not of a training op.
"""

import argparse
import concurrent.futures
import fnmatch
import functools
import multiprocessing
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import pumice

NAMES = "BOOL UINT8 INT8 UINT16 INT16 UINT32 INT32 INT64 FLOAT16 BFLOAT16 FLOAT DOUBLE COMPLEX64 COMPLEX128"
DTYPES = {getattr(TensorProto, name) for name in NAMES.split()}
# Their expected values come from NumPy's generator, and ONNX leaves an engine's own numbers open.
RANDOM_OPS = {"Bernoulli", "RandomUniformLike"}
VERDICTS = ("passed", "refused", "rounding", "wrong")
# Its input is -1 + 2^-53, which is -1 in float32.
NEEDS_DOUBLES = "test_log1p_near_negative_one_float64"
MARK = "<!-- The rest is written by tools/onnx_conformance.py. -->"


def counts(case: Any) -> bool:
    ports = [*case.model.graph.input, *case.model.graph.output]
    is_training = "training" in case.name or any("training" in node.domain for node in case.model.graph.node)
    return not is_training and all(port.type.tensor_type.elem_type in DTYPES for port in ports)


@functools.cache
def node_tests() -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node") if counts(case)}


def op_of(name: str) -> str:
    """An expanded test spells its op out in others, and counts with that op."""
    nodes = node_tests().get(name.partition("_expanded")[0], node_tests()[name]).model.graph.node
    return str(nodes[-1].op_type)


def as_array(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def difference(case: Any, actual: Any, expected: Any) -> str | None:
    rtol, atol = case.rtol, case.atol
    if expected.dtype.name == "bfloat16":
        # As in ONNX's own runner. Pumice gives NumPy such a result in float32.
        expected, rtol = expected.astype(np.float32), max(rtol, 2**-6)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)}, expected {expected.dtype}{list(expected.shape)}"
    if any(node.op_type in RANDOM_OPS for node in case.model.graph.node):
        is_right = np.isin(actual, (0, 1)) if "bernoulli" in case.name else np.isfinite(actual)
    elif expected.dtype.kind in "fc":
        is_right = np.isclose(actual.astype(np.complex128), expected, rtol, atol, equal_nan=True)
    else:
        is_right = actual == expected
    if is_right.all():
        return None
    return f"{(~is_right).sum()} of {is_right.size} differ: {actual[~is_right][:3]}, expected {expected[~is_right][:3]}"


def differs_by_rounding(actual: Any, expected: Any) -> bool:
    """Within two units in the last place of the largest element."""
    if expected.dtype not in (np.float16, np.float32, np.float64) or actual.shape != expected.shape:
        return False
    unit = np.finfo(np.float16 if expected.dtype == np.float16 else np.float32).eps * np.abs(expected).max()
    return bool(np.allclose(actual.astype(np.float64), expected, rtol=0, atol=2 * unit))


@functools.cache
def open_device(name: str | None) -> pumice.Device:
    return pumice.Device(name, cache_dir="")


def judge(name: str, device: str | None) -> tuple[str, str]:
    case = node_tests()[name]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        onnx.save(case.model, path)
        try:
            model = pumice.load(path, device=open_device(device))
            for inputs, outputs in case.data_sets:
                results = model(*map(as_array, inputs))
                for actual, expected in zip(results if len(outputs) > 1 else [results], outputs, strict=True):
                    if fault := difference(case, actual, as_array(expected)):
                        is_near = differs_by_rounding(actual, as_array(expected)) or name == NEEDS_DOUBLES
                        return "rounding" if is_near else "wrong", fault
        except pumice.UnsupportedError as error:
            return "refused", " ".join(str(error).partition("model.onnx': ")[2].split())
        except Exception as error:
            return "wrong", f"{type(error).__name__}: {error}"
    return "passed", ""


def table(verdicts: dict[str, str], device: str) -> str:
    by_op: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, verdict in verdicts.items():
        by_op[op_of(name)][verdict] += 1
    total = Counter(verdicts.values())
    whole = sorted(op for op, seen in by_op.items() if seen["passed"] == seen.total())
    lines = [
        f"Measured on {device} with onnx {onnx.__version__}: {total['passed']} of {total.total()} tests pass "
        f"({total['passed'] / total.total():.1%}), {total['refused']} are refused, {total['rounding']} miss "
        f"by rounding, and {total['wrong']} are wrong.",
        "",
        "| Op | Passed | Refused | Rounding | Wrong |",
        "|---|--:|--:|--:|--:|",
        f"| The {len(whole)} ops below | {sum(by_op[op].total() for op in whole)} | 0 | 0 | 0 |",
    ]
    for op in sorted(set(by_op) - set(whole)):
        lines.append(f"| `{op}` | {' | '.join(str(by_op[op][verdict]) for verdict in VERDICTS)} |")
    return "\n".join([*lines, "", "Every test of these passes: " + ", ".join(f"`{op}`" for op in whole) + ".", ""])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of tests, with * as a wildcard")
    parser.add_argument("--device", help="an index, a part of a name, or 'reference'")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--write", type=Path, metavar="PAGE", help="replace the table at the end of this page")
    arguments = parser.parse_args()
    names = [name for name in node_tests() if any(fnmatch.fnmatch(name, word) for word in arguments.patterns)]
    verdicts = {}
    with concurrent.futures.ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork")) as pool:
        results = pool.map(functools.partial(judge, device=arguments.device), names)
        for name, (verdict, detail) in zip(names, results, strict=True):
            verdicts[name] = verdict
            if verdict != "passed":
                print(f"{name}: {verdict}: {detail}", flush=True)
    text = table(verdicts, open_device(arguments.device).info.name)
    print(text.partition("\n")[0])
    if arguments.write:
        arguments.write.write_text(f"{arguments.write.read_text().partition(MARK)[0]}{MARK}\n\n{text}")
    return int("wrong" in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
