// Products of matrices and vectors.
#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

/// As `torch.matmul`.
Value product(const Value& a, const Value& b) {
  if (b.rank() <= 2) return linear(a, b.rank() == 2 ? transpose(b, 0, 1) : b, std::nullopt);
  if (a.rank() > 1) return matmul(a, b);
  const Value rows = matmul(unsqueeze(a, 0), b);
  return element_at(rows, rows.rank() - 2, 0);
}

Item multiplied(Call& call) {
  const DType dtype = call.op() == "_int_mm" ? DType::i32 : call.dtype("out_dtype", call.input().dtype());
  if (call.op() != "_int_mm" && call.input().dtype() != call.tensor(call.name_at(1)).dtype())
    refuse("operands of two dtypes");
  const Value a = call.operand(call.name_at(0), dtype);
  return product(call.op() == "vdot" ? conjugate(a) : a, call.operand(call.name_at(1), dtype));
}

Value outer(const Value& a, const Value& b) { return along(a, 0, 2) * along(b, 1, 2); }

/// `beta * self + alpha * (a times b)`. Where beta is 0, not even a NaN of `self` comes through.
Item added_product(Call& call) {
  const DType dtype = call.dtype("out_dtype", call.promoted({"self", call.name_at(1), call.name_at(2)}));
  const bool is_plain = call.op() == "addmm" && call.equals("alpha", 1) && call.equals("beta", 1);
  const DType computed = is_plain ? biased_product_dtype(call.operand("mat2", dtype)) : widened(dtype);
  const Value a = call.operand(call.name_at(1), computed);
  const Value b = call.operand(call.name_at(2), computed);
  Value result = call.op() == "addr" ? outer(a, b) : product(a, b);
  if (call.op() == "addbmm") result = sum_over(result, {0});
  if (!call.equals("alpha", 1)) result = result * call.operand("alpha", computed);
  if (call.equals("beta", 0)) return cast(result, dtype);
  const Value self = call.operand("self", computed);
  return cast(result + (call.equals("beta", 1) ? self : self * call.operand("beta", computed)), dtype);
}

/// A mixture of experts: each run of rows, up to its offset, meets a matrix of its own. Later rows give zeros.
Item grouped_product(Call& call) {
  const Value rows = call.input();
  const Value matrices = call.tensor(call.name_at(1));
  if (rows.rank() != 2 || matrices.rank() != 3)
    refuse("operands of {} and {} dimensions", rows.rank(), matrices.rank());
  const Value groups = count_below(call.operand("offs", DType::i32), iota(call.graph, rows.size(0), DType::i32), true);
  const Value result = sum_over(unsqueeze(widen(rows), 2) * widen(take(matrices, 0, groups)), {1});
  const Value is_used = unsqueeze(groups < size_like(groups, matrices.size(0)), 1);
  return cast(replace(result, ~is_used, 0), call.dtype("out_dtype", rows.dtype()));
}

Item chained_product(Call& call) {
  std::optional<Value> result;
  for (const Value& factor : call.tensors(call.name_at(0))) result = result ? product(*result, factor) : factor;
  return result.value();
}

Item bilinear(Call& call) {
  const Value weight = widen(call.tensor("weight"));
  const Value first = widen(call.tensor("input1"));
  const Value second = widen(call.tensor("input2"));
  const Value partial =
      linear(second, reshape(weight, {weight.size(0) * weight.size(1), weight.size(2)}), std::nullopt);
  const Value split =
      reshape(partial, joined(part_of(second.shape(), 0, second.rank() - 1), {weight.size(0), weight.size(1)}));
  const Value result = sum_over(split * unsqueeze(first, first.rank() - 1), {first.rank()});
  return cast(call.has("bias") ? result + widen(call.tensor("bias")) : result, call.input().dtype());
}

