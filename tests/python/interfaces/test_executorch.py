"""The partitioner, and the backend inside ExecuTorch's own runtime."""

import logging
from pathlib import Path

import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops as exir_ops
from executorch.runtime import Runtime
from test_pte import RELEASES, each_file
from torch import nn
from torch.utils._pytree import tree_leaves

import pte_models
import pumice
from eager import export
from pumice.executorch import PumicePartitioner, register_backend

register_backend()


def lowered(program, *arguments, then=(), **options):
    """The file's bytes, and the names of the calls in its method."""
    edge = to_edge_transform_and_lower(program, partitioner=[PumicePartitioner(*arguments, **options), *then])
    nodes = [node for node in edge.exported_program().graph.nodes if node.op == "call_function"]
    return edge.to_executorch().buffer, [node.target.__name__ for node in nodes if node.target.__name__ != "getitem"]


def assert_matches(file, module, runs, device=None, tolerance=1e-4):
    """In ExecuTorch's runtime and, given a device, in Pumice alone."""
    method = Runtime.get().load_program(file).load_method("forward")
    models = [method.execute]
    if device:
        Path("model.pte").write_bytes(file)
        alone = pumice.load("model.pte", device=device)
        models.append(lambda inputs: alone(*inputs))
    for inputs in runs:
        expected = tree_leaves(module(*inputs))
        for model in models:
            actual = tree_leaves(model(inputs))
            torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_stride=False)


@each_file("1.0/*-vulkan", f"{RELEASES[-1].name}/*-vulkan", "*/*-pumice")
def test_existing_files_run_in_the_runtime(path):
    name = path.stem.split("-")[0]
    assert_matches(path.read_bytes(), pte_models.build(name), pte_models.MODELS[name][1])


def test_a_dynamic_transformer_is_one_part(device):
    runs = pte_models.MODELS["transformer"][1]
    module = pte_models.build("transformer")
    file, calls = lowered(export(module, *runs[0], dynamic=[{1: torch.export.Dim("n", max=12)}]))
    assert calls == ["executorch_call_delegate"]
    assert_matches(file, module, runs, device)


def test_a_buffer_lives_in_its_part_with_its_first_value(device):
    module = pte_models.build("counter")
    module.cache.fill_(3)
    runs = pte_models.MODELS["counter"][1]
    assert_matches(lowered(export(module, *runs[0]))[0], module, runs, device)


def test_a_custom_op_stays_on_the_cpu(caplog):
    from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401

    def function(x):
        return torch.ops.llama.fast_hadamard_transform((x * 2).tanh()).relu() + 1

    x = torch.randn(3, 16)
    file, calls = lowered(export(function, x))
    assert calls == ["executorch_call_delegate", "llama.fast_hadamard_transform.default", "executorch_call_delegate"]
    assert "fast_hadamard_transform is not delegated to Pumice (1 calls): no such op" in caplog.text
    assert_matches(file, function, [(x,)])


def test_parts_take_derived_sizes_and_channels_last(device):
    def function(x):
        pooled = nn.functional.max_pool2d(x, 2).cos()
        return pooled.sum(3) / pooled.shape[3], pooled + 1

    runs = [(torch.randn(1, 3, 4, n).contiguous(memory_format=torch.channels_last),) for n in (8, 13)]
    program = export(function, *runs[0], dynamic=[{3: torch.export.Dim.DYNAMIC(min=4, max=16)}])
    file, calls = lowered(program, operator_blocklist=[exir_ops.edge.aten.cos.default])
    assert calls.count("executorch_call_delegate") == 2
    assert_matches(file, function, runs, device)


@pytest.mark.parametrize(
    "lists",
    [
        {"operator_allowlist": [exir_ops.edge.aten.relu.default]},
        {"nn_module_allowlist": ["ReLU"]},
        {"nn_module_blocklist": ["activation.Tanh"]},
    ],
    ids=lambda lists: next(iter(lists)),
)
def test_lists(lists, caplog):
    program = export(nn.Sequential(nn.ReLU(), nn.Tanh()), torch.randn(4))
    result = PumicePartitioner(**lists).partition(program)
    tagged = [node.name for node in result.tagged_exported_program.graph.nodes if "delegation_tag" in node.meta]
    assert tagged == ["relu"]
    assert next(iter(lists)) in caplog.text


def test_xnnpack_takes_what_is_left():
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    module, x = nn.Sequential(nn.Softplus(), nn.Linear(4, 4)).requires_grad_(False), torch.randn(2, 4)
    file, calls = lowered(export(module, x), nn_module_blocklist=["Linear"], then=[XnnpackPartitioner()])
    assert calls == ["executorch_call_delegate"] * 2 and b"XnnpackBackend" in file
    assert_matches(file, module, [(x,)])


def test_options(caplog, device):
    with pytest.raises(pumice.InvalidArgumentError, match="no option 'force_f16'"):
        PumicePartitioner({"force_f16": True})
    module, x = nn.Linear(64, 4).requires_grad_(False), torch.randn(8, 64)
    with caplog.at_level(logging.WARNING):
        file, _ = lowered(export(module, x), {"force_fp16": True, "texture_limits": (2048, 2048, 2048)})
    assert "texture_limits has no effect" in caplog.text
    assert_matches(file, module, [(x,)], device, tolerance=1e-2)
    with pytest.raises(AssertionError):
        assert_matches(file, module, [(x,)], tolerance=1e-6)

    newer = file.replace(b"PMCE\x01", b"PMCE\x02")
    Path("newer.pte").write_bytes(newer)
    with pytest.raises(pumice.UnsupportedError, match="version 2"):
        pumice.load("newer.pte", device=device)
    with pytest.raises(RuntimeError):
        Runtime.get().load_program(newer).load_method("forward")


def test_dispatches_reach_the_etdump_and_state_survives():
    from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc

    file = (RELEASES[-1] / "counter-vulkan.pte").read_bytes()
    program = Runtime.get().load_program(file, enable_etdump=True, debug_buffer_size=1 << 16)
    method, module = program.load_method("forward"), pte_models.build("counter")
    for inputs in pte_models.MODELS["counter"][1]:
        torch.testing.assert_close(method.execute(inputs)[0], module(*inputs))
    program.write_etdump_result_to_file("model.etdump", "debug.bin")
    run = deserialize_from_etdump_flatcc(Path("model.etdump").read_bytes()).run_data[-1]
    events = {e.profile_event.delegate_debug_id_str: e.profile_event for e in run.events if e.profile_event}
    dispatches = [event for name, event in events.items() if name and name[0].isdigit()]
    assert "PUMICE_EXECUTE" in events and dispatches
    assert all(event.end_time > event.start_time for event in dispatches)
