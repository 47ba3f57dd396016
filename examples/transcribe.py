#!/usr/bin/env python3
"""Transcribes up to 30 seconds of speech with Whisper."""

import argparse
import sys
from typing import Any

import numpy as np
import torch
import transformers
from scipy import signal
from scipy.io import wavfile

import pumice

RATE = 16000


class NextLogits(torch.nn.Module):
    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.decoder, self.head = whisper.model.decoder, whisper.proj_out

    def forward(self, tokens: torch.Tensor, audio: torch.Tensor) -> Any:
        return self.head(self.decoder(tokens, encoder_hidden_states=audio, use_cache=False).last_hidden_state[0, -1])


class Listener(torch.nn.Module):
    """From 30 seconds of samples to the encoder's states, by way of the log-mel spectrogram."""

    def __init__(self, whisper: Any, extractor: Any) -> None:
        super().__init__()
        self.encoder, self.hop = whisper.model.encoder, extractor.hop_length
        self.window, self.filters = torch.hann_window(extractor.n_fft), torch.tensor(extractor.mel_filters.T).float()

    def forward(self, samples: torch.Tensor) -> Any:
        spectrum = torch.stft(samples, len(self.window), self.hop, window=self.window, return_complex=True)
        levels = (self.filters @ spectrum[:, :-1].abs() ** 2).clamp(min=1e-10).log10()
        return self.encoder((levels.maximum(levels.max() - 8)[None] + 4) / 4).last_hidden_state


def read_samples(path: str) -> torch.Tensor:
    rate, samples = wavfile.read(path)
    if len(samples) > 30 * rate:
        raise ValueError("it is longer than 30 seconds")
    if samples.dtype.kind != "f":
        limits = np.iinfo(samples.dtype)
        samples = (samples.astype(float) - limits.min) / (limits.max - limits.min + 1) * 2 - 1
    mono = samples.reshape(len(samples), -1).mean(1)
    resampled = torch.from_numpy(signal.resample_poly(mono, RATE, rate)).float()
    return torch.nn.functional.pad(resampled, (0, 30 * RATE - len(resampled)))


def transcribe(whisper: Any, extractor: Any, samples: torch.Tensor, language: str, device: pumice.Device) -> list[int]:
    """Greedily, without timestamps."""
    config, most = whisper.generation_config, whisper.config.max_target_positions
    start = [config.lang_to_id[f"<|{language}|>"], config.task_to_id["transcribe"], config.no_timestamps_token_id]
    tokens = [config.decoder_start_token_id, *start]
    audio = pumice.compile(Listener(whisper, extractor), samples, device=device)(samples)
    lengths = {1: torch.export.Dim("length", max=most)}
    decoder = pumice.compile(NextLogits(whisper), (torch.tensor([tokens]), audio), (lengths, None), device=device)
    banned = config.suppress_tokens + config.begin_suppress_tokens
    while len(tokens) < most and tokens[-1] != config.eos_token_id:
        logits = decoder(torch.tensor([tokens]), audio)
        logits[banned] = -torch.inf
        tokens.append(int(logits.argmax()))
        banned = config.suppress_tokens
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", help="a .wav file")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a name on Hugging Face, or a folder")
    parser.add_argument("--language", default="en")
    arguments = parser.parse_args()

    processor: Any = transformers.WhisperProcessor.from_pretrained(arguments.model)
    try:
        samples = read_samples(arguments.wav)
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {arguments.wav}: {error}")
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(arguments.model)
    if f"<|{arguments.language}|>" not in whisper.generation_config.lang_to_id:
        parser.error(f"the model knows no language '{arguments.language}'")
    device = pumice.Device()
    print(f"on {device.info.name}", file=sys.stderr)
    tokens = transcribe(whisper, processor.feature_extractor, samples, arguments.language, device)
    print(processor.decode(tokens, skip_special_tokens=True).strip())


if __name__ == "__main__":
    main()
