"""ONNX Runtime's WebGPU provider, which is Vulkan underneath on Linux."""

import torch

from bench.job import Job, Measure, error_of, median_ms
from models import catalogue


def ort_webgpu(job: Job) -> Measure:
    """Exported in halves, which the provider is also given and gives back. Its validation is off."""
    import onnxruntime
    import onnxruntime_ep_webgpu as provider

    case = catalogue.build(job.model)
    inputs = tuple(x.half() if x.is_floating_point() else x for x in case.inputs)
    catalogue.move(case.model, "cpu", torch.half)
    torch.onnx.export(case.model, inputs, job.scratch / "model.onnx", verbose=False)

    onnxruntime.register_execution_provider_library("webgpu", provider.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices[:1], {"validationMode": "disabled"})
    # Threads that spin would disturb the engines that are timed before this one.
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(job.scratch / "model.onnx", options)
    feed = {argument.name: x.numpy() for argument, x in zip(session.get_inputs(), inputs, strict=True)}
    error = error_of(torch.from_numpy(session.run(None, feed)[0]), job)
    return lambda: {"ms": median_ms(lambda: session.run(None, feed), job.seconds), "error": error}
