import ctypes
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
import torch

import pumice
from conftest import DEVICE, ROOT, save
from language_models import greedy

OK, INVALID_ARGUMENT, INVALID_FILE, UNSUPPORTED, OUT_OF_MEMORY = 0, 1, 2, 3, 5
FLOAT32, MAPPED, ON_DEVICE = 8, 0, 1
STOPPED = 4
ONE = c_size_t(1)


class Api:
    def __init__(self):
        self.c = ctypes.CDLL(str(ROOT / "build/libpumice.so"))
        self.c.pumice_last_error.restype = c_char_p
        self.c.pumice_tensor_data.restype = ctypes.POINTER(ctypes.c_float)
        self.device = self.make("device_open", options(f"device={DEVICE}", "cache_dir="), None, None)

    def call(self, name, *arguments, status=OK):
        assert getattr(self.c, f"pumice_{name}")(*arguments) == status, self.c.pumice_last_error()
        return self.c.pumice_last_error().decode()

    def make(self, name, *arguments):
        made = c_void_p()
        self.call(name, *arguments, byref(made))
        return made

    def refusal(self, status, name, *arguments):
        made = c_void_p()
        message = self.call(name, *arguments, byref(made), status=status)
        assert made.value is None
        return message

    def elements(self, tensor, *sizes):
        return np.ctypeslib.as_array(self.c.pumice_tensor_data(tensor), sizes)

    def free(self, kind, *objects):
        for item in objects:
            getattr(self.c, f"pumice_{kind}_free")(item)


def options(*words):
    return (c_char_p * (len(words) + 1))(*(word.encode() for word in words))


def shape(*sizes):
    return (c_int64 * len(sizes))(*sizes), c_size_t(len(sizes))


@pytest.fixture(scope="module")
def api():
    api = Api()
    yield api
    api.free("device", api.device)


def test_runs_a_model_from_memory_at_any_alignment(api, network):
    contents = np.frombuffer(b"." + Path(network.path).read_bytes(), np.uint8)
    for bytes_ in (contents[1:], contents[1:].copy()):
        model = api.make("model_load_memory", api.device, c_void_p(bytes_.ctypes.data), c_size_t(bytes_.size), None)
        x, y = api.make("tensor_borrow", FLOAT32, *shape(*network.x.shape), c_void_p(network.x.data_ptr())), c_void_p()
        api.call("model_run", model, byref(x), ONE, byref(y), ONE)
        api.free("model", model)
        np.testing.assert_allclose(api.elements(y, 1, 10), network.y, atol=1e-5)
        api.free("tensor", x, y)


def test_chains_bindings_that_outlive_their_model_and_tensors(api):
    model = api.make("model_load", api.device, save("m.pt2", lambda x: x * 2 + 1, torch.ones(3)).encode(), None)
    x, between, y = api.make("tensor_allocate", api.device, FLOAT32, *shape(3), MAPPED), c_void_p(), c_void_p()
    first = api.make("model_bind", model, byref(x), ONE, ON_DEVICE, byref(between), ONE)
    second = api.make("model_bind", model, byref(between), ONE, MAPPED, byref(y), ONE)
    assert not api.c.pumice_tensor_data(between)
    assert "bind it" in api.call("model_run", model, byref(between), ONE, byref(y), ONE, status=INVALID_ARGUMENT)
    api.free("model", model)
    api.free("tensor", between)
    api.elements(x, 3)[:] = [1, 2, 3]
    api.call("binding_start", first)
    api.call("binding_start", second)
    api.call("binding_wait", second)
    assert api.c.pumice_binding_is_done(first)
    assert api.elements(y, 3).tolist() == [7, 11, 15]
    api.free("binding", first, second, None)
    api.free("tensor", x, y)


def test_copies_to_and_from_a_device_through_a_second_handle(api):
    device, given = api.make("device_share", api.device), np.array([1, 2, 3], np.float32)
    on_device = api.make("tensor_allocate", device, FLOAT32, *shape(3), ON_DEVICE)
    api.free("device", device)
    on_host = api.make("tensor_borrow", FLOAT32, *shape(3), c_void_p(given.ctypes.data))
    api.call("tensor_upload", on_device, on_host)
    api.call("tensor_upload", on_host, on_device, status=INVALID_ARGUMENT)
    back = api.make("tensor_download", on_device)
    assert api.elements(back, 3).tolist() == [1, 2, 3]
    api.free("tensor", on_device, on_host, back)


def test_a_method_outlives_the_model_whose_state_it_shares(api):
    path = ROOT / "tests/fixtures/executorch/1.4/shared.pte"
    writer = api.make("model_load", api.device, bytes(path), options("method=write"))
    reader, values = api.make("model_method", writer, b"read"), np.float32([2, 3])
    assert "name is NULL" in api.refusal(INVALID_ARGUMENT, "model_method", writer, None)
    x = api.make("tensor_borrow", FLOAT32, *shape(2), c_void_p(values.ctypes.data))
    written, y = c_void_p(), c_void_p()
    api.call("model_run", writer, byref(x), ONE, byref(written), ONE)
    api.free("model", writer)
    api.call("model_run", reader, byref(x), ONE, byref(y), ONE)
    assert api.elements(y, 2).tolist() == [4, 9]
    api.free("tensor", x, written, y)
    api.free("model", reader)


