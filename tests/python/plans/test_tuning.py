import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from conftest import DEVICE, ROOT, command, report, save


def variants(network, *options):
    plan = report("inspect", network.path, "--dispatches", *options)["plan"]
    return {dispatch["problem"]: dispatch["variant"] for dispatch in plan}


def test_tuning_is_saved_read_back_and_optional(network):
    defaults = variants(network)
    log = command("run", network.path, "-i", network.input, "-o", "out", "--tune", "--cache-dir", "here", "-v").stderr
    np.testing.assert_allclose(np.load("out/0.npy"), network.y, atol=1e-5)
    (path,) = Path("here").glob("*/tuning.tsv")
    header, *lines = path.read_text().splitlines()
    saved = {problem: variant for _, problem, variant in (line.split("\t") for line in lines)}
    assert header == "pumice tuning 1"
    assert saved and variants(network, "--cache-dir", "here") == defaults | saved

    tried = [line.split("\t")[1:3] for line in log.splitlines() if line.startswith("pumice: tune\t")]
    problem, variant = next(pair for pair in tried if defaults[pair[0]] != pair[1])
    path.write_bytes(f"{header}\r\nuse\t{problem}\t{variant}\r\n".encode())
    assert variants(network, "--cache-dir", "here") == defaults | {problem: variant}

    for damaged in (b"\xff\x00junk", f"{header}\nuse\t{problem}\tgone\nuse\n".encode(), b"pumice tuning 99\n"):
        path.write_bytes(damaged)
        assert variants(network, "--cache-dir", "here") == defaults


class Product(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(96, 48)

    def forward(self, x, y):
        return self.linear(x), (x @ y).softmax(1)


@pytest.mark.parametrize(
    ("name", "options", "count"), [("1", [], 3), ("1-android", ["--emulate", "android-baseline"], 2)]
)
def test_tuning_saved_by_the_first_release_applies(name, options, count):
    if DEVICE:
        pytest.skip("the fixtures are of lavapipe")
    path = save("product.pt2", Product(), torch.ones(40, 96), torch.ones(96, 72))
    options = [*options, "--cache-dir", "here"]
    assert report("check", path, "--repeat", 1, *options)["passed"]
    fixture = (ROOT / f"tests/fixtures/tuning/{name}.tsv").read_text()
    (next(Path("here").iterdir()) / "tuning.tsv").write_text(fixture)
    saved = dict(line.split("\t")[1:] for line in fixture.splitlines()[1:])
    chosen = variants(SimpleNamespace(path=path), *options)
    # Weights are laid out otherwise for a phone, which makes another kernel of that product.
    shared = saved.keys() & chosen.keys()
    assert len(shared) == count and all(chosen[problem] == saved[problem] for problem in shared)
    assert report("check", path, "--repeat", 1, *options)["passed"]


def test_the_costs_can_be_fitted_to_a_tuning_log(network):
    Path("log").write_text(command("bench", network.path, "--tune", "-v", "--seconds", 0.01, "--warmup", 0).stderr)
    printed = subprocess.check_output([ROOT / "build/tools/fit_costs", "log", "fp32", "", network.path], text=True)
    before, after = map(float, re.findall(r"error (\S+)", printed))
    assert after < before and "chain.step = " in printed


def test_cache_that_cannot_be_written_costs_nothing(network):
    Path("file").touch()
    command("run", network.path, "-i", network.input, "-o", "out", "--cache-dir", "file/cache")
    np.testing.assert_allclose(np.load("out/0.npy"), network.y, atol=1e-5)
