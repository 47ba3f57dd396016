"""ONNX files: sizes, nested graphs, functions, external data, and what is refused."""

import os
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import pumice
from conftest import command, report
from onnx_files import assert_as_onnx_runtime, parse_onnx, randn, write_onnx

LINEAR = '(float[n, 64] x) => (float[n, 32] y) { ["/first/MatMul"] p = MatMul(x, w)  ["/second/Relu"] y = Relu(p) }'


def refusal(path, kind=pumice.UnsupportedError):
    with pytest.raises(kind) as caught:
        pumice.load(path, device="reference")
    return str(caught.value)


def test_arithmetic_on_sizes_costs_no_dispatch(device):
    path = write_onnx("""(float[batch, length, 6] x) => (float[?, ?, ?] y) {
        shape = Shape(x)  zero = Constant<value_ints = [0]>()  two = Constant<value_ints = [2]>()
        front = Slice(shape, zero, two)  rows = ReduceProd(front)  tripled = Constant<value_floats = [3.0]>()
        real = Cast<to = 1>(rows)  scaled = Mul(real, tripled)  count = Cast<to = 7>(scaled)
        rest = Constant<value_ints = [-1, 1]>()  target = Concat<axis = 0>(count, rest)
        moved = Reshape(x, target)  y = Tanh(moved) }""")
    model = assert_as_onnx_runtime(path, device, [randn(1, 1, 6)], [randn(3, 5, 6)])
    assert model.inputs[0].shape_text == "[batch, length, 6]"
    assert (len(model.summary().dispatches), model.summary().segments) == (1, 1)


def test_float_arithmetic_on_sizes_rounds_as_float32_does(device):
    path = write_onnx("""(float[n] x) => (float[?] y) { n = Shape(x)  real = Cast<to = 1>(n)
        share = Constant<value_floats = [0.7]>()  scaled = Mul(real, share)  count = Cast<to = 7>(scaled)
        y = ConstantOfShape(count) }""")
    assert_as_onnx_runtime(path, device, [randn(10)], [randn(33)])


def test_sizes_that_must_agree_are_checked(device):
    model = pumice.load(write_onnx("(float[a] x, float[b] z) => (float[?] y) { y = Add(x, z) }"), device=device)
    assert model(randn(3), randn(3)).shape == (3,)
    with pytest.raises(pumice.InvalidArgumentError, match=r"Add: the shape \[b\] must fit \[a\]"):
        model(randn(3), randn(4))


def test_a_shape_may_be_an_input(device):
    path = write_onnx("(float[2, 3, 4] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }")
    model = assert_as_onnx_runtime(path, device, [randn(2, 3, 4), [6, 4]], [randn(2, 3, 4), [0, -1]])
    with pytest.raises(pumice.InvalidArgumentError, match="must fit"):
        model(randn(2, 3, 4), np.array([5, 5]))


def test_a_cache_may_be_empty(device):
    text = """(float[2, past] old, float[2, n] new) => (float[2, ?] y) { all = Concat<axis = 1>(old, new)
        y = Softmax(all) }"""
    assert_as_onnx_runtime(write_onnx(text), device, [randn(2, 0), randn(2, 3)], [randn(2, 3), randn(2, 1)])


def test_typical_sizes_keep_the_guards():
    path = write_onnx("(float[1, 1, n] x) => (float[1, 1, ?] y) { y = Conv(x, w) }", w=randn(1, 1, 300))
    assert report("bench", path, "--seconds", 0.01, "--warmup", 0)["median_ms"] > 0


def test_passes_find_attention_and_norms(device):
    path = write_onnx(
        """(float[2, n, 32] x) => (float[2, n, 32] y) {
        mean = ReduceMean<axes = [-1]>(x)  d = Sub(x, mean)  squares = Pow(d, two)
        variance = ReduceMean<axes = [-1]>(squares)
        shifted = Add(variance, epsilon)  root = Sqrt(shifted)  q = Div(d, root)
        k = Transpose<perm = [0, 2, 1]>(q)  s = MatMul(q, k)  scores = Div(s, two)  p = Softmax<axis = 2>(scores)
        y = MatMul(p, q) }""",
        opset=11,
        two=np.float32(2),
        epsilon=np.float32(1e-5),
    )
    model = assert_as_onnx_runtime(path, device, [randn(2, 9, 32)])
    assert [dispatch.kernel for dispatch in model.summary().dispatches] == ["norm", "attention"]


