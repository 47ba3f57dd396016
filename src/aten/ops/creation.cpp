// Tensors made from numbers. What `empty` leaves undefined is zero here, so that runs repeat.
#include <cmath>
#include <numbers>

#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

/// The dtype asked for, or else the model's default dtype, which only the declared result reveals.
DType requested_dtype(Call& call, DType otherwise) {
  const formats::Declaration* declared = call.declared_result();
  if (is_float(otherwise) && declared != nullptr && declared->dtype && is_float(*declared->dtype))
    otherwise = narrowed(*declared->dtype);
  return call.dtype("dtype", otherwise);
}

Value filled_with(Call& call, const Scalar& value, DType otherwise) {
  call.ignore({"stride", "physical_layout"});
  const bool has_model = call.takes("self");
  const DType dtype = has_model ? call.dtype("dtype", call.input().dtype()) : requested_dtype(call, otherwise);
  Shape shape = has_model ? call.input().shape() : Shape();
  if (call.takes("size")) shape = call.sizes("size");
  return expand(value.to_value(call.graph, dtype), shape);
}

template <int Number>
Item filled(Call& call) {
  return filled_with(call, Scalar::of_integer(Number), DType::f32);
}

Item full(Call& call) {
  const Scalar value = call.scalar(call.takes("value") ? "value" : "fill_value");
  return filled_with(call, value, value.dtype);
}

Item copy(Call& call) { return broadcast_into(call.operand("src", call.input().dtype()), call.input().shape()); }

Expr range_length(Call& call, const Scalar& start, const Scalar& end, const Scalar& step, DType dtype) {
  if (start.literal && end.literal && step.literal) {
    const auto number = [&](const Scalar& x) {
      return dtype == DType::i64 ? std::trunc(to_double(*x.literal)) : to_double(*x.literal);
    };
    const bool is_whole = !is_float(start.dtype) && !is_float(end.dtype) && !is_float(step.dtype);
    const double length = std::ceil((number(end) - number(start)) / number(step));
    if (!(length >= 0 && length <= std::numeric_limits<int32_t>::max())) refuse("a range of {} numbers", length);
    if (!is_whole || dtype != DType::i64) return static_cast<int64_t>(length);
  }
  const auto number = [&](const Scalar& x) {
    const formats::Number given = call.graph_state.number_of(x);
    return dtype == DType::i64 ? formats::calculate("trunc", {given}).value() : given;
  };
  const formats::Number stride = number(step);
  std::optional<formats::Number> length = formats::calculate("sub", {number(end), number(start)});
  if (length && length->is_integer() && stride.is_integer())
    return max(ceil_div(length->integer(), stride.integer()), 0);
  if (length) length = formats::calculate("truediv", {*length, stride});
  if (length) length = formats::calculate("ceil", {*length});
  if (!length) refuse("a range whose length cannot be worked out");
  return max(length->integer(), 0);
}

/// A small tensor whose elements are worked out at load in double precision, as PyTorch works them out.
Value tabulated(Call& call, int64_t count, DType dtype, const std::function<double(double)>& element) {
  if (count <= 0) return fill(call.graph, int64_t{0}, dtype, {count});
  Tensor table = Tensor::uninitialized(is_float(dtype) ? DType::f32 : DType::i64, {count});
  for (int64_t i = 0; i < count; ++i) {
    const double value = element(static_cast<double>(i));
    if (is_float(dtype)) {
      table.elements<float>()[i] = static_cast<float>(value);
    } else {
      table.elements<int64_t>()[i] =
          std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : std::numeric_limits<int64_t>::min();
    }
  }
  return cast(constant(call.graph, table), dtype);
}

bool is_small(const Expr& count) { return count.is_constant() && count.value() <= (1 << 20); }

Item arange(Call& call) {
  Scalar start = call.has("start") ? call.scalar("start") : Scalar::of_integer(0);
  Scalar step = call.has("step") ? call.scalar("step") : Scalar::of_integer(1);
  const Scalar end = call.scalar("end");
  const bool is_whole = !is_float(start.dtype) && !is_float(step.dtype);
  const DType dtype = requested_dtype(call, is_whole && !is_float(end.dtype) ? DType::i64 : DType::f32);
  const Expr length = range_length(call, start, end, step, dtype);
  if (is_whole && start.exact && step.exact) {
    // Expressions keep the top bits of an int64 for their bounds.
    const auto is_huge = [](const Scalar& x) { return x.literal && std::abs(to_double(*x.literal)) >= 0x1p60; };
    if (!is_huge(start) && !is_huge(step) && !is_huge(end))
      return index_value(call.graph, start.exact->integer() + axes_of({length})[0] * step.exact->integer(), dtype,
                         {length});
  }
  if (!is_whole && is_float(dtype) && start.literal && step.literal && is_small(length)) {
    return tabulated(call, length.value(), dtype,
                     [&](double i) { return to_double(*start.literal) + i * to_double(*step.literal); });
  }
  const DType computed = is_whole || !is_float(dtype) ? DType::i64 : DType::f32;
  return cast(
      start.to_value(call.graph, computed) + iota(call.graph, length, computed) * step.to_value(call.graph, computed),
      dtype);
}

