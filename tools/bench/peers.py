"""The engines that the benchmark times, each from host inputs to host outputs and with its best settings.

An engine is a function that does all slow preparation and returns the measurement as another function. Preparations
run side by side; measurements run alone.
"""

import importlib.util
import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from models import catalogue
from models.cases import relative_error

Result = dict[str, Any]
Measure = Callable[[], Result]


@dataclass(frozen=True)
class Job:
    model: str
    engine: str
    folder: Path
    """The model's export."""
    pumice: str
    device: str | None
    tune: bool
    executor_runner: str | None
    seconds: float

    @property
    def run(self) -> Path:
        return self.folder / "run0"

    @property
    def scratch(self) -> Path:
        (self.folder / self.engine).mkdir(exist_ok=True)
        return self.folder / self.engine


def error_of(first_output: Tensor, job: Job) -> float:
    expected = catalogue.load_arrays(job.run / "expected")[0]
    return relative_error(first_output.reshape(expected.shape), expected)


def median_ms(call: Callable[[], object], seconds: float) -> float:
    """Over `seconds`, after as long again to warm up."""
    for _ in ("warm up", "measure"):
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def call(command: list[str]) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr.strip()[-300:]}")
    return done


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


def to_cuda(model: torch.nn.Module, dtype: torch.dtype, layout: torch.memory_format) -> None:
    model.to("cuda", dtype)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            module.weight.data = module.weight.data.contiguous(memory_format=layout)
        for name, value in vars(module).items():
            if isinstance(value, Tensor):  # The YOLO heads keep anchors outside their buffers.
                setattr(module, name, value.to("cuda", dtype if value.is_floating_point() else None))


def cuda_graph(dtype: torch.dtype, compiled: bool, job: Job) -> Measure:
    """One CUDA graph with the copies to and from pinned memory: cuDNN autotuned, TF32 off, channels-last for fp16."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    layout = torch.channels_last if dtype == torch.half else torch.contiguous_format
    model = catalogue.build(job.model).model
    to_cuda(model, dtype, layout)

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


def ncnn_vulkan(job: Job) -> Measure:
    """Converted by pnnx, with ncnn's defaults: fp16 storage and arithmetic, and cooperative matrices."""
    import ncnn
    import pnnx

    case = catalogue.build(job.model)
    if len(case.inputs[0]) != 1:
        raise ValueError("ncnn has no batch dimension")
    os.chdir(job.scratch)
    torch.jit.trace(case.model, case.inputs, check_trace=False).save("model.pt")
    shapes = ",".join(
        f"{list(x.shape)}{'f32' if x.is_floating_point() else 'i64'}".replace(" ", "") for x in case.inputs
    )
    call([str(Path(pnnx.__file__).parent / "pnnx"), "model.pt", f"inputshape={shapes}"])

    names = [ncnn.get_gpu_info(index).device_name() for index in range(ncnn.get_gpu_count())]
    matching = [
        index
        for index, name in enumerate(names)
        if job.device == str(index) or (job.device or "").lower() in name.lower()
    ]
    if not matching:
        raise RuntimeError("ncnn finds no such Vulkan device")
    index = matching[0] if job.device else ncnn.get_default_gpu_index()
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.set_vulkan_device(index)
    if net.load_param("model.ncnn.param") or net.load_model("model.ncnn.bin"):
        raise RuntimeError("ncnn cannot load what pnnx wrote")
    arrays = [(x if x.is_floating_point() else x.int())[0].numpy() for x in case.inputs]
    inputs = [ncnn.Mat(array).clone() for array in arrays]
    output_names = sorted(net.output_names())

    def step() -> list[Any]:
        with net.create_extractor() as extractor:
            for position, mat in enumerate(inputs):
                extractor.input(f"in{position}", mat)
            results = [extractor.extract(name) for name in output_names]
        if any(status for status, _ in results):
            raise RuntimeError("ncnn fails to run the model")
        return [mat for _, mat in results]

    error = error_of(torch.from_numpy(np.array(step()[0])), job)
    return lambda: {"ms": median_ms(step, job.seconds), "error": error, "device": names[index]}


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
    command = [str(job.executor_runner), "--model_path", str(job.scratch / "model.pte"), "--inputs", ",".join(files)]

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


ENGINES: dict[str, Callable[[Job], Measure]] = {
    "pumice_fp16": partial(pumice, "fp16", None),
    "pumice_int4": partial(pumice, "fp16", "int4"),
    "pumice_fp32": partial(pumice, "fp32", None),
    "cuda_graph_fp16": partial(cuda_graph, torch.half, False),
    "cuda_graph_fp32": partial(cuda_graph, torch.float, False),
    "torch_compile_fp16": partial(cuda_graph, torch.half, True),
    "ncnn_fp16": ncnn_vulkan,
    "executorch_fp16": executorch_vulkan,
}


def why_absent(engine: str, executor_runner: str | None) -> str | None:
    if engine.startswith(("cuda", "torch")) and not torch.cuda.is_available():
        return "PyTorch finds no CUDA device"
    if engine.startswith("executorch") and executor_runner is None:
        return "no --executor-runner"
    packages = {"ncnn_fp16": ("ncnn", "pnnx"), "executorch_fp16": ("executorch",)}.get(engine, ())
    missing = [package for package in packages if importlib.util.find_spec(package) is None]
    return f"pip install {' '.join(missing)}" if missing else None