def test_attention_is_found_behind_the_exporters_guard_for_empty_rows(device):
    path = write_onnx("""(float[2, 5, 8] q, float[5, 5] mask) => (float[2, 5, 8] y) {
        k = Transpose<perm = [0, 2, 1]>(q)  s = MatMul(q, k)  scores = Add(s, mask)  p = Softmax(scores)
        empty = IsNaN(p)  zero = Constant<value_float = 0.0>()  w = Where(empty, zero, p)  y = MatMul(w, q) }""")
    mask = np.triu(np.full((5, 5), -np.inf, np.float32))
    model = assert_as_onnx_runtime(path, device, [randn(2, 5, 8), mask])
    assert [dispatch.kernel for dispatch in model.summary().dispatches] == ["attention"]


def test_a_range_may_count_down(device):
    path = write_onnx("(int32 a, int32 b, int32 step) => (int32[?] y) { y = Range(a, b, step) }")
    assert_as_onnx_runtime(path, device, *np.int32([[10, 6, -3], [-5, -9, -1], [1, 8, 3], [1, 8, -3]]))


def test_if_runs_the_side_that_data_chooses(device):
    path = write_onnx("""(float[n] x, bool c) => (float[?] y) { y = If(c) <
        then_branch = g () => (float[?] a) { a = Concat<axis = 0>(x, x) },
        else_branch = g () => (float[?] b) { b = Exp(x) }> }""")
    assert_as_onnx_runtime(path, device, [randn(3), True], [randn(4), False])


def test_a_squeeze_of_a_dynamic_size(device):
    path = write_onnx("""(float[2, n] x) => (float[2] y) { n = Shape<start = 1>(x)  one = Constant<value_ints = [1]>()
        c = Equal(n, one)  y = If(c) <then_branch = g () => (float[2] a) { a = Squeeze(x, one) },
        else_branch = g () => (float[2, ?] b) { b = Identity(x) }> }""")
    model = assert_as_onnx_runtime(path, device, [randn(2, 1)])
    with pytest.raises(pumice.InvalidArgumentError, match="differ in rank"):
        model(randn(2, 3))


@pytest.mark.parametrize("count", ["most", '""'])
def test_a_loop_stacks_its_rows_until_its_condition_fails(device, count):
    path = write_onnx(f"""(float[2] x, int64 most, float limit) => (float[2] y, float[?, 2] rows) {{
        yes = Constant<value = bool {{1}}>()
        y, rows = Loop({count}, yes, x) <body = g (int64 i, bool c, float[2] v)
        => (bool more, float[2] next, float[2] row) {{
            step = Cast<to = 1>(i)  doubled = Add(v, v)  next = Add(doubled, step)
        total = ReduceSum<keepdims = 0>(next)
            more = Less(total, limit)  row = Neg(next) }}> }}""")
    ones = np.ones(2, "f")
    assert_as_onnx_runtime(path, device, [ones, 9, np.float32(50)], [ones, 3, np.float32(900)])


def test_a_short_loop_may_grow_its_variable(device):
    path = write_onnx("""(float[2] x) => (float[?] y) { three = Constant<value_int = 3>()
        y = Loop(three, "", x) <body = g (int64 i, bool c, float[?] v) => (bool more, float[?] next) {
            more = Identity(c)  next = Concat<axis = 0>(v, v) }> }""")
    assert_as_onnx_runtime(path, device, [randn(2)])


def test_functions_take_attributes_and_nodes_may_be_out_of_order(device):
    model = parse_onnx("""(float[4] x) => (float[4] y) { a = local.Twice<slope = 0.5>(x)  y = local.Twice(a) }
        <domain: "local", opset_import: ["": 21]> Twice <slope: float = 3.0> (v) => (r) {
            t = LeakyRelu<alpha: float = @slope>(v)  r = Add(t, t) }""")
    model.graph.node.reverse()
    onnx.save(model, "model.onnx")
    x = randn(4)
    np.testing.assert_allclose(pumice.load("model.onnx", device=device)(x), np.where(x > 0, 4 * x, 6 * x), rtol=1e-6)


def test_weights_at_any_address(device):
    for letters in range(4):
        model = parse_onnx(LINEAR, w=randn(64, 32))
        model.producer_name = "p" * letters
        onnx.save(model, "model.onnx")
        assert_as_onnx_runtime("model.onnx", device, [randn(3, 64)])
        Path("model.onnx").unlink()


def test_node_names_serve_as_modules(device):
    path = write_onnx(LINEAR, w=randn(64, 32))
    model = assert_as_onnx_runtime(path, device, [randn(3, 64)], precision="fp16", keep_fp32=["first"])
    assert "/first/MatMul" in str(model.profile(randn(3, 64)))


