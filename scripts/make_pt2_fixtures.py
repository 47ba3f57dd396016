#!/usr/bin/env python3
"""Writes tests/fixtures/torch/<release>.zip with the PyTorch that is installed. Run it once for each release."""

import io
import sys
import zipfile
from pathlib import Path

import torch

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.insert(0, str(TESTS / "python"))
import pt2_models  # noqa: E402

RELEASE = ".".join(torch.__version__.split(".")[:2])


def saved(name: str) -> bytes:
    _, runs, axis = pt2_models.MODELS[name]
    shapes = None if axis is None else [{axis: torch.export.Dim("size", max=12)} for _ in runs[0]]
    program = torch.export.export(pt2_models.build(name), runs[0], dynamic_shapes=shapes)
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # It names this machine's folders.
    content = io.BytesIO()
    torch.export.save(program, content)
    return content.getvalue()


if __name__ == "__main__":
    path = TESTS / "fixtures" / "torch" / f"{RELEASE}.zip"
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for name in pt2_models.MODELS:
            archive.writestr(f"{name}.pt2", saved(name))
