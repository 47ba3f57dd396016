#!/usr/bin/env python3
"""Holds quantized files that were lowered for XNNPACK against ExecuTorch's own runtime.

Rounding makes small differences grow, so each is also held against the float model, with ExecuTorch's error as the bar.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

import pumice
from models import quantized, xnnpack, zoo
from models.cases import Lambda, relative_error

# The inputs of each call, with the float model's result.
Calls = Iterator[tuple[tuple[Tensor, ...], Tensor]]


def mobilenet_v2_int8(path: Path) -> Calls:
    case = zoo.vision("mobilenet_v2")
    xnnpack.lower(xnnpack.quantized(case.model, case.inputs, is_per_channel=True), case.inputs, path)
    yield case.inputs, case.model(*case.inputs)


def llama_8da4w(path: Path) -> Calls:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )  # type: ignore[call-arg]
    model = Lambda(lambda llama, tokens: llama(tokens).logits, transformers.LlamaForCausalLM(config)).eval()
    calls = [((tokens,), model(tokens)) for tokens in (torch.randint(1000, (1, length)) for length in (24, 7))]
    sizes = (({1: torch.export.Dim("length", max=64)},),)
    xnnpack.lower(xnnpack.with_int4_weights(model, 32), calls[0][0], path, sizes)
    yield from calls


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", help="a device index or part of its name")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    failed = 0
    for make in (mobilenet_v2_int8, llama_8da4w):
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.pte"
            for inputs, exact in make(path):
                actual = pumice.load(path, device=arguments.device)(*inputs)
                (expected,) = xnnpack.run_in_executorch(path, inputs)
                fault = quantized.judge(actual, expected, exact)
                failed += bool(fault)
                apart, ours, theirs = map(relative_error, (actual, actual, expected), (expected, exact, exact))
                errors = f"{apart:.1e} from ExecuTorch; from the float model {ours:.1e}, and ExecuTorch {theirs:.1e}"
                print(f"{make.__name__}: {'FAILED' if fault else 'ok'} ({errors})", flush=True)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