def test_the_command_takes_inputs_by_name():
    path = write_onnx("(float a, float b) => (float y) { y = Sub(a, b) }")
    command("run", path, "--input", "b=1", "--input", "a=5", "--output", "out")
    assert np.load("out/0.npy") == 4
    assert "it takes a, b" in command("run", path, "--input", "c=1", "--input", "a=5", status=2).stderr
    assert "already has one" in command("run", path, "--input", "a=1", "--input", "a=5", status=2).stderr


def save_external(path, location):
    Path(path).parent.mkdir()
    model = parse_onnx(LINEAR, w=randn(64, 32))
    weight = model.graph.initializer[0]
    Path(path).with_name("weights.bin").write_bytes(b"odd" + weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, location, offset=3)
    weight.ClearField("raw_data")
    Path(path).write_bytes(model.SerializeToString())
    return path


def test_external_data_comes_from_the_models_folder(device):
    path = save_external("own/model.onnx", "weights.bin")
    expected = assert_as_onnx_runtime(path, device, [randn(3, 64)])(randn(3, 64))
    # As in Hugging Face's cache.
    Path("snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        Path("snapshot", name).symlink_to(f"../own/{name}")
    np.testing.assert_array_equal(pumice.load("snapshot/model.onnx", device=device)(randn(3, 64)), expected)

    os.rename("own/weights.bin", "weights.bin")
    assert "weights.bin', which is missing" in refusal(path, pumice.InvalidFileError)
    np.testing.assert_array_equal(pumice.load(path, device=device, data_files="weights.bin")(randn(3, 64)), expected)
    Path("own/weights.bin").symlink_to("../weights.bin")
    assert "outside its folder" in refusal(path, pumice.InvalidFileError)
    for number, location in enumerate(["../weights.bin", "a/../../weights.bin", os.path.abspath("weights.bin")]):
        assert "outside its folder" in refusal(save_external(f"{number}/model.onnx", location), pumice.InvalidFileError)
    short = save_external("short/model.onnx", "weights.bin")
    os.truncate("short/weights.bin", 100)
    assert "cut short" in refusal(short, pumice.InvalidFileError)


def test_every_unsupported_op_is_named_at_once():
    model = parse_onnx("""(float[2, 2] x, bool c) => (float[2, 2] y) { a = local.First(x)  b = Relu<colour = 3>(x)
        unread = local.Harmless(x)  s = Add(a, b)
        y = If(c) <then_branch = g () => (float[2, 2] t) { t = local.Second(s) }, else_branch = g ()
        => (float[2, 2] e) { e = Neg(s) }> }""")
    model.graph.node[0].name = "my\x1bnode"
    onnx.save(model, "model.onnx")
    message = refusal("model.onnx")
    for words in ("local.First: no such op in Pumice [in my\\x1bnode]", "local.Second", "Relu: the attribute 'colour'"):
        assert words in message
    assert "Harmless" not in message


def test_a_file_that_was_cut_short_says_so():
    whole = Path(write_onnx(LINEAR, w=randn(64, 32))).read_bytes()
    for length in (20, len(whole) // 2, len(whole) - 1):
        Path("part.onnx").write_bytes(whole[:length])
        assert "cut short" in refusal("part.onnx", pumice.InvalidFileError)


def function(name, body):
    return f'<domain: "local", opset_import: ["": 21, "local": 1]> {name} (v) => (r) {{ {body} }}\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{ y = local.F(x) }" + function("F", "r = local.F(v)"), "nested more than 32"),
        (
            "{ y = local.F30(x) }"
            + function("F0", "r = Identity(v)")
            + "".join(function(f"F{i + 1}", f"t = local.F{i}(v)  r = local.F{i}(t)") for i in range(30)),
            "more than 1048576 nodes",
        ),
        ("{ s = Constant<value_ints = [1099511627776, 4]>()  y = Expand(x, s) }", r"2\^40 elements"),
        ("{ a = Neg(y)  y = Neg(a) }", "cycle"),
        ("{ y = Neg(z) }", "nothing defines 'z'"),
    ],
    ids=["recursion", "doubling", "size", "cycle", "undefined"],
)
def test_past_a_limit_it_refuses_quickly(text, words):
    path, start = write_onnx("(float[1] x) => (float[1] y) " + text), time.process_time()
    with pytest.raises(pumice.Error, match=words):
        pumice.load(path, device="reference")
    assert time.process_time() - start < 5