def test_bad_calls_give_a_code_and_a_message(api, network):
    path = network.path.encode()
    assert "missing.pt2" in api.refusal(INVALID_FILE, "model_load", api.device, b"missing.pt2", None)
    assert "empty" in api.refusal(INVALID_FILE, "model_load_memory", api.device, None, c_size_t(0), None)
    assert "limit" in api.refusal(OUT_OF_MEMORY, "model_load", api.device, path, options("memory_limit=100"))
    for word in ("precision=int3", "memory_limit=-1", "timeout_ms=1s", "precision", "colour=red"):
        assert word.split("=")[-1] in api.refusal(INVALID_ARGUMENT, "model_load", api.device, path, options(word))
    assert "device is NULL" in api.refusal(INVALID_ARGUMENT, "model_load", None, path, None)
    assert "path is NULL" in api.refusal(INVALID_ARGUMENT, "model_load", api.device, None, None)
    assert "no dtype" in api.refusal(INVALID_ARGUMENT, "tensor_borrow", 77, *shape(1), path)
    assert "negative" in api.refusal(INVALID_ARGUMENT, "tensor_borrow", FLOAT32, *shape(-1), path)
    assert "data is NULL" in api.refusal(INVALID_ARGUMENT, "tensor_borrow", FLOAT32, *shape(1), None)


def test_a_binding_tells_the_sizes_that_depend_on_data(api):
    model = api.make("model_load", api.device, save("m.pt2", lambda x: x[x > 0], torch.ones(3)).encode(), None)
    x, y, size = api.make("tensor_allocate", api.device, FLOAT32, *shape(3), MAPPED), c_void_p(), c_int64()
    binding = api.make("model_bind", model, byref(x), ONE, MAPPED, byref(y), ONE)
    api.elements(x, 3)[:] = [4, -1, 5]
    api.call("binding_start", binding)
    api.call("binding_wait", binding)
    api.call("binding_output_shape", binding, c_size_t(0), byref(size))
    assert api.elements(y, size.value).tolist() == [4, 5]
    api.call("binding_output_shape", binding, ONE, byref(size), status=INVALID_ARGUMENT)
    api.free("binding", binding)
    api.free("tensor", x, y)
    api.free("model", model)


def test_an_output_with_no_bound_needs_a_tensor_from_the_caller(api):
    path = save("m.pt2", lambda x: torch.arange(x.argmax().item() + 1), torch.ones(3))
    model, x = (
        api.make("model_load", api.device, path.encode(), None),
        api.make("tensor_allocate", api.device, FLOAT32, *shape(3), MAPPED),
    )
    assert "has no bound" in api.refusal(
        UNSUPPORTED, "model_bind", model, byref(x), ONE, MAPPED, byref(c_void_p()), ONE
    )
    api.free("tensor", x)
    api.free("model", model)


def test_seed_and_prepare(api):
    path, x = save("m.pt2", torch.rand_like, torch.ones(3)), torch.ones(3)
    model = api.make("model_load", api.device, path.encode(), options(f"seed={2**64 - 1}"))
    api.call("model_prepare", model, None, None, c_size_t(0))
    wrong, rank = shape(4)
    message = api.call("model_prepare", model, byref(ctypes.pointer(wrong)), byref(rank), ONE, status=INVALID_ARGUMENT)
    assert "has the shape [4]" in message
    given, y = api.make("tensor_borrow", FLOAT32, *shape(3), c_void_p(x.data_ptr())), c_void_p()
    api.call("model_run", model, byref(given), ONE, byref(y), ONE)
    assert api.elements(y, 3).tolist() == pumice.load(path, device="reference", seed=2**64 - 1)(x).tolist()
    api.free("tensor", given, y)
    api.free("model", model)


def test_calibrates(api):
    passed, text = ctypes.c_int32(), c_char_p()
    api.call("device_calibrate", api.device, options("seconds=1"), byref(passed), byref(text))
    assert passed.value == 1 and b"norm 197x768 fp16" in text.value
    message = api.call(
        "device_calibrate", api.device, options("minutes=1"), byref(passed), byref(text), status=INVALID_ARGUMENT
    )
    assert "minutes" in message


def test_generator_calls_back_until_told_to_stop(api, chat, network):
    model = api.make("model_load", api.device, bytes(chat[2]), None)
    generator, tokens, reason = api.make("generator_create", model), [], ctypes.c_int32()
    api.free("model", model)

    @ctypes.CFUNCTYPE(ctypes.c_int32, c_void_p, c_int64)
    def on_token(_user, token):
        tokens.append(token)
        return len(tokens) < 3

    def generate(*words, **how):
        return api.call(
            "generator_generate", generator, *shape(5, 17), options(*words), on_token, None, byref(reason), **how
        )

    assert "takes a number, not '0,7'" in generate("temperature=0,7", status=INVALID_ARGUMENT)
    generate("repetition_penalty=1.5")
    assert (tokens, reason.value) == (greedy(chat[0], [5, 17], 3, repetition_penalty=1.5), STOPPED)
    api.free("generator", generator)
    other = api.make("model_load", api.device, network.path.encode(), None)
    assert "no language model" in api.refusal(INVALID_ARGUMENT, "generator_create", other)
    api.free("model", other)
