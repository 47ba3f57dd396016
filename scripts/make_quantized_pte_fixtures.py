#!/usr/bin/env python3
"""Writes tests/fixtures/executorch/<release>/quantized with the ExecuTorch that is installed.

Each .pte file has a .npz beside it with the inputs of successive runs, and PyTorch's result for the quantized model.
"""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.backends.vulkan.quantizer import vulkan_quantizer
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.examples.models.llama import export_llama_lib
from executorch.examples.models.llama.llama_transformer import construct_transformer
from executorch.examples.models.llama.model_args import ModelArgs
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.extension.llm.export.config.llm_config import LlmConfig
from make_pte_fixtures import FOLDER as RELEASE_FOLDER
from make_pte_fixtures import pte_models
from torch import Tensor, nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

FOLDER = RELEASE_FOLDER / "quantized"
LLAMA = {"dim": 32, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "vocab_size": 32, "multiple_of": 32, "hidden_dim": 32}
# A prompt, two steps of decoding, and more tokens at once.
STEPS = [([3, 1, 4, 1, 5], 0), ([9], 5), ([2], 6), ([6, 5, 3], 7)]


class Convolutional(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6(), nn.Conv2d(8, 8, 1))
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 12, 3, 2, 1, 1), nn.Conv2d(12, 6, (1, 2), groups=1))
        self.head = nn.Sequential(nn.Linear(7, 8), nn.ReLU(), nn.Linear(8, 5))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        return self.head(self.up((x + self.block(x)).relu()).flatten(0, 2))


@torch.no_grad()
def write_runs(stem: str, model: Callable[..., Tensor], runs: Sequence[Sequence[Tensor]]) -> None:
    arrays: dict[str, Any] = {}
    for number, inputs in enumerate(runs):
        arrays |= {f"{number}/{position}": x.numpy() for position, x in enumerate([*inputs, model(*inputs)])}
    np.savez(FOLDER / f"{stem}.npz", **arrays)


def write_pt2e(stem: str, module: nn.Module, x: Tensor, quantizer: Any, partitioner: Any) -> None:
    observed = prepare_pt2e(torch.export.export(pte_models.seeded(module), (x,)).module(), quantizer)
    observed(x)
    quantized = convert_pt2e(observed)
    edge = to_edge_transform_and_lower(
        torch.export.export(quantized, (x,)),
        partitioner=partitioner and [partitioner],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    (FOLDER / f"{stem}.pte").write_bytes(edge.to_executorch().buffer)
    write_runs(stem, quantized, [(x,)])


def write_llama(stem: str, *flags: str, **settings: Any) -> None:
    """Through ExecuTorch's own command."""
    with tempfile.TemporaryDirectory() as scratch:
        params, checkpoint = Path(scratch) / "params.json", Path(scratch) / "weights.pth"
        params.write_text(json.dumps(LLAMA | settings))
        torch.save(pte_models.seeded(construct_transformer(ModelArgs(**LLAMA | settings))).state_dict(), checkpoint)
        words = ["-p", params, "-c", checkpoint, "-kv", "--use_sdpa_with_kv_cache", "-n", FOLDER / f"{stem}.pte"]
        words += ["--max_seq_length", 8, "--max_context_length", 16, *flags]
        arguments = export_llama_lib.build_args_parser().parse_args([str(word) for word in words])
        export_llama_lib.export_llama(arguments)
        eager = export_llama_lib._prepare_for_llama_export(LlmConfig.from_args(arguments)).model
    runs = [(torch.tensor([tokens]), torch.tensor([start])) for tokens, start in STEPS]
    write_runs(stem, lambda tokens, start: eager(tokens, {"input_pos": start}), runs)


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    image, rows = pte_models.noise(1, 3, 8, 8), pte_models.noise(3, 16)
    static = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    for form, partitioner in (("cpu", None), ("vulkan", VulkanPartitioner())):
        quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(static)
        write_pt2e(f"static-{form}", Convolutional(), image, quantizer, partitioner)
    for bits in (4, 8):
        config = vulkan_quantizer.get_symmetric_quantization_config(is_dynamic=False, weight_bits=bits)
        quantizer = vulkan_quantizer.VulkanQuantizer().set_global(config)
        write_pt2e(f"weights{bits}-vulkan", nn.Linear(16, 6), rows, quantizer, VulkanPartitioner())
    write_llama("llama-cpu", "-E", "8,0")
    write_llama("llama_4w-vulkan", "-V", "-qmode", "4w", "-G", "16", use_hf_rope=True)
    write_llama("llama_8da4w-vulkan", "-V", "-qmode", "8da4w", "-G", "16", "-E", "4,16")


if __name__ == "__main__":
    import executorch.kernels.quantized  # noqa: F401  (registers the `out=` overloads)

    main()
