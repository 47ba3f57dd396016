"""Device tensors and bindings, and the pooled memory of a plain run's large results."""

import gc

import numpy as np
import pytest
import torch

import pumice
from conftest import save
from models.cases import Lambda


@pytest.fixture
def model(device):
    return pumice.compile(Lambda(lambda x: x * 2 + 1), torch.ones(2, 3), device=device)


def test_mapped_tensors_are_read_and_written_in_place(device, network):
    model = pumice.load(network.path, device=device)
    x = pumice.DeviceTensor(model.shared_device, torch.float32, network.x.shape)
    binding = model.bind(x)
    y = torch.from_numpy(binding.outputs[0].host())
    for scale in (1, -2):
        x.host()[:] = network.x * scale
        binding.run()
        assert torch.equal(y, model(network.x * scale))


def test_a_chain_of_bindings_outlives_its_model(device):
    model = pumice.load(save("model.pt2", lambda x: x * 2 + 1, torch.ones(3)), device=device)
    x = pumice.DeviceTensor(device, "float32", [3], "device")
    first = model.bind(x, outputs="device")
    second = model.bind(*first.outputs)
    view = second.outputs[0].host()
    del model
    gc.collect()
    x.upload(torch.tensor([1.0, 2, 3]))
    first.start()
    second.start()
    second.wait()
    assert first.is_done()
    assert first.outputs[0].download().tolist() == [3, 5, 7]
    del first, second
    gc.collect()
    assert view.tolist() == [7, 11, 15]


def test_an_output_may_be_the_input(model):
    x = pumice.DeviceTensor(model.shared_device, np.float32, (6,)).reshaped((2, 3))
    binding = model.bind(x, outputs=[x])
    for _ in range(3):
        binding.run()
    assert (x.dtype, x.shape, x.residence) == ("float32", (2, 3), "mapped")
    assert x.host().tolist() == [[7] * 3] * 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model, x: model.bind(np.ones((2, 3), np.float32)), "must be a DeviceTensor"),
        (lambda model, x: model.bind(x.reshaped((3, 2))), r"\[3, 2\]"),
        (lambda model, x: model.bind(), "input"),
        (lambda model, x: model.bind(x, outputs="host"), "'mapped' or 'device'"),
        (lambda model, x: model.bind(x, outputs=[x, x]), "output"),
        (lambda model, x: x.host(), "not mapped"),
        (lambda model, x: x.upload(np.ones(5, np.float32)), r"\[5\]"),
        (lambda model, x: x.reshaped((7,)), "7"),
        (lambda model, x: pumice.DeviceTensor(model.shared_device, "uint64", [1]), "no dtype"),
        (lambda model, x: pumice.DeviceTensor(model.shared_device, "int32", [-1]), "-1"),
        (lambda model, x: pumice.DeviceTensor("gpu", "int32", [1]), "open device"),
    ],
)
def test_a_bad_call_names_its_cause(model, call, words):
    x = pumice.DeviceTensor(model.shared_device, "float32", (2, 3), "device")
    with pytest.raises(pumice.errors.InvalidArgumentError, match=words):
        call(model, x)


def test_large_results_stay_the_callers_however_many_are_kept(device):
    model = pumice.compile(Lambda(lambda x: x + 1), torch.ones(300_000), device=device)
    kept = [model(torch.full((300_000,), float(number))) for number in range(6)]
    kept[0].neg_()
    del model
    gc.collect()
    assert [result.unique().tolist() for result in kept] == [[-1], [2], [3], [4], [5], [6]]
