"""Small ONNX models from ONNX's text syntax, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime

import pumice


def parse_onnx(text, opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]> model '
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def write_onnx(text, path="model.onnx", opset=21, **weights):
    onnx.save(parse_onnx(text, opset, **weights), path)
    return path


def randn(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def assert_as_onnx_runtime(path, device, *calls, tolerance=1e-5, **options):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    session, model = onnxruntime.InferenceSession(path, settings), pumice.load(path, device=device, **options)
    for inputs in calls:
        named = {port.name: np.asarray(x) for port, x in zip(session.get_inputs(), inputs, strict=True)}
        results = model(**named)
        for actual, expected in zip(
            results if isinstance(results, tuple) else [results], session.run(None, named), strict=True
        ):
            allowed = tolerance * np.abs(expected * 1.0).max(initial=0)
            np.testing.assert_allclose(actual * 1.0, expected * 1.0, rtol=0, atol=allowed, strict=True)
            assert actual.dtype == expected.dtype
    return model