Item spaced(Call& call) {
  const DType dtype = requested_dtype(call, DType::f32);
  const Expr count = call.size("steps");
  const bool is_linear = !call.takes("base");
  const DType bound_type = is_linear && !is_float(dtype) ? dtype : DType::f32;
  if (call.scalar("start").literal && call.scalar("end").literal && is_small(count)) {
    const auto bound = [&](Call::Name name) {
      return is_float(bound_type) ? call.real(name) : std::trunc(call.real(name));
    };
    const double last = static_cast<double>(count.value()) - 1;
    const double step = last > 0 ? (bound("end") - bound("start")) / last : 0;
    call.ignore({"base"});
    return tabulated(call, count.value(), dtype, [&, start = bound("start"), end = bound("end")](double i) {
      const double point = 2 * i < last || last == 0 ? start + step * i : end - step * (last - i);
      return is_linear ? point : std::pow(call.real("base"), point);
    });
  }
  const Value start = cast(call.operand("start", bound_type), DType::f32);
  const Value end = cast(call.operand("end", bound_type), DType::f32);
  const Value position = iota(call.graph, count, DType::f32);
  const Value last = size_like(position, max(count - 1, 1));
  const Value step = (end - start) / last;
  const Value point = select(position * 2 < last, start + step * position, end - step * (last - position));
  return cast(is_linear ? point : binary(Function::pow, number_like(point, call.real("base")), point), dtype);
}

Item eye(Call& call) {
  const Shape shape{call.size("n"), call.size(call.takes("m") ? "m" : "n")};
  return index_value(call.graph, is_equal(axes_of(shape)[0], axes_of(shape)[1]), requested_dtype(call, DType::f32),
                     shape);
}

Item triangle_positions(Call& call) {
  const int64_t rows = call.integer("row");
  const int64_t columns = call.integer("col");
  if (!is_small(rows) || !is_small(columns)) refuse("a matrix of {} by {}", rows, columns);
  const int64_t offset = std::max(std::min(call.integer("offset"), columns), -rows);
  const bool is_lower = call.op() == "tril_indices";
  int64_t count = 0;
  for (int64_t row = 0; row < rows; ++row)
    count += std::max<int64_t>(std::min(is_lower ? row + offset + 1 : columns - row - offset, columns), 0);
  const Shape shape{rows, columns};
  const Expr above = axes_of(shape)[1] - axes_of(shape)[0] - offset;
  const Value mask = index_value(call.graph, is_less(is_lower ? above : -above, 1), DType::boolean, shape);
  const Value positions = unsqueeze(first_true_positions(mask, count), 0);
  const Value width = size_like(positions, columns);
  return cast(concat({positions / width, binary(Function::fmod, positions, width)}, 0),
              call.dtype("dtype", DType::i64));
}

Item cosine_window(Call& call) {
  const int64_t length = call.integer("window_length");
  if (!is_small(length)) refuse("a window of {} elements", length);
  const bool is_hann = call.op() == "hann_window";
  const double alpha = call.has("alpha") ? call.real("alpha") : (is_hann ? 0.5 : 0.54);
  const double beta = call.has("beta") ? call.real("beta") : (is_hann ? 0.5 : 0.46);
  const auto period = static_cast<double>(!call.has("periodic") || call.flag("periodic") ? length : length - 1);
  return tabulated(call, length, requested_dtype(call, DType::f32), [&](double i) {
    return length == 1 ? 1 : alpha - beta * std::cos(2 * std::numbers::pi * i / period);
  });
}

}  // namespace

Lowerings creation_lowerings() {
  return {
      {"zeros zeros_like new_zeros zero", filled<0>},
      {"empty empty_like new_empty empty_strided new_empty_strided empty_permuted", filled<0>},
      {"ones ones_like new_ones", filled<1>},
      {"full full_like new_full fill", full},
      {"scalar_tensor", [](Call& call) -> Item { return filled_with(call, call.scalar("s"), DType::f32); }},
      {"copy", copy},
      {"arange", arange},
      {"linspace logspace", spaced},
      {"eye", eye},
      {"tril_indices triu_indices", triangle_positions},
      {"hann_window hamming_window", cosine_window},
  };
}

}  // namespace pumice::aten
