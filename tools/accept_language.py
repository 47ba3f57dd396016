#!/usr/bin/env python3
"""Holds `LanguageModel` and the transcription example against Transformers' own results, at fp32.

It downloads the models. The recordings are those of Debian's pocketsphinx-testdata, unless others are given.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

import pumice

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import transcribe

PROMPTS = [
    "The history of the Roman Empire",
    "def fibonacci(n):",
    "Volcanic rock forms when",
    "Dear hiring manager,\n\nI am writing to",
    "Three things that everyone should know about prime numbers: first,",
]
RECORDINGS = Path("/usr/share/pocketsphinx/test/data/librivox")


def check_generation(name: str) -> list[bool]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    original: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = pumice.LanguageModel.from_pretrained(name)
    results = []
    for prompt in PROMPTS:
        tokens = torch.tensor([tokenizer(prompt).input_ids])
        expected = original.generate(tokens, max_new_tokens=64, do_sample=False)[0, tokens.shape[1] :]
        actual = "".join(model.generate(prompt, max_new_tokens=64))
        results.append(actual == tokenizer.decode(expected, skip_special_tokens=True))
        print(f"{prompt!r}: {'the same' if results[-1] else 'OTHER'} {len(expected)} tokens", flush=True)
    return results


def check_transcription(name: str, path: Path) -> bool:
    processor: Any = transformers.WhisperProcessor.from_pretrained(name)
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    samples = transcribe.read_samples(str(path))
    features = processor(samples.numpy(), sampling_rate=transcribe.RATE, return_tensors="pt").input_features
    expected = processor.decode(whisper.generate(features, language="en")[0], skip_special_tokens=True)
    tokens = transcribe.transcribe(whisper, processor.feature_extractor, samples, "en", pumice.Device())
    actual = processor.decode(tokens, skip_special_tokens=True)
    print(f"{path.name}: {actual!r}{'' if actual == expected else f', but Transformers has {expected!r}'}", flush=True)
    return bool(actual == expected)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="*", type=Path, default=sorted(RECORDINGS.glob("*.wav"))[:2])
    parser.add_argument(
        "--language-model", nargs="+", default=["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
    )
    parser.add_argument("--speech-model", default="openai/whisper-tiny")
    arguments = parser.parse_args()
    if not arguments.recordings:
        parser.error("give a .wav file, or install pocketsphinx-testdata")
    results = [check_transcription(arguments.speech_model, path) for path in arguments.recordings]
    results += [result for name in arguments.language_model for result in check_generation(name)]
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
