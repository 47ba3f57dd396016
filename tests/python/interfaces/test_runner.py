"""`pumice-runner` against what ExecuTorch's `executor_runner` takes and prints."""

import re
import subprocess

import numpy as np
import pytest
import torch
from test_pte import RELEASES

import pte_models
from conftest import DEVICE, PROGRAM, save

FOLDER = RELEASES[-1]


def runner(*words, status=0, lines=""):
    call = [PROGRAM.with_name("pumice-runner"), f"--device={DEVICE}", *map(str, words)]
    done = subprocess.run(call, input=lines, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return done


def raw(name, tensor):
    tensor.numpy().tofile(name)
    return name


@pytest.mark.parametrize("spaced", [False, True])
def test_flags_and_files(spaced):
    x, y = pte_models.MODELS["pair"][1][0]
    flags = {
        "--model_path": FOLDER / "external.pte",
        "--data_path": FOLDER / "external.ptd",
        "--method_name": "forward",
        "--inputs": f"{raw('x', x)},{raw('y', y)}",
        "--output_file": "out",
        "-num_executions": 2,
        "--print_output": "all",
        "--cpu_threads": -1,
    }
    done = runner(*(word for pair in flags.items() for word in (pair if spaced else ["{}={}".format(*pair)])))
    expected = pte_models.build("pair")(x, y).flatten().numpy()
    np.testing.assert_allclose(np.fromfile("out-0.bin", np.float32), expected, atol=1e-5)
    printed = [float(number) for number in re.findall(r"^Output\[0]\[\d+]: \(float\) (.*)$", done.stdout, re.M)]
    np.testing.assert_allclose(printed, expected, atol=1e-5)
    assert re.search(r"Model loaded in .*Iteration 2 of 2: .*successfully 2 time\(s\)", done.stderr, re.S)


def test_summary_of_all_ones():
    def outputs(x):
        return x * torch.tensor([1, -0.5, 1e7]), x.long().repeat(70).cumsum(0), (x > 0)[:2], x[0].half() / 4

    lines = runner("--model_path", save("model.pt2", outputs, torch.ones(3))).stdout.split("\n")
    assert lines[:3] == [
        "OutputX 0: tensor(sizes=[3], [1., -0.5, 1e+07])",
        "OutputX 1: tensor(sizes=[210], [",
        "  1, 2, 3, 4, 5, 6, 7, 8, 9, 10, ",
    ]
    assert lines[12:14] == ["  ...,", "  111, 112, 113, 114, 115, 116, 117, 118, 119, 120, "]
    assert lines[23:] == ["])", "OutputX 2: tensor(sizes=[2], [True, True])", "OutputX 3: tensor(sizes=[], [0.25])", ""]


def test_slots_and_memory_order_are_executorchs():
    image, _, gain, repeats = inputs = pte_models.MODELS["nested"][1][0]
    files = [raw("image", image.permute(0, 2, 3, 1)), raw("none", torch.ones(0))]
    files += [raw("gain", torch.tensor(gain, dtype=torch.float64)), raw("repeats", torch.tensor(repeats))]
    done = runner("--model_path", FOLDER / "nested-cpu.pte", "--inputs", ",".join(files), "--output_file", "out")
    expected = pte_models.build("nested")(*inputs)
    np.testing.assert_allclose(np.fromfile("out-0.bin", np.float32), expected["image"].permute(0, 2, 3, 1).flatten())
    np.testing.assert_allclose(np.fromfile("out-2.bin", np.float32), expected["sums"].flatten(), atol=1e-5)
    assert "OutputX 1: None\n" in done.stdout
    assert "OutputX 2: tensor(sizes=[2, 3], [20., " in runner("--model_path", FOLDER / "nested-cpu.pte").stdout


def test_server_mode_keeps_state():
    x = pte_models.noise(2, 4)
    flags = ["--model_path", FOLDER / "counter-vulkan.pte", "--inputs", raw("x", x), "--output_file", "out"]
    assert runner("--server_mode", *flags, lines="\n\n").stderr.count("SERVER MODE DONE") == 2
    module = pte_models.build("counter")
    module(x)
    np.testing.assert_allclose(np.fromfile("out-0.bin", np.float32), module(x).flatten(), atol=1e-5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--model_path=missing.pte"], "cannot read 'missing.pte'"),
        (["--modelpath=x"], "no flag '--modelpath'"),
        (["--inputs"], "needs a value"),
        (["--print_output=some"], "none, summary or all"),
        (["--num_executions=-1"], "positive number"),
        (["--inputs=short,short"], "takes 1 inputs"),
        (["--inputs=short"], "has 4 bytes, but the input float32[2, 4] takes 32"),
        (["--output_file=missing/out"], "cannot write"),
    ],
)
def test_bad_calls(words, message):
    raw("short", torch.ones(1))
    assert message in runner("--model_path", FOLDER / "counter-cpu.pte", *words, status=2).stderr
