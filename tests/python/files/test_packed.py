"""Packed files give the bits of their source, in the room that the weights take on the device."""

import collections
import dataclasses
import os
import struct
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import pumice
from conftest import ROOT, command, report, save
from models import llama
from models.cases import Lambda
from onnx_files import write_onnx
from packed_models import Everything, calls_of_everything
from pte_models import SHARING

FIXTURES = ROOT / "tests/fixtures"


def repacked(model, device, **options):
    model.save("model.pumice")
    return pumice.load("model.pumice", device=device, **options)


def network():
    layers = [nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 512)]
    module = nn.Sequential(*layers, nn.LayerNorm(512), nn.Linear(512, 256)).eval()
    nn.init.uniform_(module[1].running_var, 0.5, 2)
    return module, torch.randn(2, 32, 6, 6)


ROUNDINGS = {
    "fp32": {},
    "fp16": {"precision": "fp16"},
    "fp32-int8": {"weights": "int8"},
    "fp16-int4": {"precision": "fp16", "weights": "int4", "keep_fp32": ["6"]},
}


@pytest.mark.parametrize("name", ROUNDINGS)
def test_same_bits_and_no_more_room(device, name):
    module, x = network()
    source = pumice.compile(module, x, device=device, **ROUNDINGS[name])
    packed = repacked(source, device)
    assert torch.equal(packed(x), source(x))
    assert os.path.getsize("model.pumice") < 1.05 * source.summary().weight_bytes
    packed.save("again.pumice")
    assert torch.equal(pumice.load("again.pumice", device=device)(x), source(x))


@pytest.mark.parametrize("gpu", ["android-baseline", "adreno740", "nvidia-h100"])
def test_each_gpu_plans_as_for_the_source(gpu):
    sizes = llama.Sizes(layers=1, width=256, hidden=512, heads=4, key_heads=2, vocabulary=300, slots=4096)
    module = llama.Llama(sizes)
    for buffer in module.buffers():
        if buffer.dim() > 2:
            buffer.zero_()
    path = save("llama.pt2", module, torch.zeros(1, 1, dtype=torch.long), torch.tensor([3]))
    command("pack", path, "--precision", "fp16", "--weights", "int4", "--output", "llama.pumice")
    source = pumice.load(path, target=gpu, precision="fp16", weights="int4").summary()
    packed = pumice.load("llama.pumice", target=gpu).summary()
    assert (packed.plan_hash, packed.weight_bytes) == (source.plan_hash, source.weight_bytes)
    assert os.path.getsize("llama.pumice") < 1.05 * packed.weight_bytes < packed.state_bytes


