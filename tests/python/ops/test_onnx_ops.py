"""ONNX's ops against its node tests, and ONNX Runtime's own ops against ONNX Runtime."""

import random

import numpy as np
import onnx
import pytest
import torch

import onnx_conformance
import pumice
from conftest import DEVICE
from onnx_files import assert_as_onnx_runtime, parse_onnx, randn, write_onnx


def test_the_node_tests_on_the_reference():
    verdicts = {
        name: onnx_conformance.judge(name, "reference")
        for name in onnx_conformance.node_tests()
        if "expanded" not in name
    }
    assert not {name: detail for name, (verdict, detail) in verdicts.items() if verdict == "wrong"}
    assert [verdict for verdict, _ in verdicts.values()].count("passed") > 0.93 * len(verdicts)


def test_a_slice_of_the_node_tests_on_the_device():
    for name in random.Random(0).sample(sorted(onnx_conformance.node_tests()), 40):
        verdict, detail = onnx_conformance.judge(name, DEVICE)
        assert verdict == onnx_conformance.judge(name, "reference")[0], (name, detail)


def integers(dtype, low, high, *shape):
    return np.random.default_rng(1).integers(low, high, shape).astype(dtype)


def node(op, inputs, outputs=1, *, weights="", tolerance=1e-5, opset=21, **attributes):
    """A model of one node. Inputs whose positions are digits in `weights` are constants, and None is left out."""
    names = ["" if x is None else f"x{position}" for position, x in enumerate(inputs)]
    given = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    fixed = {name: given.pop(name) for name in list(given) if len(name) == 2 and name[1] in weights}
    model = parse_onnx("() => () { }", opset, **fixed)
    results = (
        [f"y{position}" if position in outputs else "" for position in range(max(outputs) + 1)]
        if isinstance(outputs, tuple)
        else [f"y{position}" for position in range(outputs)]
    )
    domain, _, name = op.rpartition(".")
    model.graph.node.append(
        onnx.helper.make_node(name, names, results, domain=domain and "com.microsoft", **attributes)
    )
    for name, x in given.items():
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        )
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results if name)
    return pytest.param(model, list(given.values()), tolerance, id=op)


