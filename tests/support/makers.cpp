#include "support/makers.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "graph/quantized.h"

namespace pumice::test {
namespace {

DType any_dtype(Case& test) { return test.random.one_in(2) ? DType::f32 : test.random.pick(all_dtypes()); }

DType float_dtype(Case& test) {
  return test.random.pick({DType::f32, DType::f32, DType::f32, DType::f32, DType::f16, DType::bf16});
}

DType position_dtype(Case& test) { return test.random.pick({DType::i32, DType::i64}); }

Combine any_combine(Case& test) {
  return test.random.pick({Combine::sum, Combine::sum, Combine::product, Combine::min, Combine::max});
}

Shape any_shape(Case& test, int64_t most) { return test.awkward_shape(1 + test.random.below(4), most); }

Shape extended(Shape shape, const Shape& more) {
  shape.insert(shape.end(), more.begin(), more.end());
  return shape;
}

/// With a 1, which broadcasts, in place of some sizes.
Shape thinned(Case& test, Shape shape) {
  for (Expr& size : shape) size = test.random.one_in(3) ? 1 : size;
  return shape;
}

/// Elements that suit `combine`: a long product must neither overflow nor vanish.
Value combinable(Case& test, DType dtype, const Shape& shape, std::optional<Combine> combine) {
  if (combine != Combine::product) return test.operand(dtype, shape);
  std::vector<double> values(test.value_of(element_count(shape)));
  for (double& value : values) {
    const bool is_rare = test.random.below(values.size()) < 4;
    value = is_rare ? test.random.pick({0.0, 2.0, 3.0, -2.0}) : test.random.pick({1.0, 1.0, -1.0});
  }
  return test.input(tensor_from(values, dtype), shape);
}

/// Adds `y` as an output, by chance through a bias, a scale, a residual, an activation and another layout.
void finish(Case& test, Value y, int channel_axis) {
  Shape channels(y.rank(), 1);
  channels[channel_axis] = y.size(channel_axis);
  if (test.random.one_in(2)) y = y + test.weight(y.dtype(), channels);
  if (test.random.one_in(4))
    y = y * apply(Function::max, {test.weight(y.dtype(), channels), fill(test.graph, 1.0, y.dtype())});
  if (test.random.one_in(3)) y = y + test.operand(y.dtype(), y.shape());
  if (test.random.one_in(3)) y = apply(Function::max, {y, fill_like(y, int64_t{0})});
  if (test.random.one_in(3)) y = materialize(y);
  if (test.random.one_in(4)) y = permute(y, test.random.permutation(y.rank()));
  add_output(y);
}

struct Geometry {
  Shape input;
  Window window;
};

Geometry random_geometry(Case& test, bool transposed) {
  Geometry geometry;
  Window& window = geometry.window;
  const int rank = test.random.pick({1, 2, 2, 2, 2, 3});
  const bool is_pointwise = test.random.one_in(5);
  for (int d = 0; d < rank; ++d) {
    const int64_t kernel = is_pointwise ? 1 : test.random.pick({1, 2, 3, 3, 3, rank == 3 ? 3 : 5, rank == 1 ? 7 : 3});
    const int64_t stride = test.random.pick({1, 1, 1, 2, 2, 3});
    const int64_t dilation = test.random.pick({1, 1, 1, 2, 3});
    const int64_t reach = (kernel - 1) * dilation;
    const int64_t padding = test.random.one_in(3) ? 0 : test.random.between((kernel - 1) / 2, kernel / 2);
    const int64_t most = (rank == 1 ? 260 : rank == 2 ? 26 : 8) / (transposed ? 2 : 1);
    // The smaller side is drawn, so that both are positive whatever a symbol's value.
    const Expr small = test.size(test.awkward(most));
    const Expr large = (small - 1) * stride + reach + 1 - 2 * padding + test.random.below(stride);
    const bool fits = reach + 1 > 2 * padding;
    geometry.input.push_back(transposed ? small : fits ? large : large + 2 * padding);
    window.output.push_back(!transposed ? small : fits ? large : large + 2 * padding);
    window.kernel.emplace_back(kernel);
    window.stride.push_back(stride);
    window.padding.push_back(fits ? padding : 0);
    window.dilation.push_back(dilation);
  }
  return geometry;
}

void add_conv(Case& test, int64_t groups, int64_t group_inputs, int64_t group_outputs, bool transposed) {
  const auto [input, window] = random_geometry(test, transposed);
  test.draw_finely();
  const DType dtype = float_dtype(test);
  const Value x =
      test.operand(dtype, extended({test.size(test.random.pick({1, 1, 2, 3})), groups * group_inputs}, input));
  const Shape channels =
      transposed ? Shape{groups * group_inputs, group_outputs} : Shape{groups * group_outputs, group_inputs};
  const Value weight = test.weight(dtype, extended(channels, window.kernel));
  finish(test, conv(x, weight, {window.stride, window.padding, window.dilation, groups, transposed}, window.output), 1);
}

/// Scales are powers of two, so that sums are exact until they are large.
Value quantized_weight(Case& test, const Shape& shape, bool is_plain) {
  const Range range = is_plain || test.random.one_in(3) ? Range{-128, 127} : test.random.pick({Range{-8, 7}, {0, 15}});
  Shape block = shape;
  block[0] = 1;
  if (!is_plain && test.random.one_in(2)) block[1] = std::min<int64_t>(test.random.pick({8, 32}), shape[1].value());
  const auto draw = [&](DType dtype, const Shape& sizes, const std::function<double()>& next) {
    std::vector<double> values(element_count(sizes).value());
    std::ranges::generate(values, next);
    return reshape(constant(test.graph, tensor_from(values, dtype)), sizes);
  };
  const auto integer = [&] { return static_cast<double>(test.random.between(range.low, range.high)); };
  const Shape blocks{shape[0], ceil_div(shape[1], block[1])};
  const Value scale = draw(DType::f32, blocks, [&] { return test.random.pick({1.0, 2.0, -0.5}) / 128; });
  std::optional<Value> zero;
  if (!is_plain && test.random.one_in(2)) zero = over_blocks(draw(DType::i8, blocks, integer), shape, block);
  return dequantize(draw(DType::i8, shape, integer), range, over_blocks(scale, shape, block), zero);
}

Value quantized_activation(Case& test, const Value& x) {
  const bool is_signed = test.random.one_in(2);
  const Value zero = fill_like(x, test.random.between(-60, 60) + (is_signed ? 0 : 128));
  const Value q = cast(apply(Function::round, {x * fill_like(x, 32.0)}) + zero, is_signed ? DType::i8 : DType::u8);
  return dequantize(q, {-128, 255}, fill_like(x, 1.0 / 32), zero);
}

}  // namespace

std::vector<int> random_axes(Case& test, int rank) {
  std::vector<int> axes = test.random.permutation(rank);
  axes.resize(test.random.one_in(2) ? 1 : 1 + test.random.below(rank));
  std::ranges::sort(axes);
  return axes;
}

Value random_view(Case& test, const Value& x) {
  if (x.rank() == 0) return expand(x, {test.awkward(9)});
  const int axis = test.random.below(x.rank());
  const Expr size = x.size(axis);
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  switch (test.random.below(8)) {
    case 0:
      return slice(x, axis, size / 3, size - size / 3);
    case 1:
      return slice(x, axis, size - 1, (size + 1) / 2, -2);
    case 2:
      before[axis] = test.random.between(0, 4);
      after[test.random.below(x.rank())] = test.random.between(0, 3);
      return pad(x, before, after, test.random.between(0, 1));
    case 3:
      return reshape(x, pick(x.shape(), test.random.permutation(x.rank())));
    case 4:
      before = pick(x.shape(), other_axes({axis}, x.rank()));
      return reshape(x, {element_count(before), size});
    case 5:
      before = x.shape();
      before.insert(before.begin() + axis, 2);
      return x.rank() < 5 ? expand(unsqueeze(x, axis), before) : x;
    default:
      return permute(x, test.random.permutation(x.rank()));
  }
}

void make_matmul(Case& test) {
  test.draw_finely();
  const DType dtype = test.random.one_in(8) ? test.random.pick({DType::i8, DType::i32, DType::i64}) : float_dtype(test);
  const Shape batch = test.awkward_shape(test.random.pick({0, 0, 1, 2}), 6);
  const int64_t depth = test.awkward(test.random.one_in(4) ? 4100 : 260);
  const int64_t side = depth > 260 ? 40 : 260;
  const Expr k = test.size(depth);
  const Value a = test.operand(dtype, extended(batch, {test.size(test.awkward(side)), k}));
  const Expr n = test.size(test.awkward(side));
  const Value b = test.random.one_in(2) ? transpose(test.weight(dtype, {n, k}), 0, 1)
                                        : test.weight(dtype, extended(thinned(test, batch), {k, n}));
  finish(test, matmul(a, b), a.rank() - 1);
}

void make_conv(Case& test) {
  const int64_t groups = test.random.pick({1, 1, 1, 2, 3});
  const int64_t inputs = test.awkward(66 / groups);
  add_conv(test, groups, inputs, test.awkward(130 / groups), false);
}

void make_depthwise(Case& test) {
  const int64_t groups = test.awkward(100);
  add_conv(test, groups, 1, test.random.pick({1, 1, 1, 2}), false);
}

void make_transposed_conv(Case& test) {
  const int64_t groups = test.random.pick({1, 1, 2, 5});
  const int64_t inputs = test.awkward(40 / groups);
  add_conv(test, groups, inputs, test.awkward(40 / groups), true);
}

/// Random keys, and often none beyond an edge that rises or falls with the query.
Value shown_keys(Case& test, const Shape& shape) {
  const Value shown = test.input(DType::boolean, shape);
  if (test.random.one_in(3)) return shown;
  const Index axes = axes_of(shape);
  const Expr edge = axes[axes.size() - 2] * test.random.pick({-3, 0, 1, 5}) + test.random.below(300);
  return shown * index_value(test.graph, is_less(axes.back(), edge), DType::boolean, shape);
}

void make_attention(Case& test) {
  test.draw_finely();
  const DType dtype = float_dtype(test);
  const Shape batch = test.awkward_shape(test.random.below(3), 6);
  const Shape key_batch = thinned(test, batch);
  const Expr queries = test.size(test.awkward(140));
  const Expr keys = test.random.one_in(2) ? queries : test.size(test.awkward(520));
  const int64_t head = test.random.one_in(2) ? test.random.pick({16, 32, 64, 80, 128}) : test.awkward(130);
  const int64_t features = test.random.one_in(4) ? test.awkward(70) : head;
  const Value q = test.operand(dtype, extended(batch, {queries, head}));
  const Value k = test.operand(dtype, extended(key_batch, {keys, head}));
  const Value v = test.operand(dtype, extended(key_batch, {keys, features}));
  op::Attention how{1 / std::sqrt(head), test.random.one_in(3)};
  std::optional<Value> mask;
  if (test.random.one_in(2)) {
    const Shape shape = thinned(test, extended(batch, {queries, keys}));
    const Value shown = shown_keys(test, shape);
    const Value bias = test.input(dtype, shape);
    const bool is_finite = dtype == DType::f32 && test.random.one_in(3);
    if (!is_finite && test.random.one_in(3)) how.replacing_limit = -1000;
    how.empty_gives_nan = test.random.one_in(3);
    mask = select(shown, bias, fill_like(bias, how.replacing_limit ? -1024 : (is_finite ? -FLT_MAX : -HUGE_VAL)));
  }
  const Value y = attention(q, k, v, mask, how);
  add_output(y.rank() > 2 && test.random.one_in(2) ? transpose(y, y.rank() - 3, y.rank() - 2) : y);
}

void make_quantized(Case& test) {
  const bool is_static = test.random.one_in(2);
  const int64_t depth = test.random.one_in(4) ? test.awkward(70) : test.random.pick({8, 24, 32, 64, 96});
  const int64_t outputs = test.awkward(70);
  const auto activation = [&](const Shape& shape) {
    // Convolutions mostly meet channels-last memory.
    std::vector<int> order = other_axes({1}, static_cast<int>(shape.size()));
    order.push_back(1);
    const Value x = materialize(test.input(DType::f32, shape), order);
    return is_static ? quantized_activation(test, x) : x;
  };
  if (test.random.one_in(2)) {
    const Value x = activation({test.size(test.random.one_in(3) ? 1 : test.awkward(70)), depth * 4});
    return finish(test, matmul(x, transpose(quantized_weight(test, {outputs, depth * 4}, is_static), 0, 1)), 1);
  }
  const auto [input, window] = random_geometry(test, false);
  const int64_t groups = test.random.one_in(4) ? depth : 1;
  const Value x = activation(extended({1, depth}, input));
  const Value weight =
      quantized_weight(test, extended({groups == 1 ? outputs : depth, depth / groups}, window.kernel), is_static);
  finish(test, conv(x, weight, {window.stride, window.padding, window.dilation, groups}, window.output), 1);
}

void make_normed_products(Case& test) {
  const int64_t depth = test.random.pick({32, 40, 96, 200, 256});
  const Expr rows = test.size(test.random.one_in(3) ? test.random.between(1, 2) : test.awkward(70));
  const bool is_quantized = depth % 32 == 0 && test.random.one_in(3);
  const auto linear = [&](const Value& x, int64_t columns) {
    const Value weight = is_quantized ? quantized_weight(test, {columns, x.size(-1)}, false)
                                      : test.weight(DType::f32, {columns, x.size(-1)});
    const Value y = matmul(x, transpose(weight, 0, 1));
    return test.random.one_in(2) ? y + test.weight(DType::f32, {columns}) : y;
  };
  const Value x = matmul(test.input(DType::f32, {1, rows, 16}), test.weight(DType::f32, {16, depth})) +
                  fill(test.graph, 1.5, DType::f32);
  Value normed = norm(x, {2}, 1e-5, !test.random.one_in(3));
  if (!test.random.one_in(3)) normed = normed * test.weight(DType::f32, {depth});
  if (test.random.one_in(2)) normed = normed + test.weight(DType::f32, {depth});
  if (test.random.one_in(3)) add_output(normed + x);
  if (test.random.one_in(2)) {
    const int64_t columns = test.awkward(70);
    const Value gate = linear(normed, columns);
    return add_output(apply(Function::max, {gate, fill_like(gate, 0.0)}) + linear(normed, columns));
  }
  for (int i = test.random.between(1, 3); i > 0; --i) {
    const int64_t heads = test.random.between(1, 5);
    add_output(apply(Function::abs, {transpose(reshape(linear(normed, 8 * heads), {1, rows, heads, 8}), 1, 2)}));
  }
}

void make_decoding(Case& test) {
  test.draw_finely();
  const DType dtype = float_dtype(test);
  const int64_t heads = test.random.pick({1, 2, 3});
  const int64_t slots = test.awkward(2100);
  const int64_t head = test.random.pick({6, 20, 32, 64, 80, 128});
  const Expr queries = test.size(test.random.pick({1, 1, 2, 70}));
  const Shape fresh{heads, queries, head};
  const Value positions = expand(test.integers(DType::i64, {1, queries, 1}, 0, slots - 1), fresh);
  const auto cache = [&] {
    const Value updated = scatter(test.state(dtype, {heads, slots, head}), positions, test.operand(dtype, fresh), {});
    test.graph.states.back().updated = updated.id;
    return unsqueeze(updated, 1);
  };
  const Value k = cache();
  const Value v = cache();
  std::optional<Value> mask;
  if (!test.random.one_in(4)) {
    const Value zero = fill(test.graph, 0.0, dtype);
    mask = select(shown_keys(test, {queries, slots}), zero, fill_like(zero, -HUGE_VAL));
  }
  add_output(attention(test.operand(dtype, {heads, 2, queries, head}), k, v, mask,
                       {1 / std::sqrt(head), test.random.one_in(6)}));
}

void make_pool(Case& test) {
  const auto [input, window] = random_geometry(test, false);
  const DType dtype = float_dtype(test);
  const Value x = test.operand(dtype, extended(test.awkward_shape(2, 70), input));
  const bool is_max = test.random.one_in(2);
  const Value patches = windows(x, window, is_max ? -HUGE_VAL : 0.0);
  std::vector<int> axes;
  for (int axis = x.rank(); axis < patches.rank(); ++axis) axes.push_back(axis);
  finish(test, reduce(patches, is_max ? Combine::max : Combine::sum, axes), 1);
  if (is_max && test.random.one_in(2)) add_output(arg_reduce(patches, Combine::max, axes));
}

void make_reduce(Case& test) {
  const Combine combine = any_combine(test);
  const DType dtype = any_dtype(test);
  const Value x = combinable(test, dtype, any_shape(test, 140000), combine);
  const std::vector<int> axes = random_axes(test, x.rank());
  add_output(reduce(x, combine, axes));
  if (combine == Combine::min || combine == Combine::max) add_output(arg_reduce(x, combine, axes));
}

void make_softmax(Case& test) {
  const DType dtype = float_dtype(test);
  Value x = test.operand(dtype, any_shape(test, 70000));
  // Exact in float16, and far enough out that a softmax without its maximum fails.
  if (dtype != DType::bf16 && test.random.one_in(3)) x = x * fill_like(x, 16.0) + fill_like(x, -200.0);
  const int axis = test.random.one_in(2) ? x.rank() - 1 : test.random.below(x.rank());
  add_output(softmax(x, axis, test.random.one_in(3)));
}

void make_norm(Case& test) {
  const DType dtype = float_dtype(test);
  Value x = test.operand(dtype, any_shape(test, 70000));
  // The squares overflow a float16.
  if (test.random.one_in(3)) x = x * fill_like(x, 512.0);
  const std::vector<int> axes = test.random.one_in(2) ? std::vector{x.rank() - 1} : random_axes(test, x.rank());
  finish(test, norm(x, axes, 1e-5, !test.random.one_in(3)), x.rank() - 1);
}

void make_views(Case& test) {
  const DType dtype = any_dtype(test);
  Value x = test.input(dtype, any_shape(test, 9000));
  for (int i = test.random.below(5); i >= 0; --i) {
    x = random_view(test, x);
    if (test.random.one_in(4)) x = materialize(x);
  }
  add_output(x);
}

void make_concat(Case& test) {
  const DType dtype = any_dtype(test);
  Shape shape = any_shape(test, 600);
  const int axis = test.random.below(shape.size());
  std::vector<Value> parts;
  for (int i = test.random.pick({2, 2, 3, 7}); i > 0; --i) {
    shape[axis] = test.size(test.awkward(33));
    const Value part = test.weight(dtype, shape);
    parts.push_back(test.random.one_in(2) ? part : part + test.operand(dtype, shape));
  }
  if (test.random.one_in(4)) parts.push_back(parts[0]);
  Value y = concat(parts, axis);
  if (test.random.one_in(3)) y = concat({y, parts[1] * parts[1]}, axis);
  add_output(test.random.one_in(2) ? y : reduce(y, Combine::max, random_axes(test, y.rank())));
  if (test.random.one_in(3)) add_output(parts[0]);
}

void make_branches(Case& test) {
  const Shape shape = test.awkward_shape(2 + test.random.below(3), 2000);
  const int axis = test.random.below(shape.size());
  std::vector<Value> parts{test.operand(DType::f32, shape)};
  for (int i = 2 + test.random.below(4); i > 0; --i) {
    const Value joined =
        concat({parts.begin() + (test.random.one_in(3) ? test.random.below(parts.size()) : 0), parts.end()}, axis);
    const Value source = test.random.one_in(4) ? test.random.pick(parts) : joined;
    const Value rows = transpose(source, axis, source.rank() - 1);
    const Value mixed = matmul(rows, softmax(test.weight(DType::f32, {rows.size(-1), test.awkward(24)}), 0));
    const Value part =
        test.random.one_in(4) ? scan(parts[0], Combine::max, axis) : transpose(mixed, axis, source.rank() - 1);
    parts.insert(test.random.one_in(5) ? parts.begin() : parts.end(),
                 test.random.one_in(2) ? part : apply(Function::abs, {part}));
    if (test.random.one_in(5)) parts.push_back(joined);
    if (test.random.one_in(6)) add_output(test.random.one_in(2) ? joined : part);
  }
  const Value all = concat(parts, axis);
  add_output(test.random.one_in(3) ? concat({all, all * all}, test.random.below(shape.size())) : all);
}

void make_gather(Case& test) {
  const DType dtype = any_dtype(test);
  const Value table = test.weight(dtype, any_shape(test, 40000));
  const std::vector<int> gathered = random_axes(test, table.rank());
  const std::vector<int> kept = other_axes(gathered, table.rank());
  const Expr count = test.size(test.awkward(33));
  const Shape shape = extended({count}, pick(table.shape(), kept));
  std::vector<std::optional<Expr>> index(table.rank());
  for (size_t i = 0; i < kept.size(); ++i) index[kept[i]] = axes_of(shape)[i + 1];
  std::vector<Value> positions;
  const DType position_type = position_dtype(test);
  for (const int axis : gathered) {
    const Shape varied = test.random.one_in(3) ? shape : extended({count}, Shape(kept.size(), 1));
    positions.push_back(test.integers(position_type, varied, -1, test.value_of(table.size(axis))));
  }
  add_output(gather(table, shape, index, positions));
}

void make_scan(Case& test) {
  const Combine combine = any_combine(test);
  const DType dtype = any_dtype(test);
  const Value x = combinable(test, dtype, any_shape(test, 140000), combine);
  add_output(scan(x, combine, test.random.below(x.rank())));
}

void make_sort(Case& test) {
  const DType dtype = any_dtype(test);
  const Value x = test.operand(dtype, any_shape(test, 20000));
  const int axis = test.random.below(x.rank());
  const Expr count = test.random.one_in(2) ? x.size(axis) : min(x.size(axis), test.awkward(600));
  add_output(arg_sort(x, axis, test.random.one_in(2), count));
}

void make_scatter(Case& test) {
  const std::optional<Combine> combine = test.random.one_in(2) ? std::optional(any_combine(test)) : std::nullopt;
  const DType dtype = any_dtype(test);
  const Shape sides = test.awkward_shape(2, 40);
  const Expr slots = test.size(test.awkward(1100));
  const Shape shape{sides[0], test.size(test.awkward(2100)), sides[1]};
  const Value base = test.operand(dtype, {sides[0], slots, sides[1]});
  Shape varied = thinned(test, shape);
  varied[1] = shape[1];
  const Value positions = expand(test.integers(position_dtype(test), varied, -1, test.value_of(slots)), shape);
  add_output(scatter(base, positions, combinable(test, dtype, shape, combine), combine));
}

void make_nms(Case& test) {
  const int64_t count = test.awkward(2100);
  const int64_t field = test.random.pick({10, 60, 400});
  const int64_t batches = count < 1100 ? test.random.pick({1, 3}) : 1;
  const bool has_classes = test.random.one_in(2);
  std::vector<double> boxes;
  for (int64_t i = 0; i < batches * count; ++i) {
    const auto x = static_cast<double>(test.random.below(field));
    const auto y = static_cast<double>(test.random.below(field));
    boxes.insert(boxes.end(), {x, y, x + test.random.below(20), y + test.random.below(20)});
    if (has_classes) boxes.push_back(test.random.below(3));
  }
  const Expr size = test.size(count);
  std::vector<Value> operands{test.input(tensor_from(boxes, DType::f32), {batches, size, has_classes ? 5 : 4})};
  if (test.random.one_in(2)) operands.push_back(test.integers(DType::i32, {batches}, 0, count + 1));
  // With whole coordinates, many overlaps are exactly at these thresholds.
  add_output(add_node(test.graph, op::Nms{test.random.pick({0.0, 0.25, 0.3, 0.5, 0.7})}, operands, DType::boolean,
                      {batches, size}));
}

}  // namespace pumice::test
