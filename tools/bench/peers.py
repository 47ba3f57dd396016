"""The engines that the benchmark times, each from host inputs to host outputs and with its best settings.

An engine is a function that does all slow preparation and returns the measurement as another function. Preparations
run side by side; measurements run alone.
"""

import importlib.util
import json
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from bench import llama_cpp, ncnn_vulkan
from bench.job import Job, Measure, Result, call, error_of, median_ms
from bench.ort_webgpu import ort_webgpu
from models import catalogue, llama


def pumice(precision: str, weights: str | None, job: Job) -> Measure:
    arguments = [str(job.folder / "model.pt2"), "--precision", precision, *catalogue.input_flags(job.run)]
    arguments += ["--output", str(job.scratch), "--cache-dir", str(job.scratch / ("tuned" if job.tune else "cache"))]
    arguments += ["--device", job.device] if job.device else []
    arguments += ["--weights", weights] if weights else []
    call([job.pumice, "run", *arguments])

    def measure() -> Result:
        if job.tune:
            call([job.pumice, "run", *arguments, "--tune"])
        seconds = ["--seconds", str(job.seconds), "--warmup", str(job.seconds)]
        report = json.loads(call([job.pumice, "bench", *arguments, *seconds, "--json"]).stdout)
        outputs = catalogue.load_arrays(job.scratch)
        if fault := catalogue.judge(job.model, precision, outputs, job.run):
            return {"failed": f"wrong in {report['median_ms']:.3f} ms: {fault}"}
        kept = {key: report[key] for key in ("device", "load_ms", "dispatches", "flops", "weight_bytes")}
        return {"ms": report["median_ms"], "error": error_of(outputs[0], job), "tuned": job.tune, **kept}

    return measure


def cuda_graph(dtype: torch.dtype, compiled: bool, job: Job) -> Measure:
    """One CUDA graph with the copies to and from pinned memory: cuDNN autotuned, TF32 off, channels-last for fp16."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    layout = torch.channels_last if dtype == torch.half else torch.contiguous_format
    model = catalogue.build(job.model).model
    catalogue.move(model, "cuda", dtype)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            module.weight.data = module.weight.data.contiguous(memory_format=layout)

    def forward(*inputs: Tensor) -> list[Tensor]:
        cast = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
        outputs = model(*(x.contiguous(memory_format=layout) if x.dim() == 4 else x for x in cast))
        return [y.float().contiguous() for y in tree_leaves(outputs)]

    if compiled:
        from torch._inductor import config

        config.freezing = True
    function = torch.compile(forward) if compiled else forward
    inputs = [x.pin_memory() for x in catalogue.load_arrays(job.run / "inputs")]
    outputs = [torch.empty(y.shape).pin_memory() for y in catalogue.load_arrays(job.run / "expected")]

    def step() -> None:
        for host, result in zip(outputs, function(*(x.to("cuda", non_blocking=True) for x in inputs)), strict=True):
            host.copy_(result, non_blocking=True)

    def warm_up() -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        torch.cuda.synchronize()

    if compiled:
        warm_up()

    def measure() -> Result:
        warm_up()  # cuDNN chooses its kernels by timing them, so this waits for a quiet GPU.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()

        def replay() -> None:
            graph.replay()
            torch.cuda.synchronize()

        ms = median_ms(replay, job.seconds)
        return {"ms": ms, "error": error_of(outputs[0], job), "device": torch.cuda.get_device_name()}

    return measure


def executorch_vulkan(job: Job) -> Measure:
    """At fp16. The runner reports only a total, so the time is the difference between a long and a short series."""
    from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
    from executorch.exir import to_edge_transform_and_lower

    program = torch.export.load(job.folder / "model.pt2")
    lowered = to_edge_transform_and_lower(program, partitioner=[VulkanPartitioner({"force_fp16": True})])
    (job.scratch / "model.pte").write_bytes(lowered.to_executorch().buffer)
    files = []
    for position, tensor in enumerate(catalogue.load_arrays(job.run / "inputs")):
        files.append(str(job.scratch / f"input{position}.bin"))
        tensor.numpy().tofile(files[-1])
    command = [str(job.program), "--model_path", str(job.scratch / "model.pte"), "--inputs", ",".join(files)]

    def total_ms(runs: int) -> float:
        done = call([*command, "--num_executions", str(runs), "--output_file", str(job.scratch / "output")])
        match = re.search(r"time\(s\) in ([\d.]+) ms", done.stdout + done.stderr)
        if match is None:
            raise RuntimeError("the runner printed no time; build it with logging")
        return float(match[1])

    estimate = total_ms(10) / 10

    def measure() -> Result:
        runs = max(10, int(2000 * job.seconds / estimate))
        ms = (total_ms(2 * runs) - total_ms(runs)) / runs
        return {
            "ms": ms,
            "error": error_of(torch.from_numpy(np.fromfile(job.scratch / "output-0.bin", np.float32)), job),
        }

    return measure


@dataclass(frozen=True)
class Engine:
    title: str
    prepare: Callable[[Job], Measure]
    rival: str | None = "pumice_fp16"
    """The setting of Pumice that it is held against."""
    models: Container[str] | None = None
    """Those that it is meant for, if not all."""
    packages: tuple[str, ...] = ()
    program: str | None = None
    """The flag that gives its command."""


def llama_cpp_engine(weights: str, rival: str) -> Engine:
    prepare = partial(llama_cpp.llama_bench, weights)
    return Engine(f"llama.cpp {weights}", prepare, rival, llama.MODELS, ("gguf",), "llama_bench")


ENGINES = {
    "pumice_fp16": Engine("Pumice fp16", partial(pumice, "fp16", None), None),
    # Rounding would change the results of other models.
    "pumice_int4": Engine("Pumice int4", partial(pumice, "fp16", "int4"), None, llama.MODELS),
    "torch_compile_fp16": Engine("torch.compile fp16", partial(cuda_graph, torch.half, True)),
    "cuda_graph_fp16": Engine("CUDA graph fp16", partial(cuda_graph, torch.half, False)),
    "llama_cpp_fp16": llama_cpp_engine("F16", "pumice_fp16"),
    "llama_cpp_int4": llama_cpp_engine("Q4_0", "pumice_int4"),
    "ncnn_fp16": Engine("ncnn fp16", ncnn_vulkan.converted, packages=("ncnn", "pnnx")),
    "benchncnn_fp16": Engine(
        "benchncnn fp16", ncnn_vulkan.benchncnn, models=ncnn_vulkan.OWN_DEFINITIONS, program="benchncnn"
    ),
    "ort_webgpu_fp16": Engine(
        "ONNX Runtime WebGPU fp16", ort_webgpu, packages=("onnxruntime", "onnxruntime_ep_webgpu", "onnxscript")
    ),
    "executorch_fp16": Engine(
        "ExecuTorch Vulkan fp16", executorch_vulkan, packages=("executorch",), program="executor_runner"
    ),
    "pumice_fp32": Engine("Pumice fp32", partial(pumice, "fp32", None), None),
    "cuda_graph_fp32": Engine("CUDA graph fp32", partial(cuda_graph, torch.float, False), "pumice_fp32"),
}


def why_absent(name: str, program: str | None) -> str | None:
    engine = ENGINES[name]
    if name.startswith(("cuda", "torch")) and not torch.cuda.is_available():
        return "PyTorch finds no CUDA device"
    if engine.program and program is None:
        return f"no --{engine.program.replace('_', '-')}"
    missing = [package for package in engine.packages if importlib.util.find_spec(package) is None]
    return f"pip install {' '.join(missing)}" if missing else None
