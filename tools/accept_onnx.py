#!/usr/bin/env python3
"""Holds published ONNX models against ONNX Runtime on the CPU.

    accept_onnx.py --device H100 minilm piper kokoro silero

They come from Hugging Face, and Silero VAD from `pip install --no-deps silero-vad`.
"""

import argparse
import importlib.metadata
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from scipy import signal

import pumice

RANDOM = np.random.default_rng(0)


def relative_error(actual: Any, expected: Any) -> float:
    return (
        float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        if actual.shape == expected.shape
        else np.inf
    )


def both(path: str, device: str | None) -> tuple[pumice.Model, Callable[..., Any]]:
    session = onnxruntime.InferenceSession(path)
    names = [port.name for port in session.get_inputs()]
    return pumice.load(path, device=device), lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


# Each yields errors, with the most that each may be.
Errors = Iterator[tuple[float, float]]


def minilm(device: str | None) -> Errors:
    ours, theirs = both(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), device)
    for shape in ((1, 9), (3, 40)):
        inputs = RANDOM.integers(30000, size=shape), np.tri(*shape, 6, np.int64), np.zeros(shape, np.int64)
        yield relative_error(ours(*inputs), theirs(*inputs)[0]), 1e-4


def piper(device: str | None) -> Errors:
    """With its noise scaled to zero."""
    ours, theirs = both(
        hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), device
    )
    inputs = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]]), np.array([15]), np.array([0, 1, 0], "f")
    yield relative_error(ours(*inputs), theirs(*inputs)[0]), 2e-3


def kokoro(device: str | None) -> Errors:
    """It takes the angles of rounding noise, so the bar is how far ONNX Runtime's own spectrogram moves when the style
    changes by 1e-6. The style is seeded, and no real voice's."""
    ours, theirs = both(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), device)
    tokens, speed = np.array([[0, 50, 83, 54, 156, 57, 135, 0]]), np.ones(1, "f")
    style = RANDOM.standard_normal((1, 256), np.float32) * 0.1
    sounds = ours(tokens, style, speed), theirs(tokens, style, speed)[0], theirs(tokens, style + 1e-6, speed)[0]
    actual, expected, nudged = (np.log(signal.spectrogram(sound[0], nperseg=1024)[2] + 1e-6) for sound in sounds)
    yield relative_error(actual, expected), 2 * relative_error(nudged, expected)


def silero(device: str | None) -> Errors:
    """Each engine streams a pulsing buzz with its own state, at both sample rates."""
    ours, theirs = both(
        str(importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")), device
    )
    for rate, chunk in ((16000, 512), (8000, 256)):
        time = np.arange(60 * chunk) / rate
        audio = (signal.sawtooth(2 * np.pi * (120 + 20 * time) * time) * np.sin(9 * time) ** 2 / 4).astype("f")[None]
        streams = []
        for engine in (ours, theirs):
            state, chances = np.zeros((2, 1, 128), "f"), []
            for end in range(2 * chunk, audio.size, chunk):
                chance, state = engine(audio[:, end - chunk - chunk // 8 : end], state, np.array(rate))
                chances.append(chance)
            streams.append(np.array(chances))
        yield relative_error(*streams), 1e-4


MODELS = {check.__name__: check for check in (minilm, piper, kokoro, silero)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--device", help="a device index or part of its name")
    arguments = parser.parse_args()
    failed = 0
    for name in arguments.names:
        for error, most in MODELS[name](arguments.device):
            failed += not error <= most
            print(
                f"{name}: {'ok' if error <= most else 'FAILED'} (error {error:.1e}, of at most {most:.1e})", flush=True
            )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
