"""llama.cpp's Vulkan back end, timed by `llama-bench` on a file of the same shape as models/llama.py."""

import json
import statistics
from pathlib import Path

import numpy as np

from bench.job import Job, Measure, Result, call
from models.llama import Sizes

TOKENS = 64
# The tokens lie around position 1000.
WORK = {
    "llama_1b_decode": ["--n-prompt", "0", "--n-gen", str(TOKENS), "--n-depth", str(1000 - TOKENS // 2)],
    "llama_1b_prefill": ["--n-prompt", "512", "--n-gen", "0"],
}


def matrices(sizes: Sizes) -> dict[str, tuple[int, int]]:
    width, keys = sizes.width, sizes.width // sizes.heads * sizes.key_heads
    rows = {"attn_q": width, "attn_k": keys, "attn_v": keys, "attn_output": width}
    rows |= {"ffn_gate": sizes.hidden, "ffn_up": sizes.hidden}
    layer = {name: (count, width) for name, count in rows.items()} | {"ffn_down": (width, sizes.hidden)}
    layers = {f"blk.{index}.{name}": shape for index in range(sizes.layers) for name, shape in layer.items()}
    return {"token_embd": (sizes.vocabulary, width), **layers}


def write_gguf(path: Path, sizes: Sizes, weights: str) -> None:
    import gguf

    file, kind = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType[weights]
    counts = {
        "block_count": sizes.layers,
        "context_length": 4 * sizes.slots,
        "embedding_length": sizes.width,
        "feed_forward_length": sizes.hidden,
        "attention.head_count": sizes.heads,
        "attention.head_count_kv": sizes.key_heads,
        "rope.dimension_count": sizes.width // sizes.heads,
        "vocab_size": sizes.vocabulary,
    }
    for key, count in counts.items():
        file.add_uint32(f"llama.{key}", count)
    file.add_layer_norm_rms_eps(1e-5)
    file.add_tokenizer_model("no_vocab")

    random = np.random.default_rng(0)
    for name, (rows, columns) in matrices(sizes).items():
        # Values do not change the time, so a few rows repeat.
        some = gguf.quantize(random.normal(0, columns**-0.5, (64, columns)).astype(np.float32), kind)
        file.add_tensor(f"{name}.weight", np.resize(some, (rows, some.shape[1])), raw_dtype=kind)
    norms = [f"blk.{index}.{part}_norm" for index in range(sizes.layers) for part in ("attn", "ffn")]
    for name in ["output_norm", *norms]:
        file.add_tensor(f"{name}.weight", np.ones(sizes.width, np.float32))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def llama_bench(weights: str, job: Job) -> Measure:
    """The faster of flash attention on and off. It runs on tokens of its own, so there is no result to judge."""
    path = job.scratch / "model.gguf"
    write_gguf(path, Sizes(), weights)
    command = [str(job.program), "--model", str(path), "--n-gpu-layers", "99", "--flash-attn", "0,1"]
    command += ["--output", "json", *WORK[job.model]]
    call([*command, "--repetitions", "1"])

    def measure() -> Result:
        tests = json.loads(call([*command, "--repetitions", "7"]).stdout)
        return {"ms": min(statistics.median(test["samples_ns"]) * 1e-6 / (test["n_gen"] or 1) for test in tests)}

    return measure
