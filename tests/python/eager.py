"""Holds exported functions against eager PyTorch, on the reference and on the device under test."""

import os
from functools import cache

import torch
from torch.utils._pytree import tree_map_only

import pumice


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@cache
def devices():
    names = dict.fromkeys(["reference", os.environ.get("PUMICE_TEST_DEVICE") or None])
    return [pumice.Device(name) for name in names]


def cloned(inputs):
    return tree_map_only(torch.Tensor, torch.clone, inputs)


def as_module(function):
    return function if isinstance(function, torch.nn.Module) else Function(function)


def export(function, *inputs, dynamic=None, decompose=False):
    """`dynamic` has an entry for each input."""
    module = as_module(function)
    if dynamic is not None and isinstance(module, Function):
        dynamic = (tuple(dynamic),)
    program = torch.export.export(module, cloned(inputs), dynamic_shapes=dynamic)
    return program.run_decompositions() if decompose else program


def models(function, *inputs, **options):
    """The compiled model on each device."""
    program = export(function, *inputs, **options)
    return [pumice.compile(program, device=device) for device in devices()]


@torch.no_grad()
def assert_matches(function, *inputs, others=(), dynamic=None, decompose=False, **tolerances):
    """Exports on `inputs`, and compares on those and on each of `others`."""
    compiled = models(function, *inputs, dynamic=dynamic, decompose=decompose)
    for given in (inputs, *others):
        expected = function(*cloned(given))
        for model in compiled:
            where = f"on {model.device.name}"
            actual = model(*given)
            torch.testing.assert_close(actual, expected, equal_nan=True, msg=f"{{}}\n{where}".format, **tolerances)
