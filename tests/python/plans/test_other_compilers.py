"""A slice of kernels, held against the compilers of GPUs that are not here.

Debian's stable suite pins Mesa's version. On x86-64 it has the drivers for AMD and Intel alone.
"""

import json
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from conftest import PROGRAM, ROOT, command, save
from kernel_statistics import compile_model
from stubs.drivers import STUBS, Mesa
from stubs.statistics import instructions_per_fma, weighted_mean

pytestmark = pytest.mark.skipif(
    not shutil.which("apt-get") or platform.machine() != "x86_64",
    reason="the compilers come from Debian's x86-64 packages",
)


class Mixed(nn.Module):
    """A convolution, a depthwise one, a norm, attention and a linear layer."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(3, 64, 3, 2, 1), nn.ReLU(), nn.Conv2d(64, 64, 3, 1, 1, groups=64), nn.Conv2d(64, 256, 3, 2, 1)
        )
        self.norm, self.linear = nn.LayerNorm(256), nn.Linear(256, 1024)

    def forward(self, x):
        heads = self.norm(self.convolutions(x).flatten(2).mT).unflatten(2, (4, 64)).transpose(1, 2)
        return F.gelu(self.linear(F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(2)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(tmp_path_factory.mktemp("mixed") / "mixed.pt2", Mixed(), torch.ones(1, 3, 108, 108))


@pytest.mark.parametrize("gpu", ["amd-navi21", "amd-navi31", "intel-tgl"])
def test_no_kernel_spills(model, gpu):
    mesa = Mesa(STUBS[gpu], "trixie", ROOT / ".env/mesa")
    assert gpu.startswith(json.loads(mesa.run(PROGRAM, "devices", "--json"))[0]["family"])
    for options in (["--precision", "fp32"], ["--precision", "fp16"], ["--precision", "fp16", "--weights", "int4"]):
        kernels = compile_model(mesa, [PROGRAM, "inspect", model, "--target", gpu, *options])
        assert len(kernels) >= 6 and [kernel for kernel in kernels if kernel.spills] == []
        assert weighted_mean(kernels, "registers") > 0


def test_a_model_with_assertions_loads_on_a_stub():
    path = save("lookup.pt2", nn.Embedding(10, 8), torch.zeros(3, dtype=torch.int64))
    mesa = Mesa(STUBS["amd-navi21"], "trixie", ROOT / ".env/mesa")
    (dispatch, *_) = json.loads(mesa.run(PROGRAM, "profile", path, "--repeat", "1", "--json"))["dispatches"]
    assert dispatch["registers"] > 0 and dispatch["spills"] == 0


def test_apples_kernels_become_metal_with_no_unoptimised_call(model):
    command("inspect", model, "--target", "apple-m1-moltenvk", "--precision", "fp16", "--dump", "dump")
    kernels = list(Path("dump").glob("*.spv"))
    assert len(kernels) >= 6
    for kernel in kernels:
        metal = subprocess.check_output(["spirv-cross", "--msl", "--msl-version", "20200", kernel], text=True)
        assert "kernel void" in metal and "spvFMul" not in metal and "spvFAdd" not in metal


def test_only_innermost_loops_count():
    inner = "FMA.v2f16 a\nFMA.f32 b\nIADD c\nBRANCHZ.eq 0x0, offset:-4\n"
    assert instructions_per_fma(f"=== Assembly\nMOV a\n{inner}\nFMA.f32 d\nBRANCHZ.eq 0x0, offset:-7\n") == 4 / 3