Value contracted(const Value& a, const Value& b, const std::vector<int>& a_axes, const std::vector<int>& b_axes) {
  const auto as_rows = [](const Value& x, const std::vector<int>& axes, const Shape& depth) {
    std::vector<int> order = other_axes(axes, x.rank());
    const Shape kept = pick(x.shape(), order);
    order.insert(order.end(), axes.begin(), axes.end());
    return reshape(expand(permute(x, order), joined(kept, depth)), {element_count(kept), element_count(depth)});
  };
  const Shape depth = broadcast_shapes(pick(a.shape(), a_axes), pick(b.shape(), b_axes));
  const Shape shape =
      joined(pick(a.shape(), other_axes(a_axes, a.rank())), pick(b.shape(), other_axes(b_axes, b.rank())));
  return reshape(linear(as_rows(a, a_axes, depth), as_rows(b, b_axes, depth), std::nullopt), shape);
}

Item tensor_dot(Call& call) {
  const auto axes_in = [&](Call::Name name, const Value& x) {
    std::vector<int> axes;
    for (const int64_t dimension : call.integers(name)) axes.push_back(wrap_axis(dimension, x.rank()));
    return axes;
  };
  const Value a = call.input();
  const Value b = call.tensor("other");
  return contracted(a, b, axes_in("dims_self", a), axes_in("dims_other", b));
}

Item inner(Call& call) {
  const Value a = call.operand("self", call.promoted({"self", "other"}));
  const Value b = call.operand("other", a.dtype());
  return a.rank() == 0 || b.rank() == 0 ? a * b : contracted(a, b, {a.rank() - 1}, {b.rank() - 1});
}

Item outer_product(Call& call) {
  const DType dtype = call.promoted({"self", "vec2"});
  return outer(call.operand("self", dtype), call.operand("vec2", dtype));
}

Item vector_dot(Call& call) {
  const Value products = widen(conjugate(call.tensor("x"))) * widen(call.tensor("y"));
  return cast(sum_over(products, call.axes("dim", products.rank())), call.input().dtype());
}

Item kronecker(Call& call) {
  const Value a = call.operand("self", call.promoted({"self", "other"}));
  const Value b = call.operand("other", a.dtype());
  Shape a_shape, b_shape, shape;
  for (int d = -std::max(a.rank(), b.rank()); d < 0; ++d) {
    const Expr outer_size = -d <= a.rank() ? a.size(d) : 1;
    const Expr inner_size = -d <= b.rank() ? b.size(d) : 1;
    a_shape = joined(a_shape, {outer_size, 1});
    b_shape = joined(b_shape, {1, inner_size});
    shape.push_back(outer_size * inner_size);
  }
  return reshape(reshape(a, a_shape) * reshape(b, b_shape), shape);
}

Item cross(Call& call) {
  const Shape shape = broadcast_shapes(call.input().shape(), call.tensor("other").shape());
  int axis = call.has("dim") ? call.axis("dim", static_cast<int>(shape.size())) : 0;
  while (shape.at(axis) != Expr(3)) ++axis;
  const auto turned = [&](Call::Name name, int by) {
    const Index place = axes_of(shape);
    return view(expand(widen(call.tensor(name)), shape), shape, {with_size(place, axis, (place[axis] + by) % 3)});
  };
  return cast(turned("self", 1) * turned("other", 2) - turned("self", 2) * turned("other", 1), call.input().dtype());
}

}  // namespace

Lowerings matrix_lowerings() {
  return {
      {"matmul linalg_matmul mm bmm mv dot vdot _int_mm", multiplied},
      {"linear",
       [](Call& call) -> Item { return linear(call.input(), call.tensor("weight"), call.optional_tensor("bias")); }},
      {"addmm addmv addr baddbmm addbmm", added_product},
      {"_grouped_mm transformers.grouped_mm_fallback", grouped_product},
      {"linalg_multi_dot chain_matmul", chained_product},
      {"bilinear", bilinear},
      {"tensordot", tensor_dot},
      {"inner", inner},
      {"outer ger", outer_product},
      {"linalg_vecdot", vector_dot},
      {"kron", kronecker},
      {"cross linalg_cross", cross},
  };
}

}  // namespace pumice::aten
