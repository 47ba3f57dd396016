"""A refusal says what the file is and what can help, and text from a file stays text."""

import gzip
import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pumice
from conftest import ROOT, command, save
from eager import export

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
HEADER = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'


def written_by(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


FOREIGN = {
    "Git LFS pointer.*git lfs pull": lambda: POINTER,
    "HTML.*direct link": lambda: b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>404</title>",
    "GGUF.*torch.export.save": lambda: b"GGUF\3\0\0\0" + bytes(64),
    "TFLite.*torch.export.save": lambda: b"\x1c\0\0\0TFL3" + bytes(64),
    "safetensors.*load it into its model": lambda: len(HEADER).to_bytes(8, "little") + HEADER + bytes(4),
    "TorchScript.*scripted or traced": lambda: written_by(lambda to: torch.jit.save(torch.jit.script(nn.ReLU()), to)),
    "checkpoint.*load it into its model": lambda: written_by(lambda to: torch.save({"w": torch.ones(1)}, to)),
    "pickle.*load it into its model": lambda: pickle.dumps({}),
    "gzip.*unpack": lambda: gzip.compress(b"model"),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("words", FOREIGN)
def test_other_kinds_of_file_are_named(words):
    Path("model.pt2").write_bytes(FOREIGN[words]())
    with pytest.raises(pumice.InvalidFileError, match=words):
        pumice.load("model.pt2", device="reference")


def test_a_pointer_in_place_of_a_data_file():
    Path("weights.ptd").write_bytes(POINTER)
    with pytest.raises(pumice.InvalidFileError, match=r"weights\.ptd.*Git LFS"):
        pumice.load(ROOT / "tests/fixtures/executorch/1.4/external.pte", data_files="weights.ptd", device="reference")


def refusal_of(program):
    with pytest.raises(pumice.UnsupportedError) as caught:
        pumice.compile(program, device="reference")
    return str(caught.value)


def test_decomposing_is_advised_only_where_it_helps():
    x, helped = torch.rand(3, 3), torch.trapezoid
    assert "run_decompositions" in refusal_of(export(helped, x))
    assert_close(pumice.compile(export(helped, x, decompose=True), device="reference")(x), helped(x))
    for function in (torch.linalg.svdvals, torch.i0):
        assert "run_decompositions" not in refusal_of(export(function, x))


HOSTILE, ESCAPED = "\x1b[2J\n\x9b\u202eé", r"\x1b[2J\n\x9b\u202eé"


def with_replaced(path, old, new):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile("edited.pt2", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, content.replace(old, new) if name.endswith("model.json") else content)
    return "edited.pt2"


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.marked = nn.Softmax(-1)

    def forward(self, marked):
        return self.marked(marked)


def assert_is_plain(text):
    assert text.replace("\n", "").isprintable()


def test_names_from_a_file_are_escaped_in_every_output(device):
    path = with_replaced(save("model.pt2", Named(), torch.ones(2, 3)), b"marked", json.dumps(HOSTILE)[1:-1].encode())
    model = pumice.load(path, device=device)
    assert model.inputs[0].name == model.summary().dispatches[0].origin == ESCAPED
    with pytest.raises(pumice.InvalidArgumentError, match=re.escape(ESCAPED)):
        model(torch.ones(5))
    for words in (["inspect", "--dispatches"], ["profile", "--repeat", 1]):
        text = command(words[0], path, *words[1:]).stdout
        assert ESCAPED in text
        assert_is_plain(text)
    assert json.loads(command("inspect", path, "--json").stdout)["inputs"][0]["name"] == ESCAPED


@pytest.mark.parametrize(
    ("new", "shown"), [(json.dumps(HOSTILE)[1:-1].encode(), ESCAPED), (b"\xff\x1b", r"\xff")], ids=["op", "not UTF-8"]
)
def test_text_from_a_file_is_escaped_in_errors(new, shown):
    path = with_replaced(save("model.pt2", Named(), torch.ones(2, 3)), b"aten.softmax", new)
    message = command("inspect", path, "--device", "reference", status=2).stderr
    assert shown in message
    assert_is_plain(message)