X, GAIN, SHIFT = randn(2, 3, 32), randn(32), randn(1, 32)[0]
LENGTHS = np.array([3, 2], "i")
BYTES, SIGNED = integers("u1", 0, 256, 2, 3, 32), integers("i1", -60, 60, 32, 40)
GRID = (np.float32(0.05), np.uint8(120))
ANGLES = (np.cos(randn(16, 8)), np.sin(randn(16, 8)))
STEP = 1 / 200
SINGLE_NODES = [
    node("ms.SkipLayerNormalization", [X, X[::-1], GAIN, SHIFT, GAIN * 2], (0, 3), epsilon=1e-3),
    node("ms.SkipSimplifiedLayerNormalization", [X, X[:1], GAIN, SHIFT], (0, 3), epsilon=1e-3),
    node("SimplifiedLayerNormalization", [X, GAIN], axis=-1),
    node(
        "ms.EmbedLayerNormalization",
        [
            *integers("i", 0, 2, 2, 2, 3),
            randn(5, 32),
            randn(4, 32),
            randn(2, 32),
            GAIN,
            SHIFT,
            np.array([[1, 1, 1], [1, 0, 0]], "i"),
        ],
        3,
    ),
    *(node(f"ms.{op}", [X, GAIN]) for op in ("BiasGelu", "FastGelu")),
    *(node(f"ms.{op}", [X]) for op in ("Gelu", "QuickGelu")),
    node("ms.FusedMatMul", [X, randn(2, 5, 32)], transB=1, alpha=0.5),
    node("ms.RotaryEmbedding", [X, np.array([4]), *ANGLES], interleaved=1),
    node("ms.RotaryEmbedding", [X, integers("i8", 0, 16, 2, 3), *ANGLES], num_heads=1, rotary_embedding_dim=16),
    node("ms.Attention", [X, randn(32, 48) / 5, randn(48), LENGTHS], num_heads=2),
    node(
        "ms.Attention", [X, randn(32, 48) / 5, randn(48), None, randn(2, 2, 2, 4, 8)], 2, num_heads=2, unidirectional=1
    ),
    node(
        "ms.MultiHeadAttention",
        [X, randn(2, 5, 32), randn(2, 5, 16), randn(80), integers("i", 0, 2, 2, 5), randn(1, 2, 3, 5)],
        num_heads=2,
    ),
    node(
        "ms.MultiHeadAttention",
        [X, -X, X[::-1], None, None, None, randn(2, 2, 4, 16), -randn(2, 2, 4, 16)],
        3,
        num_heads=2,
        unidirectional=1,
    ),
    node(
        "ms.GroupQueryAttention",
        [randn(2, 3, 64), None, None, None, None, np.array([2, 2], "i"), np.int32(3), *ANGLES],
        3,
        num_heads=2,
        kv_num_heads=1,
        do_rotary=1,
        softcap=2.0,
    ),
    node(
        "ms.GroupQueryAttention",
        [
            X[:, :1],
            X[:, 1:2, :16],
            X[:, 2:, :16],
            randn(2, 1, 5, 16),
            -randn(2, 1, 5, 16),
            np.array([5, 3], "i"),
            np.int32(6),
            *ANGLES,
        ],
        3,
        num_heads=2,
        kv_num_heads=1,
        do_rotary=1,
        rotary_interleaved=1,
        local_window_size=3,
    ),
    *(
        node(
            "ms.MatMulNBits",
            [X, integers("u1", 0, 256, 40, 2, 2 * bits), randn(80)],
            weights="12",
            K=32,
            N=40,
            bits=bits,
            block_size=16,
        )
        for bits in (2, 4, 8)
    ),
    node(
        "ms.MatMulNBits",
        [randn(3, 40), integers("u1", 0, 256, 40, 3, 8), randn(40, 3), integers("u1", 0, 256, 80), None, randn(40)],
        weights="1235",
        K=40,
        N=40,
        block_size=16,
    ),
    node(
        "ms.GatherBlockQuantized",
        [integers("u1", 0, 256, 9, 16), np.array([[8, -2]]), randn(9, 2)],
        weights="02",
        block_size=16,
    ),
    node("MatMulInteger", [BYTES, SIGNED, np.uint8(7), integers("i1", -3, 3, 40)], weights="13", tolerance=0),
    node("MatMulInteger", [BYTES, SIGNED.view("u1"), np.uint8(7), np.uint8(100)], weights="13", tolerance=0),
    node("ms.DynamicQuantizeMatMul", [X, SIGNED, randn(40), np.zeros(40, "i1"), randn(40)], weights="1234"),
    node("ms.MatMulIntegerToFloat", [BYTES, SIGNED, GRID[0], randn(40), GRID[1]], weights="13"),
    node(
        "ms.QGemm",
        [BYTES[0], *GRID, SIGNED, np.float32(0.01), np.int8(0), integers("i", -999, 999, 40), np.float32(0.2), GRID[1]],
        weights="12345678",
        tolerance=STEP,
    ),
    *(
        node(
            f"ms.QLinear{op}",
            [BYTES, *GRID, BYTES[:1], *GRID, np.float32(0.13), GRID[1]],
            weights="124567",
            tolerance=STEP,
        )
        for op in ("Add", "Mul")
    ),
    *(
        node(f"ms.QLinear{op}", [BYTES, *GRID, np.float32(0.007), GRID[1]], weights="1234", tolerance=STEP)
        for op in ("Sigmoid", "LeakyRelu", "GlobalAveragePool")
    ),
    node(
        "ms.QLinearAveragePool",
        [BYTES, *GRID, np.float32(0.037), GRID[1]],
        weights="1234",
        kernel_shape=[3],
        tolerance=STEP,
    ),
    node(
        "ms.QLinearConcat",
        [np.float32(0.07), GRID[1], BYTES, *GRID, BYTES, np.float32(0.02), GRID[1]],
        weights="013467",
        axis=1,
        tolerance=STEP,
    ),
    node(
        "NonMaxSuppression",
        [randn(2, 30, 4), randn(2, 3, 30), [4], np.float32([0.1]), np.float32([0])],
        weights="3",
        tolerance=0,
    ),
    node(
        "LSTM",
        [
            X,
            randn(2, 16, 32) / 4,
            randn(2, 16, 4),
            randn(2, 32),
            np.array([2, 1, 2], "i"),
            *randn(2, 2, 3, 4),
            randn(2, 12),
        ],
        3,
        hidden_size=4,
        direction="bidirectional",
    ),
    node(
        "GRU",
        [X, randn(1, 12, 32) / 4, randn(1, 12, 4), randn(1, 24)],
        2,
        weights="123",
        hidden_size=4,
        direction="reverse",
        linear_before_reset=1,
    ),
    node("ConvTranspose", [X, randn(3, 2, 3)], auto_pad="SAME_LOWER", strides=[2]),
    node(
        "Resize",
        [X, None, np.float32([1, 1, 3])],
        weights="2",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    ),
    node("Softmax", [X], opset=11),
    node("Upsample", [X[None], np.float32([1, 1, 2, 1.5])], weights="1", opset=9, mode="linear"),
]


