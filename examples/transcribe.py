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


def read_features(path: str, processor: Any) -> Any:
    rate, samples = wavfile.read(path)
    if len(samples) > 30 * rate:
        raise ValueError("it is longer than 30 seconds")
    if samples.dtype.kind != "f":
        limits = np.iinfo(samples.dtype)
        samples = (samples.astype(float) - limits.min) / (limits.max - limits.min + 1) * 2 - 1
    mono = samples.reshape(len(samples), -1).mean(1)
    return processor(signal.resample_poly(mono, RATE, rate), sampling_rate=RATE, return_tensors="pt").input_features


def transcribe(whisper: Any, features: torch.Tensor, language: str, device: pumice.Device) -> list[int]:
    """Greedily, without timestamps."""
    config, most = whisper.generation_config, whisper.config.max_target_positions
    start = [config.lang_to_id[f"<|{language}|>"], config.task_to_id["transcribe"], config.no_timestamps_token_id]
    tokens = [config.decoder_start_token_id, *start]
    audio = pumice.compile(whisper.model.encoder, features, device=device)(features).last_hidden_state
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

    processor = transformers.WhisperProcessor.from_pretrained(arguments.model)
    try:
        features = read_features(arguments.wav, processor)
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {arguments.wav}: {error}")
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(arguments.model)
    if f"<|{arguments.language}|>" not in whisper.generation_config.lang_to_id:
        parser.error(f"the model knows no language '{arguments.language}'")
    device = pumice.Device()
    print(f"on {device.info.name}", file=sys.stderr)
    print(processor.decode(transcribe(whisper, features, arguments.language, device), skip_special_tokens=True).strip())


if __name__ == "__main__":
    main()
