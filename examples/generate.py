#!/usr/bin/env python3
"""Streams a language model's answer. One model serves the prompt and each token, with its cache on the device."""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import pumice

SLOTS = 1024


class NextLogits(torch.nn.Module):
    def __init__(self, language_model: Any) -> None:
        super().__init__()
        config = language_model.generation_config
        config.use_cache, config.cache_implementation = True, "static"
        self.cached = TorchExportableModuleWithStaticCache(language_model, batch_size=1, max_cache_len=SLOTS)

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> Any:
        return self.cached(tokens, cache_position=positions)[0, -1]


def compile_model(language_model: Any, **options: Any) -> pumice.Model:
    length = torch.export.Dim("length", max=SLOTS - 1)
    example = torch.zeros(1, 3, dtype=torch.long), torch.arange(3)
    return pumice.compile(NextLogits(language_model), example, ({1: length}, {0: length}), **options)


def generate(model: pumice.Model, tokens: list[int], count: int) -> Iterator[int]:
    """Greedily."""
    position = 0
    for _ in range(count):
        logits = model(torch.tensor([tokens]), torch.arange(len(tokens)) + position)
        position, tokens = position + len(tokens), [int(logits.argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why does pumice float?")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on Hugging Face, or a folder"
    )
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp32")
    parser.add_argument("--weights", choices=["int8", "int4"])
    arguments = parser.parse_args()

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(arguments.model)
    text = arguments.prompt
    if tokenizer.chat_template:
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
        )
    prompt = tokenizer(text).input_ids
    if not 0 < len(prompt) <= SLOTS - arguments.tokens:
        parser.error(f"the prompt has {len(prompt)} tokens; it needs one, and with the answer must fit in {SLOTS}")
    language_model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model = compile_model(language_model, precision=arguments.precision, weights=arguments.weights)

    streamer = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    start, count = time.perf_counter(), 0
    for token in generate(model, prompt, arguments.tokens):
        count += 1
        streamer.put(torch.tensor([token]))
        if token == tokenizer.eos_token_id:
            break
    streamer.end()
    print(f"{count} tokens in {time.perf_counter() - start:.2f} s on {model.device.name}", file=sys.stderr)


if __name__ == "__main__":
    main()
