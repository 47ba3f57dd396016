"""A damaged or foreign file gets an error that names the cause, and never a crash."""

import io
import json
import random
import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim

import pumice

MODEL = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 3, padding=1)

    def forward(self, x):
        y = nn.functional.max_pool2d(self.conv(x).relu_(), 2)
        y[:, 1:3] = y.flip(1)[:, :2]
        y = torch.cond(y.sum() > 0, lambda y: y + 1, lambda y: y * 2, (y,))
        return torch.cat(y.permute(0, 2, 3, 1).flatten(1).split(8, 1)).topk(2).values


INPUT = torch.randn(3, 2, 4, 4)


@pytest.fixture(scope="module")
def saved():
    content = io.BytesIO()
    torch.export.save(torch.export.export(Small(), (INPUT,), dynamic_shapes=({0: Dim.AUTO},)), content)
    return content.getvalue()


@pytest.fixture
def entries(saved):
    with zipfile.ZipFile(io.BytesIO(saved)) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def load(tmp_path):
    def load(content, compression=zipfile.ZIP_STORED, **options):
        path = tmp_path / "model.pt2"
        path.unlink(missing_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            with zipfile.ZipFile(path, "w", compression) as archive:
                for name, data in content.items():
                    archive.writestr(f"top/{name}", data)
        return pumice.load(path, device="reference", **options)

    return load


def edited(entries, name, path, value):
    root = node = json.loads(entries[name])
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    return {**entries, name: json.dumps(root)}


def paths_in(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        if key != "metadata":
            yield (*path, key)
            yield from paths_in(child, (*path, key))


def test_a_repacked_zip64_archive_with_unaligned_weights_loads(load, saved, entries, monkeypatch):
    expected = load(saved)(INPUT)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    torch.testing.assert_close(load(entries)(INPUT), expected, rtol=0, atol=0)


def test_files_that_are_no_export(load, entries, tmp_path):
    checkpoint = io.BytesIO()
    torch.save(Small().state_dict(), checkpoint)
    foreign = [(b"", "empty"), (b"hello", "not a .pt2"), (checkpoint.getvalue(), "checkpoint"), ({"a": "b"}, "a zip")]
    for content, words in foreign:
        with pytest.raises(pumice.InvalidFileError, match=f"{words}.*torch.export.save"):
            load(content)
    with pytest.raises(pumice.InvalidFileError, match="compressed"):
        load(entries, zipfile.ZIP_DEFLATED)
    for path, words in [(tmp_path, "directory"), (tmp_path / "missing.pt2", "No such file")]:
        with pytest.raises(pumice.InvalidFileError, match=words):
            pumice.load(path, device="reference")


def test_pickled_contents_say_how_to_export_again(load, entries):
    for old in ({"serialized_exported_program.json": "{}"}, {**entries, "data/weights/model.pt": "pickle"}):
        with pytest.raises(pumice.UnsupportedError, match=r"again with torch 2\.9"):
            load(old)
    with pytest.raises(pumice.UnsupportedError, match=r"conv\.weight.*unwrap_tensor_subclass"):
        load(edited(entries, WEIGHTS, ["config", "conv.weight", "use_pickle"], True))


def test_an_unknown_method_lists_the_known_ones(load, saved):
    with pytest.raises(pumice.InvalidArgumentError, match="no method 'decode'; it has: model"):
        load(saved, method="decode")


GRAPH = ["graph_module", "graph"]
META = ["config", "conv.weight", "tensor_meta"]


@pytest.mark.parametrize(
    "name, path, value, words",
    [
        (WEIGHTS, [*META, "storage_offset"], {"as_int": 1}, "needs .* bytes"),
        (WEIGHTS, [*META, "strides", 0], {"as_int": 2**47}, "needs .* bytes"),
        (WEIGHTS, [*META, "strides", 0], {"as_int": -18}, "bad size or stride"),
        (WEIGHTS, [*META, "sizes"], [{"as_int": 2**40}] * 4, "too large"),
        (WEIGHTS, [*META, "dtype"], 8, "another shape or dtype"),
        (WEIGHTS, ["config", "conv.weight", "path_name"], "../other", "lacks"),
        (MODEL, ["schema_version", "major"], 9, "schema"),
        (MODEL, [*GRAPH, "outputs", 0], {"as_tensor": {"name": "nothing"}}, "'nothing' is used but not defined"),
        (MODEL, [*GRAPH, "tensor_values", "conv2d", "sizes", 1], {"as_int": 5}, "exported shape"),
        (MODEL, [*GRAPH, "tensor_values", "conv2d", "dtype"], 6, "the file says float16"),
        (MODEL, [*GRAPH, "nodes"], 7, "damaged"),
        (MODEL, ["guards_code"], ["open('file')"], "cannot evaluate"),
        (MODEL, ["guards_code"], ["(" * 20000 + "1" + ")" * 20000], "cannot evaluate"),
        (MODEL, ["guards_code"], ["9 ** 9 ** 9 > 1 // 0"], "cannot evaluate"),
        (MODEL, ["graph_module", "module_call_graph", 0, "signature", "in_spec"], "[" * 10**5, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_inconsistent_archives(load, entries, name, path, value, words):
    with pytest.raises(pumice.Error, match=words):
        load(edited(entries, name, path, value))


def test_an_argument_that_no_lowering_reads_is_refused(load, entries):
    nodes = json.loads(entries[MODEL])["graph_module"]["graph"]["nodes"]
    position, node = next((i, node) for i, node in enumerate(nodes) if "conv2d" in node["target"])
    inputs = [*node["inputs"], {"name": "novelty", "arg": {"as_int": 1}, "kind": 2}]
    with pytest.raises(pumice.UnsupportedError, match=r"conv2d.*argument"):
        load(edited(entries, MODEL, [*GRAPH, "nodes", position, "inputs"], inputs))


def test_an_attribute_that_would_overflow_is_refused(load, entries):
    nodes = json.loads(entries[MODEL])["graph_module"]["graph"]["nodes"]
    position, node = next((i, node) for i, node in enumerate(nodes) if "conv2d" in node["target"])
    padding = next(i for i, given in enumerate(node["inputs"]) if given["name"] == "padding")
    with pytest.raises(pumice.UnsupportedError, match="beyond 32 bits"):
        load(edited(entries, MODEL, [*GRAPH, "nodes", position, "inputs", padding, "arg"], {"as_ints": [-(2**63), 1]}))


def test_deep_json(load, entries):
    with pytest.raises(pumice.InvalidFileError):
        load({**entries, MODEL: "[" * 10**6 + "]" * 10**6})


def test_every_truncation_is_refused(load, saved):
    for length in [*range(1, len(saved), 997), *range(len(saved) - 120, len(saved))]:
        with pytest.raises(pumice.InvalidFileError):
            load(saved[:length])


def outcomes(load, contents):
    seen = set()
    for content in contents:
        try:
            load(content)
            seen.add("loaded")
        except (pumice.InvalidFileError, pumice.UnsupportedError, pumice.InvalidArgumentError):
            seen.add("refused")
    return seen


def test_garbled_directories(load, saved):
    def garbled(chance):
        content = bytearray(saved)
        for _ in range(3):
            content[-chance.randrange(1, 1200)] = chance.choice([0, 1, 0x7F, 0xFF])
        return bytes(content)

    assert outcomes(load, (garbled(random.Random(seed)) for seed in range(300))) == {"loaded", "refused"}


def test_garbled_graphs(load, entries):
    chance = random.Random(0)
    paths = list(paths_in(json.loads(entries[MODEL])))
    values = [None, -1, 0, 1, 3, 2**31, 2**63 - 1, -(2**63), 1.5, "x", "conv2d", [], [0], [-1] * 5, {}, {"as_int": 0}]
    contents = (edited(entries, MODEL, chance.choice(paths), chance.choice(values)) for _ in range(1500))
    assert outcomes(load, contents) == {"loaded", "refused"}