@pytest.mark.parametrize(("model", "inputs", "tolerance"), SINGLE_NODES)
def test_one_node(model, inputs, tolerance, device):
    onnx.save(model, "model.onnx")
    assert_as_onnx_runtime("model.onnx", device, inputs, tolerance=tolerance)


def test_same_padding_of_a_dynamic_size(device):
    text = """(float[1, 2, n] x) => (float[1, 2, ?] y, float[1, 2, ?] z)
        { y = Conv<auto_pad = "SAME_UPPER", strides = [2]>(x, w)
        z = AveragePool<auto_pad = "SAME_LOWER", strides = [3], kernel_shape = [4]>(x) }"""
    assert_as_onnx_runtime(write_onnx(text, w=randn(2, 2, 4)), device, [randn(1, 2, 9)], [randn(1, 2, 10)])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("transform", ['STFT(x, step, "", length)', "DFT<onesided = 1>(x)"])
def test_the_exported_angle_of_a_negative_or_empty_bin_is_pytorchs(device, precision, transform):
    text = f"""(float[1, 20, 1] x) => (float[1, 1, 11] y) {{ bins = {transform}  s = Reshape(bins, shape)
        re = Gather<axis = 3>(s, first)  im = Gather<axis = 3>(s, step)  ratio = Div(im, re)  angle = Atan(ratio)
        above = Greater(im, zero)  more = Add(angle, pi)  less = Sub(angle, pi)  turned = Where(above, more, less)
        behind = Less(re, zero)  y = Where(behind, turned, angle) }}"""
    path = write_onnx(text, step=1, length=20, first=0, shape=[1, 1, 11, 2], zero=np.float32(0), pi=np.float32(np.pi))
    model = pumice.load(path, device=device, precision=precision)
    x = randn(1, 20, 1) + np.resize(np.float32([-5, -1]), (1, 20, 1))
    expected = torch.fft.rfft(torch.from_numpy(x).flatten()).angle()
    np.testing.assert_allclose(model(x)[0, 0], expected, atol=1e-4)
    np.testing.assert_array_equal(model(np.zeros_like(x)), 0)
    assert np.isfinite(model(np.ones_like(x))).all()


def test_int4_weights_in_blocks_stay_packed(device):
    text = """(float[n, 64] x) => (float[n, 64] y) { real = DequantizeLinear<axis = 0, block_size = 32>(q, scales)
        y = MatMul(x, real) }"""
    model = parse_onnx(text, scales=randn(2, 64))
    model.graph.initializer.append(
        onnx.helper.make_tensor("q", onnx.TensorProto.INT4, (64, 64), integers("i1", -8, 8, 4096))
    )
    onnx.save(model, "model.onnx")
    assert assert_as_onnx_runtime("model.onnx", device, [randn(3, 64)]).summary().weight_bytes < 4096
