"""Writes the first inputs of each fuzzer into a folder of its name, below the folder that is given."""

import importlib
import io
import json
import re
import struct
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZES = [
    "Add(Mul(Integer(2), Symbol('s0', positive=True, integer=True)), Integer(-1))",
    "FloorDiv(Pow(Symbol('s1'), Integer(2)), Mod(Symbol('s0'), Integer(3)))",
    "TruncToInt(Mul(Float('0.5', precision=53), ToFloat(Max(Symbol('s0'), Min(Symbol('s1'), Integer(4))))))",
    "CeilToInt(IntTrueDiv(PythonMod(Symbol('s0'), Integer(7)), Rational(3, 2)))",
    "L['x'].size()[0] % 2 == 0 and not (max(1, L['x'].size()[1] // 4) != 3 or -L['x'].size()[0] ** 2 <= 9)",
    "math.floor(L['x'].size()[0] / 3) >= math.trunc(0.5 * float(L['x'].size()[1]))",
]


class Holder(nn.Module):
    total: Tensor

    def __init__(self, function: Callable[["Holder", Tensor], object]) -> None:
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.ones(2, 2, 3, 3))
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x: Tensor) -> object:
        return self.function(self, x)


FUNCTIONS: list[Callable[[Holder, Tensor], object]] = [
    lambda m, x: F.max_pool2d(F.conv2d(x, m.weight, None, 1, 1), 2).relu_(),
    lambda m, x: F.avg_pool2d(F.conv_transpose2d(x, m.weight, None, 2, 1, 1), 3, 2, 1, True),
    lambda m, x: F.layer_norm(F.scaled_dot_product_attention(x, x, x, is_causal=True), [4]).softmax(1),
    lambda m, x: F.interpolate(F.pad(x, (1, 2, 0, 1), "reflect"), (5, 7), mode="bilinear"),
    lambda m, x: torch.cat([x.permute(0, 2, 3, 1).reshape(-1, 2)[1::2], x.new_ones(1, 2)]).split([1, 1], 1),
    lambda m, x: m.total.add_(x.sum((0, 1, 2))).unfold(0, 2, 1).repeat(2, 1).roll(1, 0),
    lambda m, x: x.gather(2, x.topk(2, 2).indices).cumsum(1).flip(2).to(torch.int32),
    lambda m, x: x[x > 0].sum() + torch.arange(1, 9, 2),
    lambda m, x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y * 2, (x,)),
    lambda m, x: torch.einsum("bchw,bdhw->bcd", x, x).tril(1).index_fill(1, torch.tensor([0]), 2.0),
    lambda m, x: F.pixel_unshuffle(F.group_norm(x, 2), 2).var((1, 2)) + F.adaptive_avg_pool2d(x, 3).mean(),
]


def archive(function: Callable[[Holder, Tensor], object], dynamic: bool) -> bytes:
    """Without the stack traces and sample inputs, which are most of a small file."""
    saved, slim = io.BytesIO(), io.BytesIO()
    shapes = ({0: torch.export.Dim.AUTO},) if dynamic else None
    torch.export.save(torch.export.export(Holder(function), (torch.ones(3, 2, 4, 4),), dynamic_shapes=shapes), saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(slim, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith(".json"):
                tree = json.loads(
                    content, object_hook=lambda node: node | {"metadata": {}} if "metadata" in node else node
                )
                content = json.dumps(tree, separators=(",", ":")).encode()
            if "sample_inputs" not in name:
                target.writestr(name, content)
    return slim.getvalue()


def array(dtype: str, order: str, version: int) -> bytes:
    file = io.BytesIO()
    values = np.arange(6).reshape(2, 3).astype(dtype)
    np.lib.format.write_array(file, np.asfortranarray(values) if order == "F" else values, (version, 0))
    return file.getvalue()


def delegates_in(program: bytes, tag: bytes) -> Iterator[bytes]:
    for header in re.finditer(rb"\0{4}" + tag + b".{22}", program, re.DOTALL):
        constants_at, constants_size = struct.unpack_from("<IQ", header[0], 18)
        yield program[header.start() : header.start() + constants_at + constants_size]


def blobs_in(program: bytes) -> Iterator[bytes]:
    yield from delegates_in(program, b"VH00")
    yield from re.findall(rb"PMCE.*?PK\x05\x06.{18}", program, re.DOTALL)


def onnx_models() -> Iterator[bytes]:
    """ONNX's node tests, as they are and with their integer inputs made constants, and the tests' own single nodes."""
    from onnx import numpy_helper

    from onnx_conformance import as_array, node_tests

    for case in (case for name, case in node_tests().items() if "expanded" not in name):
        yield case.model.SerializeToString()
        for port, value in zip(case.model.graph.input, map(as_array, case.data_sets[0][0]), strict=True):
            if value.dtype == np.int64 or value.size < 9:
                case.model.graph.initializer.append(numpy_helper.from_array(value, port.name))
            else:
                port.type.tensor_type.shape.dim[0].dim_param = "n"
        yield case.model.SerializeToString()
    yield from (
        case.values[0].SerializeToString() for case in importlib.import_module("ops.test_onnx_ops").SINGLE_NODES
    )


def main() -> None:
    fixtures = Path(__file__).parents[1] / "tests" / "fixtures"
    programs = [path.read_bytes() for path in sorted(fixtures.rglob("*.pte"))]
    data_files = sorted(fixtures.rglob("*.ptd"))
    seeds = {
        "sizes": [text.encode() for text in SIZES],
        "npy": [array("<f4", "C", 1), array(">i8", "F", 2), array("|b1", "F", 3), array(">f2", "C", 1)],
        "pt2": [archive(function, number % 2 == 0) for number, function in enumerate(FUNCTIONS)],
        "pte": programs + [path.with_suffix(".pte").read_bytes() + b"DATA" + path.read_bytes() for path in data_files],
        "blob": [blob for program in programs for blob in blobs_in(program)],
        "xnnpack": [blob for program in programs for blob in delegates_in(program, b"XH00")],
        "packed": [path.read_bytes() for path in sorted(fixtures.rglob("*.pumice"))],
        "onnx": [model for model in onnx_models() if len(model) < 2500],
    }
    seeds["onnx_lowering"] = seeds["onnx"]
    for name, inputs in seeds.items():
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(inputs):
            (folder / f"seed{number}").write_bytes(content)


if __name__ == "__main__":
    main()
