import inspect
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import pumice
from models.cases import Lambda

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / "build" / "pumice"
DEVICE = os.environ.get("PUMICE_TEST_DEVICE", "")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that may multiply halves, for scripts/test.sh."""
    for item in items:
        callspec = getattr(item, "callspec", None)
        text = (
            repr(callspec.params) if callspec and "fp32" in item.name else item.name + inspect.getsource(item.function)
        )
        if "fp16" in text:
            item.add_marker("fp16")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def device():
    return pumice.Device(DEVICE, cache_dir="")


def save(path, model, *inputs, dynamic_shapes=None, **kwargs):
    if not isinstance(model, torch.nn.Module):
        model, dynamic_shapes = Lambda(model), dynamic_shapes and (dynamic_shapes,)
    torch.export.save(torch.export.export(model.eval(), inputs, kwargs, dynamic_shapes=dynamic_shapes), path)
    return str(path)


def command(*words, status=0, **environment):
    """Runs `pumice`, and demands that exit status."""
    words = [str(word) for word in words]
    if words and words[0] != "devices" and not {"--device", "--target"} & set(words) and DEVICE:
        words += ["--device", DEVICE]
    done = subprocess.run([PROGRAM, *words], capture_output=True, text=True, env=os.environ | environment, timeout=300)
    assert done.returncode == status, done.stderr
    return done


def report(*words):
    return json.loads(command(*words, "--json").stdout)


class Network:
    """A small convolutional network on disk, with an input and PyTorch's output for it."""

    def __init__(self, folder):
        torch.manual_seed(0)
        layers = [torch.nn.Conv2d(3, 16, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(16, 8, 3, stride=2)]
        self.module = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(200, 10)).requires_grad_(False)
        self.x = torch.randn(1, 3, 12, 12)
        self.y = self.module(self.x)
        self.path = save(folder / "network.pt2", self.module, torch.ones_like(self.x))
        self.input = str(folder / "x.npy")
        np.save(self.input, self.x.numpy())


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    return Network(tmp_path_factory.mktemp("network"))


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """A small random language model, its tokenizer, and its packed file."""
    from language_models import byte_tokenizer, random_model

    folder = tmp_path_factory.mktemp("chat")
    original, tokenizer = random_model("llama"), byte_tokenizer()
    original.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    pumice.LanguageModel.from_pretrained(folder, context_length=600, device="reference").save(folder / "chat.pumice")
    return original, tokenizer, folder / "chat.pumice"
