import collections
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.export import Dim

import pumice
from conftest import command, report, save


def output(position=0):
    return np.load(f"out/{position}.npy")


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ([], 1e-5),
        (["--precision", "fp16"], 2e-3),
        (["--emulate", "android-baseline"], 1e-5),
        (["--device", "reference"], 1e-5),
    ],
)
def test_run_gives_pytorchs_answer(network, options, tolerance):
    done = command("run", network.path, "--input", network.input, "--output", "out", *options)
    np.testing.assert_allclose(output(), network.y, atol=tolerance)
    assert "device: " in done.stderr
    assert ("software driver" in done.stderr) == ("llvmpipe" in done.stderr or "SwiftShader" in done.stderr)


def test_inspect(network):
    facts = report("inspect", network.path, "--dispatches")
    assert [(port["dtype"], port["shape"]) for port in facts["inputs"]] == [("float32", [1, 3, 12, 12])]
    assert facts["outputs"][0]["shape"] == [1, 10]
    assert facts["dispatches"] == len(facts["plan"]) >= 3
    assert facts["weight_bytes"] >= 4 * sum(weight.numel() for weight in network.module.parameters())
    assert facts["activation_bytes"] >= 4 * 16 * 12 * 12
    assert facts["plan_hash"] in command("inspect", network.path).stdout
    half = report("inspect", network.path, "--precision", "fp16")
    assert half["plan_hash"] != facts["plan_hash"]


def test_inspect_says_that_float64_is_narrowed():
    path = save("double.pt2", lambda x: x * 2, torch.ones(3, dtype=torch.float64))
    assert "float64[3], computed in float32" in command("inspect", path).stdout


def test_a_seed_and_complex_files():
    z = torch.randn(3, dtype=torch.complex64)
    path = save("noise.pt2", lambda z: z * torch.rand(3), z)
    np.save("z.npy", z.numpy().astype(">c8"))
    command("run", path, "--input", "z.npy", "--output", "out", "--seed", "7")
    np.testing.assert_allclose(output(), pumice.load(path, device="reference", seed=7)(z), rtol=1e-6)


def test_bench(network):
    facts = report("bench", network.path, "--seconds", 0.05, "--warmup", 0)
    assert 0 < facts["min_ms"] <= facts["median_ms"] <= facts["p90_ms"]
    assert facts["load_ms"] > 0


def test_profile_and_trace(network):
    dispatches = report("profile", network.path, "--repeat", 3, "--trace", "trace.json")["dispatches"]
    assert all(dispatch["gpu_ms"] > 0 for dispatch in dispatches)
    assert sum(dispatch["flops"] for dispatch in dispatches) >= 2 * 16 * 27 * 144
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["args"]["origin"] for event in events] == [dispatch["origin"] for dispatch in dispatches]


def test_devices_can_be_chosen_by_index_and_name(network):
    device = report("devices")[0]
    assert "portable" in device["tiers"]
    assert report("inspect", network.path, "--device", device["index"])["device"] == device["name"]
    assert report("inspect", network.path, "--device", device["name"].upper())["device"] == device["name"]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--precision", "int3"], 2, "fp32 or fp16"),
        (["--device", "no such card"], 2, "choose from"),
        (["--emulate", "toaster"], 2, "android-baseline"),
        (["--method", "backward"], 2, "backward"),
        (["--memory-limit", "lots"], 2, "512M"),
        (["--memory-limit", "1K"], 3, "the largest tensors"),
        (["--shape", "1x3x9"], 2, "--shape says"),
        (["--shape", "axb"], 2, "1x3x224x224"),
        (["--input", "second.npy"], 2, "takes 1 input"),
        (["--frobnicate"], 2, "--frobnicate"),
        (["--output", "/dev/null/out"], 2, "cannot write"),
    ],
)
def test_bad_calls(network, options, status, words):
    assert words in command("run", network.path, "--input", network.input, *options, status=status).stderr


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.zeros((1, 3, 12, 13), np.float32), "[1, 3, 12, 13], but the model takes [1, 3, 12, 12]"),
        (np.zeros((3, 12, 12), np.float32), "[3, 12, 12], but the model takes [1, 3, 12, 12]"),
        (np.zeros((1, 3, 12, 12)), "is float64, but the model takes float32"),
    ],
)
def test_wrong_inputs(network, array, words):
    np.save("x.npy", array)
    assert words in command("run", network.path, "--input", "x.npy", "--output", "out", status=2).stderr
    assert not Path("out").exists()


def test_unreadable_models(network):
    Path("short.pt2").write_bytes(Path(network.path).read_bytes()[:2000])
    for path in ("missing.pt2", "short.pt2", network.input, "."):
        assert path in command("inspect", path, status=2).stderr


def test_every_unsupported_op_is_named():
    path = save("model.pt2", lambda x: (torch.linalg.eigvalsh(x), torch.linalg.matrix_exp(x)), torch.eye(3))
    message = command("inspect", path, status=2).stderr
    assert "linalg_eigvalsh" in message and "linalg_matrix_exp" in message


