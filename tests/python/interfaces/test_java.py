import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import pumice
from conftest import DEVICE, ROOT, save
from onnx_files import write_onnx

JAR = ROOT / "build/java/pumice.jar"
FIXTURES = ROOT / "tests/fixtures/executorch/1.4"


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    classes = tmp_path_factory.mktemp("classes")
    sources = [*ROOT.glob("examples/*.java"), *ROOT.glob("tests/java/*.java")]
    subprocess.run(["javac", "-cp", JAR, "-d", classes, *sources], check=True)

    def run(*words, **how):
        start = ["java", "-Xcheck:jni", f"-Djava.library.path={JAR.parent}", "-cp", f"{JAR}:{classes}"]
        done = subprocess.run([*start, *words], capture_output=True, text=True, timeout=300, **how)
        assert "WARNING" not in done.stdout, done.stdout
        return done

    return run


def test_example_runs_and_reports_too_small_a_limit(java, network):
    network.x.numpy().tofile("x.raw")
    words = ["RunModel", network.path, "x.raw", "1x3x12x12", "y.raw"]
    done = java(*words)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.fromfile("y.raw", np.float32), network.y[0], atol=1e-5)
    refused = java(*words, "1000")
    assert refused.returncode == 1
    assert "OUT_OF_MEMORY: the model needs" in refused.stderr


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x, repeats):
        self.total += x.sum()
        return x * repeats, self.total.clone(), x.shape[0] + repeats


def test_module(java):
    dynamic = torch.export.Dim.DYNAMIC
    save("counter.pt2", Counter(), torch.ones(3), 2, dynamic_shapes=({0: dynamic}, dynamic))
    dtypes = (torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float16, torch.float64)
    inputs = [torch.zeros(2, dtype=dtype) for dtype in dtypes]
    save("flip \N{ROCK}.pt2", lambda *xs: (*(x.flip(0) for x in xs), xs[0][:0]), *inputs)
    save("double.pt2", lambda x: x * 2, torch.ones(2))
    save("noise.pt2", lambda x: (torch.rand_like(x), torch.complex(x, x * 2), x[x > 0]), torch.ones(2))
    write_onnx("(float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }", "difference.onnx")
    done = java("ModuleTest", DEVICE, FIXTURES / "methods.pte", FIXTURES / "shared.pte")
    assert done.returncode == 0, done.stderr


def test_examples_in_java_and_cpp_generate_as_python_does(java, chat):
    sampling = {"max_new_tokens": 20, "temperature": 0.7, "top_p": 0.9, "seed": 1}
    expected = " ".join(map(str, pumice.LanguageModel.load(chat[2]).generate_tokens([5, 17], **sampling)))
    assert java("Generate", chat[2], "5", "17").stdout == f"{expected} (LENGTH)\n"
    printed = subprocess.check_output([ROOT / "build/examples/generate", chat[2]], input="5 17", text=True)
    assert printed == f"{expected} (length)\n"


def test_language_model_from_an_asset(java, chat):
    Path("app.apk").write_bytes(b"x" * 4100 + chat[2].read_bytes() + b"end")
    with Path("app.apk").open("rb") as asset:
        words = ["LlmModuleTest", str(asset.fileno()), "4100", str(chat[2].stat().st_size)]
        done = java(*words, pass_fds=[asset.fileno()])
    assert done.returncode == 0, done.stderr
