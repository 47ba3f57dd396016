#!/usr/bin/env python3
"""Runs the operator tests in the installed ExecuTorch's `backends/test/suite` on Pumice. Arguments go to pytest.

The suite's own runner allows an error of 0.1, and passes a case of which nothing was delegated. Here each model of a
case must be delegated whole by `PumicePartitioner`, run in ExecuTorch's runtime, and match PyTorch within 1e-3.
"""

import copy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import executorch
import pytest
import torch
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves

from pumice.executorch import PumicePartitioner, register_backend

TOLERANCE = 1e-3


class Runner:
    _flow = SimpleNamespace(quantize=False)

    def lower_and_run_model(self, model: torch.nn.Module, inputs: Any, dynamic_shapes: Any = None, **_: Any) -> None:
        try:
            with torch.no_grad():
                expected = tree_leaves(copy.deepcopy(model).eval()(*copy.deepcopy(inputs)))
        except RuntimeError as error:
            pytest.skip(f"PyTorch refuses the case: {error}")
        program = torch.export.export(model.eval(), copy.deepcopy(inputs), dynamic_shapes=dynamic_shapes)
        config = EdgeCompileConfig(_check_ir_validity=False)  # As in the suite's own runner.
        edge = to_edge_transform_and_lower(program, partitioner=[PumicePartitioner()], compile_config=config)
        calls = {node.target.__name__ for node in edge.exported_program().graph.nodes if node.op == "call_function"}
        assert calls - {"getitem"} == {"executorch_call_delegate"}, f"not delegated whole: {calls}"
        file = edge.to_executorch().buffer  # The runtime borrows it.
        method = Runtime.get().load_program(file).load_method("forward")
        # The new values of inputs that the model changes come first.
        actual = method.execute(tree_leaves(inputs))[-len(expected) :]
        torch.testing.assert_close(list(actual), expected, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)


class Plugin:
    @pytest.fixture
    def test_runner(self) -> Runner:
        torch.manual_seed(0)
        return Runner()


def main() -> int:
    register_backend()
    tests = next(path for root in executorch.__path__ for path in Path(root).glob("backends/test/suite/operators"))
    flags = ["--noconftest", "-c", "/dev/null", f"--rootdir={tests}", "--disable-warnings"]
    flags += ["-p", "no:cacheprovider", "-p", "no:logging"]
    return pytest.main([str(tests), *flags, "--import-mode=importlib", "-q", "--tb=line", *sys.argv[1:]], [Plugin()])


if __name__ == "__main__":
    sys.exit(main())