def test_missing_driver(network):
    nothing = {"VK_DRIVER_FILES": "/none.json", "VK_ICD_FILENAMES": "/none.json"}
    assert "mesa-vulkan-drivers" in command("inspect", network.path, status=3, **nothing).stderr
    command("run", network.path, "--input", network.input, "--device", "reference", **nothing)


def test_dynamic_shapes_and_raw_inputs():
    path = save("model.pt2", lambda x: x.sum(1), torch.ones(4, 3), dynamic_shapes=({0: Dim("rows", max=100)},))
    x = np.arange(21, dtype=np.float32).reshape(7, 3)
    x.tofile("x.raw")
    assert "need --shape" in command("run", path, "--input", "x.raw", status=2).stderr
    assert "84 bytes" in command("run", path, "--input", "x.raw", "--shape", "8x3", status=2).stderr
    name = report("inspect", path)["inputs"][0]["name"]
    for shape in ("7x3", "7,3", "[7, 3]", f"{name}=7x3"):
        command("run", path, "--input", "x.raw", "--shape", shape, "--output", "out")
        np.testing.assert_array_equal(output(), x.sum(1))
    assert "to 100" in command("inspect", path, "--shape", "101x3", status=2).stderr


def test_scalar_inputs():
    inputs = (torch.ones(9), 4, torch.tensor(1.0), torch.tensor(1, dtype=torch.int8))
    path = save("model.pt2", lambda x, n, a, b: x[:n] * a + b, *inputs, dynamic_shapes=(None, Dim.DYNAMIC, None, None))
    np.save("x.npy", np.arange(9, dtype=np.float32))
    command("run", path, "-i", "x.npy", "-i", 3, "-i", -0.5, "-i", -7, "--output", "out")
    np.testing.assert_array_equal(output(), [-7, -7.5, -8])
    assert "cannot hold" in command("run", path, "-i", "x.npy", "-i", 3, "-i", 1, "-i", 128, status=2).stderr
    assert "cannot hold" in command("run", path, "-i", "x.npy", "-i", 2.5, "-i", 1, "-i", 1, status=2).stderr


def test_index_out_of_range():
    path = save("model.pt2", torch.nn.Embedding(5, 4), torch.tensor([0, 1]))
    np.save("ids.npy", np.array([1, 5]))
    assert "range" in command("run", path, "--input", "ids.npy", status=2).stderr


def test_check_passes(network):
    facts = report("check", network.path, "--input", network.input, "--repeat", 3)
    assert facts["passed"] and len(facts["findings"]) == 4 and facts["fault"] is None


def test_check_names_the_first_overflow():
    layers = collections.OrderedDict((name, torch.nn.Linear(32, 32)) for name in ("calm", "loud", "later"))
    layers["loud"].weight.data.fill_(60000)
    layers["calm"].bias.data.fill_(1)
    path = save("model.pt2", torch.nn.Sequential(layers), torch.ones(16, 32))
    command("check", path)
    printed = command("check", path, "--precision", "fp16", "--fix", "--save-case", "case", status=1).stdout
    assert "first fault: overflow" in printed and "modules: loud\n" in printed
    assert np.load("case/expected.npy").min() > 65504
    assert Path("case/kernel0.spv").read_bytes()[:4] == b"\x03\x02\x23\x07"
    command("check", path, "--precision", "fp16", "--keep-fp32", "loud", "--keep-fp32", "later")
    assert "no module 'lou'" in command("check", path, "--keep-fp32", "lou", status=2).stderr


def test_clamps_keep_nan_on_a_device_that_need_not():
    x = torch.tensor([-1.0, torch.nan, 3.0, 9.0])
    np.save("x.npy", x.numpy())
    path = save("model.pt2", lambda x: torch.stack([x.relu(), x.clamp(0, 6), x.max().expand(4)]), x)
    command("run", path, "--input", "x.npy", "--output", "out", "--emulate", "android-baseline")
    np.testing.assert_array_equal(np.load("out/0.npy"), [[0, np.nan, 3, 9], [0, np.nan, 3, 6], [np.nan] * 4])


def test_inspect_dumps_each_pass_and_each_kernel(network):
    summary = report("inspect", network.path, "--dump", "stages/first")
    folder = Path("stages/first")
    assert "stride [2, 2] padding [0, 0] dilation [1, 1] groups 1" in (folder / "00-lowered.txt").read_text()
    (after,) = folder.glob("*-lower_convolutions.txt")
    assert "= conv " not in after.read_text() and after.read_text().count("= matmul ") == 3
    kernels = {path.name: path.read_bytes() for path in folder.glob("*.spv")}
    assert len(kernels) == summary["pipelines"]
    assert all(words.startswith(b"\x03\x02\x23\x07") for words in kernels.values())
    _, *rows = (folder / "dispatches.tsv").read_text().splitlines()
    assert len(rows) == summary["dispatches"] and {row.split("\t")[0] for row in rows} == set(kernels)

    command(
        "inspect",
        save("filter.pt2", lambda x: torch.arange(x.argmax().item()), torch.ones(5)),
        "--dump",
        "stages/second",
    )
    assert Path("stages/second/segment1-00-lowered.txt").exists()
    assert "cannot make" in command("inspect", network.path, "--dump", f"{network.path}/x", status=2).stderr
