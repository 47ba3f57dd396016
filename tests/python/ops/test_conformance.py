"""A seeded slice of PyTorch's OpInfo samples. `python tools/conformance` runs them all."""

import random

import pytest
import torch

from conformance import report
from conformance.aliasing import written_cases
from conformance.judge import fault
from conformance.samples import DTYPES, cases, is_core, operators
from conformance.sweep import Sweep
from eager import devices


def run_slice(names, exports):
    """Three samples of each op in one of its dtypes."""
    results = {}
    for name in names:
        supported = [dtype for dtype in DTYPES if DTYPES[dtype] in operators()[name].supported_dtypes("cpu")]
        if supported:
            dtype = random.Random(name).choice(supported)
            for device in devices():
                results[name, dtype, device] = Sweep(device, exports, most=3).run(name, dtype)
    wrong = [(*key, note) for key, tally in results.items() for verdict, note in tally.notes if verdict == "wrong"]
    assert not wrong
    return report.total(results.values())


def test_core_ops(tmp_path):
    counts = run_slice(filter(is_core, operators()), tmp_path)
    assert counts["passed"] > 300
    assert counts["passed"] >= 0.98 * (counts["passed"] + counts["refused"])


def test_other_ops(tmp_path):
    names = random.Random(0).sample([name for name in operators() if not is_core(name)], 80)
    assert run_slice(names, tmp_path)["passed"] > 100


@pytest.mark.parametrize("name", ["add", "sort"])
def test_the_judge_notices_a_wrong_result(name):
    case = next(case for case in cases(name, "float32", None, 0) if case.tensors()[0].numel() > 5)
    *rest, last = case.expected()
    assert fault(case, [*rest, last]) is None
    for wrong in (last.flatten().roll(1).view_as(last), last.to(torch.int16), last[None]):
        assert fault(case, [*rest, wrong])


# The ops that view their input for some arguments or layouts, and copy it for others.
@pytest.mark.parametrize("name", ["einsum", "ravel", "cartesian_prod", "flatten", "reshape", "contiguous", "to"])
def test_writes_to_results_reach_the_same_inputs(name, tmp_path):
    tally = Sweep(devices()[0], tmp_path, most=2, aliasing=True).run(name, "float32")
    assert not tally.notes
    assert tally.counts["passed"] >= 6


def test_the_judge_notices_a_copy_in_place_of_a_view():
    case = next(case for case in written_cases("t", "float32", None, 0) if case.tensors()[0].numel() > 1)
    written_input, result = case.expected()
    assert fault(case, [written_input, result]) is None
    assert fault(case, [case.tensors()[0], result])
