"""Inputs as NumPy really saves them, seen through a model that returns its input."""

from pathlib import Path

import numpy as np
import pytest
import torch

from conftest import command, save

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("echo")

    def run(path, dtype="float32", shape=(2, 3, 4), status=0):
        model = folder / f"{dtype}{shape}.pt2"
        if not model.exists():
            save(model, torch.clone, torch.ones(shape, dtype=getattr(torch, dtype)))
        done = command("run", model, "--device", "reference", "--input", path, "--output", "out", status=status)
        return done.stderr if status else np.load("out/0.npy")

    return run


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_version_and_order(echo, dtype):
    array = (np.arange(24).reshape(2, 3, 4) % 7).astype(dtype)
    for version, byte_order, order in [((1, 0), "<", "C"), ((2, 0), ">", "C"), ((3, 0), "<", "F"), ((1, 0), ">", "F")]:
        with open("x.npy", "wb") as file:
            np.lib.format.write_array(file, array.astype(array.dtype.newbyteorder(byte_order), order), version)
        np.testing.assert_array_equal(echo("x.npy", dtype), array, strict=True)


@pytest.mark.parametrize("shape", [(), (5,), (0, 3)])
def test_output_is_what_numpy_would_write(echo, shape):
    array = np.full(shape, 1.5, np.float32)
    np.save("x.npy", array)
    np.testing.assert_array_equal(echo("x.npy", shape=shape), array, strict=True)


def test_bfloat16_travels_as_float32_or_raw(echo):
    values = torch.randn(2, 3, 4)
    rounded = values.bfloat16()
    np.save("wide.npy", values.numpy())
    np.save("raw.npy", rounded.view(torch.int16).numpy().view("V2"))
    for path in ("wide.npy", "raw.npy"):
        np.testing.assert_array_equal(echo(path, "bfloat16"), rounded.float().numpy(), strict=True)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + data, "one array in each file"),
        (lambda data: data[:20], "ends within its header"),
        (lambda data: b"", "not a .npy file"),
        (lambda data: data.replace(b"shape", b"shope"), "damaged"),
        (lambda data: data.replace(b"(2, 3, 4)", b"(2,-3, 4)"), "damaged"),
        (
            lambda data: data.replace(b"(2, 3, 4), }" + b" " * 30, b"(4294967296, 4294967296, 4), }".ljust(42)),
            "cut short",
        ),
        (lambda data: data.replace(b"NUMPY\x01", b"NUMPY\x09"), "version 9"),
        (lambda data: data.replace(b"<f4", b"<u8"), "'u8'"),
    ],
)
def test_damaged_files(echo, damage, words):
    np.save("x.npy", np.zeros((2, 3, 4), np.float32))
    Path("x.npy").write_bytes(damage(Path("x.npy").read_bytes()))
    assert words in echo("x.npy", status=2)


def test_other_containers(echo):
    np.savez("x.npz", np.zeros(3))
    assert "numpy.save" in echo("x.npz", status=2)
    np.save("x.npy", np.zeros(3, [("a", "f4")]))
    assert "structured" in echo("x.npy", status=2)
    assert "missing.npy" in echo("missing.npy", status=2)
