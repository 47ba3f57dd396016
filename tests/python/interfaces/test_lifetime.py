"""Exiting, forking and overwriting a model's file, each in a process of its own."""

import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch

from conftest import DEVICE, save

START = f"""
import atexit, os, signal, sys, threading, time, numpy
last_words = []
atexit.register(lambda: [call() for call in last_words])
import pumice
device = pumice.Device({DEVICE!r}, cache_dir="")
model = pumice.load("model.pt2", device=device)
x, expected = numpy.load("x.npy"), numpy.load("expected.npy")

def is_right(model, rows=4):
    model.reset()
    return numpy.allclose(model(x[:rows]), expected[:rows], atol=1e-4)

def refusal(call, *arguments):
    try:
        call(*arguments)
    except pumice.Error as error:
        return str(error)
    sys.exit("no error")

def forever(call):
    def loop():
        while True:
            call()
    threading.Thread(target=loop, daemon=True).start()

def in_child(call):
    if not os.fork():
        signal.alarm(20)
        call()
        sys.exit(0)
    assert os.wait()[1] == 0
"""


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64).requires_grad_(False)
        self.register_buffer("total", torch.randn(64))

    def forward(self, x):
        return self.layer(x) + self.total.add_(1)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, module, x = tmp_path_factory.mktemp("lifetime"), Stateful(), torch.randn(4, 64)
    save(folder / "model.pt2", module, x, dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    np.save(folder / "x.npy", x)
    np.save(folder / "expected.npy", module(x))
    return folder


@pytest.fixture
def run(files):
    def run(text):
        shutil.copytree(files, ".", dirs_exist_ok=True)
        script = START + textwrap.dedent(text)
        words = [sys.executable, "-Wignore::DeprecationWarning", "-c", script]
        done = subprocess.run(words, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, "")

    return run


@pytest.mark.parametrize(
    "call",
    [
        "model(x)",
        "model.summary()",
        "model.check(x)",
        "pumice.load('model.pt2', device=device, cancel=threading.Event())",
        "pumice.Device(device.info.index)",
    ],
)
def test_exit_beside_daemon_threads(run, call):
    run(f"forever(lambda: {call}); forever(lambda: {call}); time.sleep(0.2)")


def test_an_exit_handler_may_use_and_join_a_thread(run):
    run("""
        def finish():
            worker.go.set()
            worker.join()
            assert is_right(model)
        worker = threading.Thread(target=lambda: worker.go.wait() and model(x), daemon=True)
        worker.go = threading.Event()
        worker.start()
        last_words.append(finish)
    """)


def test_a_forked_child_is_refused_the_parents_device(run):
    run("""
        reference = pumice.load("model.pt2", device="reference")
        def child():
            assert "forked" in refusal(model, x) and "forked" in refusal(model.reset)
            assert "forked" in refusal(lambda: pumice.load("model.pt2", device=device))
            assert is_right(reference)
        assert is_right(model)
        in_child(child)
        in_child(lambda: None)
        assert is_right(model)
    """)


def test_a_forked_child_keeps_a_large_result_while_its_parent_runs_on(run):
    save("large.pt2", lambda x: x + 1, torch.ones(300_000))
    run("""
        large = pumice.load("large.pt2", device=device)
        result = large(numpy.zeros(300_000, "float32"))
        reader, writer = os.pipe()
        if not os.fork():
            signal.alarm(20)
            os.read(reader, 1)
            sys.exit(0 if (result == 1).all() else 1)
        del result
        assert (large(numpy.ones(300_000, "float32")) == 2).all()
        os.write(writer, b".")
        assert os.wait()[1] == 0
    """)


def test_a_forked_child_keeps_its_status_and_its_output(run):
    run("""
        import ctypes
        assert is_right(model)
        reader, writer = os.pipe()
        if not os.fork():
            signal.alarm(20)
            os.dup2(writer, 1)
            ctypes.CDLL(None).printf(b"buffered")
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7 and os.read(reader, 99) == b"buffered"
    """)


def test_a_fork_beside_a_running_thread(run):
    run("""
        forever(lambda: model(x))
        for _ in range(5):
            in_child(lambda: refusal(model, x))
    """)


@pytest.mark.parametrize("contents", ["b''", "bytes(size)"])
def test_an_overwritten_file(run, contents):
    run(f"""
        reference, size = pumice.load("model.pt2", device="reference"), os.path.getsize("model.pt2")
        assert model.check(x, repeat=1)
        with open("model.pt2", "wb") as file:
            file.write({contents})
        assert is_right(model) and is_right(model, rows=3)
        for call, argument in [(model.check, x), (model.method, "model"), (reference, x)]:
            assert "has changed since the model was loaded" in refusal(call, argument)
        assert is_right(model)
    """)


def test_a_renamed_or_replaced_file_does_no_harm(run):
    run("""
        reference = pumice.load("model.pt2", device="reference")
        os.rename("model.pt2", "old.pt2")
        assert is_right(reference)
        open("new.pt2", "wb").close()
        os.replace("new.pt2", "old.pt2")
        assert is_right(reference) and model.check(x, repeat=1)
    """)
