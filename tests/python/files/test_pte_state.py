"""Mutable buffers in .pte files: within delegates, and shared between methods."""

from pathlib import Path

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass

import pumice
from conftest import ROOT
from pte_models import SHARING, Step, crossed, crossed_by_shape, feeding, feeding_program, noise, sharing_programs
from pumice.executorch import PumicePartitioner

FIXTURES = ROOT / "tests/fixtures/executorch/1.4"
SHARED = FIXTURES / "shared.pte"


def write(programs, partitioner=None, shares=False, names=False):
    planning = MemoryPlanningPass(share_mutable_buffers=shares)
    config = ExecutorchBackendConfig(memory_planning_pass=planning, emit_mutable_buffer_names=names)
    edge = to_edge_transform_and_lower(programs, partitioner=partitioner and [partitioner()])
    Path("model.pte").write_bytes(edge.to_executorch(config).buffer)
    return "model.pte"


def assert_share(methods, tolerance=1e-6):
    """Calls them in turn, as PyTorch does on one buffer."""
    module = Step(None, cache=torch.zeros(2))
    for turn, name in enumerate([*methods, *reversed(methods), *methods]):
        x = noise(2, seed=turn)
        torch.testing.assert_close(methods[name](x), SHARING[name](module, x), atol=tolerance, rtol=tolerance)


def open_methods(path, first, *others, **options):
    model = pumice.load(path, method=first, **options)
    return {first: model} | {name: model.method(name) for name in others}


@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}, {"device": "reference"}], ids=str)
def test_methods_share_planned_state(device, options):
    methods = open_methods(SHARED, "read", "add", "write", **{"device": device} | options)
    restarts = [methods["read"].reset, methods["add"].reset]
    if "device" not in options:
        restarts.append(lambda: methods["write"].check(repeat=1))
    for restart in restarts:
        assert_share(methods, 1e-2 if "precision" in options else 1e-6)
        restart()
    del methods["read"]
    assert_share(methods, 1e-2)


def test_a_later_method_finds_the_state_and_a_separate_load_does_not(device):
    x = noise(2)
    writer = pumice.load(SHARED, method="write", device=device)
    writer(x)
    torch.testing.assert_close(writer.method("read")(x), x * x)
    assert not pumice.load(SHARED, method="read", device=device)(x).any()
    assert writer.method("get_length")() == 7
    with pytest.raises(pumice.InvalidArgumentError, match="no method 'other'"):
        writer.method("other")


def test_methods_share_nothing_unless_planned_to(device):
    methods = open_methods(write(sharing_programs("write", "add")), "write", "add", device=device)
    methods["write"](noise(2))
    torch.testing.assert_close(methods["add"](torch.ones(2)), torch.full((2,), 2.0))


@pytest.mark.parametrize(("names", "has_names"), [(("add", "read"), False), (("write", "add", "read"), True)])
def test_pumice_delegates_share_by_name(device, names, has_names):
    path = write(sharing_programs(*names), PumicePartitioner, shares=True, names=has_names)
    assert_share(open_methods(path, *names, device=device))


def test_sharing_that_a_delegate_hides_is_refused(device):
    unnamed = write(sharing_programs("write", "add"), PumicePartitioner, shares=True)
    for path, names in [(FIXTURES / "shared_vulkan.pte", ("add", "read")), (unnamed, ("write", "add"))]:
        for order in (names, names[::-1]):
            with pytest.raises(pumice.UnsupportedError, match=r"share_mutable_buffers.*no partitioner"):
                open_methods(path, *order, device=device)


def assert_steps(path, step, device):
    model, module = pumice.load(path, device=device), feeding(step)
    for seed in range(4):
        torch.testing.assert_close(model(noise(4, 8, seed=seed)), module(noise(4, 8, seed=seed)))


def test_buffers_that_feed_each_other(device):
    assert_steps(FIXTURES / "crossed_by_shape.pte", crossed_by_shape, device)
    with pytest.raises(pumice.UnsupportedError, match=r"shape \[4, 8\].*PumicePartitioner or no partitioner"):
        pumice.load(FIXTURES / "crossed.pte", device=device)
    for remedy in (PumicePartitioner, None):
        assert_steps(write(feeding_program(crossed), remedy), crossed, device)
