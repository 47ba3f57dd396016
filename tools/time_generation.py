#!/usr/bin/env python3
"""Times a packed language model: from its file to the first token, and each token against the bare step.

    time_generation.py --write llama.pumice    # The shape of Llama 3.2 1B, with random weights, at int4
    time_generation.py llama.pumice

The bare step is one run on tensors that stay on the device, from its start to its wait, at the same positions. Run it
twice, since the first run fills the cache of pipelines.
"""

import argparse
import statistics
import time
from typing import Any

import pumice

PROMPT = list(range(100, 132))
TOKENS = 200
SAMPLINGS: list[dict[str, Any]] = [
    {},
    {"temperature": 0.7},
    {"temperature": 0.7, "top_p": 0.9},
    {"temperature": 0.7, "top_k": 50, "top_p": 0.9},
    {"temperature": 0.7, "top_k": 50, "top_p": 0.9, "repetition_penalty": 1.1},
]


def write_llama(path: str) -> None:
    import torch
    import transformers

    sizes = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    config = transformers.AutoConfig.for_model("llama", **sizes, **heads, tie_word_embeddings=True, eos_token_id=None)
    torch.manual_seed(0)
    original = transformers.AutoModelForCausalLM.from_config(config).eval()  # type: ignore[no-untyped-call]
    model = pumice.LanguageModel.from_transformers(original, context_length=1024, precision="fp16", weights="int4")
    model.save(path)


def bare_step_ms(model: pumice.Model) -> float:
    token, position = (pumice.DeviceTensor(model.shared_device, "int64", shape) for shape in ((1, 1), (1,)))
    binding, place, times = model.bind(token, position, outputs="device"), position.host(), []
    for place[0] in [*range(len(PROMPT), len(PROMPT) + TOKENS)] * 3:
        start = time.perf_counter()
        binding.run()
        times.append(time.perf_counter() - start)
    return statistics.mean(times[TOKENS:]) * 1e3


def token_ms(model: pumice.LanguageModel, sampling: dict[str, Any]) -> float:
    times = []
    for seed in range(3):
        tokens = model.generate_tokens(PROMPT, max_new_tokens=TOKENS + 1, seed=seed, **sampling)
        next(tokens)
        start = time.perf_counter()
        count = sum(1 for _ in tokens)
        times.append((time.perf_counter() - start) / count)
    return statistics.median(times) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    if arguments.write:
        write_llama(arguments.file)
        return
    start = time.perf_counter()
    device = pumice.Device()
    opened = time.perf_counter()
    model = pumice.LanguageModel.load(arguments.file, device=device)
    loaded = time.perf_counter()
    next(model.generate_tokens(PROMPT))
    print(
        f"first token after {time.perf_counter() - start:.3f} s on {device.info.name}: "
        f"{opened - start:.3f} to open it, {loaded - opened:.3f} to load, then a prompt of {len(PROMPT)}"
    )
    model.reset()
    bare = bare_step_ms(model.model)
    model.reset()
    print(f"bare step: {bare:.3f} ms")
    for sampling in SAMPLINGS:
        each = token_ms(model, sampling)
        print(f"{each:.3f} ms, {each / bare:.3f} of that: {sampling or 'greedy'}")


if __name__ == "__main__":
    main()
