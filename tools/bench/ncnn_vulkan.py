"""ncnn on Vulkan, with its defaults: fp16 storage and arithmetic, and cooperative matrices."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.job import Job, Measure, Result, call, error_of, median_ms
from models import catalogue

# Those that ncnn's benchmark defines with the same layers and input.
OWN_DEFINITIONS = ("mobilenet_v2", "resnet50")


def converted(job: Job) -> Measure:
    """Converted by pnnx, and called from Python."""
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


def benchncnn(job: Job) -> Measure:
    """ncnn's own benchmark, on the .param file beside it. Its weights are zeros, so there is no result to judge."""
    program = Path(str(job.program))
    network = [f"param={program.with_name(f'{job.model}.param')}", "shape=[224,224,3]"]

    def measure() -> Result:
        runs, threads, cores, cooling = str(max(10, int(500 * job.seconds))), "1", "0", "0"
        printed = call([str(program), runs, threads, cores, job.device or "0", cooling, *network]).stderr
        mean = re.search(r"avg = *([\d.]+)", printed)
        if mean is None:
            raise RuntimeError(f"benchncnn printed no time: {printed[-300:]}")
        return {"ms": float(mean[1])}

    return measure