def test_loops_and_sizes_from_data_at_fp16(device):
    class Filter(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(128, 128), nn.Linear(128, 128)

        def forward(self, x):
            step = lambda count, y: (count + 1, self.first(y).tanh())  # noqa: E731
            _, y = torch.while_loop(lambda count, _: count < 3, step, (torch.tensor(0), x))
            return self.second(y[y[:, 0] > 0])

    x = torch.randn(9, 128)
    with torch.no_grad():
        source = pumice.compile(Filter().eval(), x, device=device, precision="fp16")
    assert torch.equal(repacked(source, device)(x), source(x))
    assert os.path.getsize("model.pumice") < 0.6 * 2 * 128 * 128 * 4


@pytest.mark.parametrize("is_fixture", [False, True], ids=["new", "version-1"])
@torch.no_grad()
def test_every_primitive_matches_pytorch(is_fixture):
    module, (example, shapes, calls) = Everything().eval(), calls_of_everything()
    if is_fixture:
        model = pumice.load(FIXTURES / "packed/1/everything.pumice", device="reference")
        assert model.attachment("labels.txt") == "basalt\n\N{ROCK}\n".encode()
    else:
        model = repacked(pumice.compile(module, example, shapes, device="reference"), "reference")
    for call in calls:
        actual, expected = model(*call), module(*call)
        assert 0 <= actual.pop("noise") < 1
        del expected["noise"]
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    with pytest.raises(pumice.InvalidArgumentError, match="rows"):
        model(torch.zeros(99, 8), torch.tensor([0]))


def test_rounded_weights_of_version_1_keep_their_values():
    model = pumice.load(FIXTURES / "packed/1/rounded.pumice", device="reference")
    weight = ((torch.arange(64 * 64) * 7 % 16 - 8) / 8).view(64, 64)
    torch.testing.assert_close(model(torch.eye(64)), (weight.T, weight[:8, :8].T))


def test_nesting_survives_even_with_classes_that_a_file_cannot_name(device):
    @dataclasses.dataclass
    class Pair:
        low: torch.Tensor
        high: torch.Tensor

    torch.export.register_dataclass(Pair)
    Named = collections.namedtuple("Named", "sum none")
    module = Lambda(lambda x: {"pair": Pair(x["a"] - 1, x["a"] + 1), "named": [Named(x["a"] + x["b"].low, None)]})
    a = torch.ones(2)
    source = pumice.compile(module, ({"a": a, "b": Pair(a * 2, a * 3)},), device=device)
    assert source({"a": a, "b": Pair(a, a)})["pair"].high.tolist() == [2, 2]
    result = repacked(source, device)({"a": a, "b": (a * 4, a)})
    torch.testing.assert_close(result, {"pair": (a - 1, a + 1), "named": [(a * 5, None)]})


def test_methods_share_weights_and_state(device):
    path = FIXTURES / "executorch/1.4/shared.pte"
    names = list(SHARING)
    source = pumice.load(path, device=device, method=names[0])
    packed = repacked(source, device)
    pairs = [(source, packed), *((source.method(name), packed.method(name)) for name in names[1:])]
    for first, second in pairs * 2:
        inputs = [np.ones(spec.shape, spec.dtype) for spec in first.inputs]
        np.testing.assert_equal(second(*inputs), first(*inputs))
    source.save("one.pumice", methods=[names[1]])
    with pytest.raises(pumice.InvalidArgumentError, match=f"has no method '{names[0]}'"):
        pumice.load("one.pumice", device=device, method=names[0])


def test_command_packs_onnx_with_attachments():
    write_onnx("(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }", "model.onnx")
    Path("labels.txt").write_bytes(b"a\r\n\0\xff")
    Path("empty").touch()
    words = ["pack", "model.onnx", "--precision", "fp16", "--attach", "labels.txt", "--attach", "other=empty"]
    assert report(*words, "-o", "out/model.pumice")["bytes"] == os.path.getsize("out/model.pumice")
    described = report("inspect", "out/model.pumice")
    assert (described["precision"], described["attachments"]) == ("fp16", ["labels.txt", "other"])
    assert "not run at fp32" in command("inspect", "out/model.pumice", "--precision", "fp32").stderr
    with pytest.warns(UserWarning, match="not run at fp32"):
        model = pumice.load("out/model.pumice", device="reference", precision="fp32")
    assert (model.attachment("labels.txt"), model.attachment("other")) == (b"a\r\n\0\xff", b"")
    assert model(b=np.ones(3, np.float32), a=np.zeros(3, np.float32)).tolist() == [-1] * 3
    with pytest.raises(pumice.InvalidArgumentError, match=r"no attachment 'x'; it has labels\.txt, other"):
        model.attachment("x")
    assert "would be lost" in command(*words, "-o", "model.onnx", status=2).stderr
    assert "attachment gone" in command(*words, "--attach", "gone", "-o", "x.pumice", status=2).stderr


def test_damage_is_named(device):
    module, x = network()
    pumice.compile(module, x, device="reference", weights="int8").save("model.pumice")
    whole = Path("model.pumice").read_bytes()

    def flipped(at):
        return whole[:at] + bytes([whole[at] ^ 1]) + whole[at:][1:]

    later = whole[:8] + struct.pack("<Q", 2) + whole[16:]
    for contents, cause in [(whole[:-9], "cut off"), (flipped(-50), "checksum of its index"), (later, "version 2")]:
        Path("bad.pumice").write_bytes(contents)
        with pytest.raises(pumice.Error, match=cause):
            pumice.load("bad.pumice", device=device)
    Path("bad.pumice").write_bytes(flipped(len(whole) // 2))
    assert "checksum of its" in command("check", "bad.pumice", status=2).stderr
    assert "checksum of its" in command("pack", "bad.pumice", "-o", "new.pumice", status=2).stderr
    with pytest.raises(pumice.InvalidArgumentError, match="`weights` cannot be changed"):
        pumice.load("model.pumice", device=device, weights="int4")


def test_a_failed_save_leaves_the_old_file():
    cancel = threading.Event()
    model = pumice.compile(*network(), device="reference", cancel=cancel)
    Path("out").mkdir()
    Path("out/model.pumice").write_text("old")
    cancel.set()
    with pytest.raises(pumice.CancelledError):
        model.save("out/model.pumice")
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"]
