#!/usr/bin/env python3
"""Speaks a sentence into a WAV file with a Piper voice, which is an ONNX model. It needs the program espeak-ng."""

import argparse
import json
import subprocess
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import pumice

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def phoneme_ids(text: str, config: dict[str, Any]) -> list[int]:
    """Piper's voices take a mark at each end, and a pad after every phoneme."""
    words = ["espeak-ng", "-q", "--ipa", "--stdin", "-v", config["espeak"]["voice"]]
    clauses = subprocess.run(words, input=text, capture_output=True, encoding="utf-8", check=True).stdout.splitlines()
    ids = config["phoneme_id_map"]
    phonemes = "^" + ", ".join(filter(None, map(str.strip, clauses))) + "."
    return [number for phoneme in phonemes if phoneme in ids for number in ids[phoneme] + ids["_"]] + list(ids["$"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--output", default="speech.wav")
    parser.add_argument("--voice", type=Path, help="a voice's .onnx file, beside its .onnx.json; by default LJSpeech")
    parser.add_argument("--device", help="an index or a part of a name")
    arguments = parser.parse_args()
    voice, settings = (
        Path(
            f"{arguments.voice}{suffix}" if arguments.voice else hf_hub_download("rhasspy/piper-voices", VOICE + suffix)
        )
        for suffix in ("", ".json")
    )
    try:
        config = json.loads(settings.read_bytes())
        ids = phoneme_ids(arguments.text, config)
        model = pumice.load(voice, device=arguments.device)
    except (OSError, pumice.Error) as error:
        sys.exit(f"speak.py: {error}")
    scales = [config["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]
    speaker = [np.array([0])] * (len(model.inputs) - 3)
    samples = model(np.array([ids]), np.array([len(ids)]), np.array(scales, np.float32), *speaker).ravel()
    with wave.open(arguments.output, "wb") as file:
        file.setparams((1, 2, config["audio"]["sample_rate"], 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    print(f"wrote {len(samples) / config['audio']['sample_rate']:.1f} s to {arguments.output}")


if __name__ == "__main__":
    main()
