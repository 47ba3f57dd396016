// Tensors made from numbers. What `empty` leaves undefined is zero here, so that runs repeat.
#include <array>
#include <cmath>
#include <numbers>

#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

Value filled_with(Call& call, const Scalar& value, DType otherwise) {
  call.ignore({"stride", "physical_layout"});
  const bool has_model = call.takes("self");
  const DType dtype = has_model ? call.dtype("dtype", call.input().dtype()) : call.requested_dtype(otherwise);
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

Item copy(Call& call) {
  const DType dtype = call.input().dtype();
  const bool is_tensor = call.item("src").as<Item::Handle>() != nullptr;
  return broadcast_into(is_tensor ? converted(call.tensor("src"), dtype) : call.operand("src", dtype),
                        call.input().shape());
}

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
  const DType dtype = call.requested_dtype(is_whole && !is_float(end.dtype) ? DType::i64 : DType::f32);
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
  const DType dtype = call.requested_dtype(DType::f32);
  const Expr count = call.size("steps");
  const bool is_linear = !call.takes("base");
  const DType bound_type = is_linear && !is_float(dtype) ? dtype : DType::f32;
  if (!is_complex(dtype) && call.scalar("start").literal && call.scalar("end").literal && is_small(count)) {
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
  const DType computed = is_complex(dtype) ? dtype : DType::f32;
  const Value start = cast(call.operand("start", is_complex(dtype) ? dtype : bound_type), computed);
  const Value end = cast(call.operand("end", is_complex(dtype) ? dtype : bound_type), computed);
  const Value position = iota(call.graph, count, computed);
  const Value last = size_like(position, max(count - 1, 1));
  const Value step = (end - start) / last;
  const Value point = select(real(position) * 2 < real(last), start + step * position, end - step * (last - position));
  return cast(is_linear ? point : binary(Function::pow, number_like(point, call.real("base")), point), dtype);
}

Item eye(Call& call) {
  const Shape shape{call.size("n"), call.size(call.takes("m") ? "m" : "n")};
  return index_value(call.graph, is_equal(axes_of(shape)[0], axes_of(shape)[1]), call.requested_dtype(DType::f32),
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

/// The modified Bessel function of order 0, by its series.
double bessel_i0(double x) {
  double sum = 1, term = 1;
  for (double k = 1; term > sum * 1e-17 && std::isfinite(sum); ++k) {
    term *= x * x / (4 * k * k);
    sum += term;
  }
  return sum;
}

Item window(Call& call) {
  const Expr length = call.size("window_length");
  const DType dtype = call.requested_dtype(DType::f32);
  const Expr period = !call.has("periodic") || call.flag("periodic") ? length : length - 1;
  const auto given = [&](Call::Name name, double otherwise) { return call.has(name) ? call.real(name) : otherwise; };
  // Of 1, cos(x) and cos(2 x).
  std::array<double, 3> weights{0.5, -0.5};
  if (call.op() == "hamming_window") weights = {given("alpha", 0.54), -given("beta", 0.46)};
  if (call.op() == "blackman_window") weights = {0.42, -0.5, 0.08};
  const bool is_kaiser = call.op() == "kaiser_window", is_triangle = call.op() == "bartlett_window";
  if (is_small(length)) {
    const double beta = given("beta", 12);
    return tabulated(call, length.value(), dtype, [&](double i) {
      if (length == 1) return 1.0;
      const double x = 2 * i / static_cast<double>(period.value());
      if (is_kaiser) return bessel_i0(beta * std::sqrt(x * (2 - x))) / bessel_i0(beta);
      if (is_triangle) return 1 - std::abs(x - 1);
      return weights[0] + weights[1] * std::cos(std::numbers::pi * x) + weights[2] * std::cos(2 * std::numbers::pi * x);
    });
  }
  if (is_kaiser) refuse("a window whose length is not a fixed number up to 2^20");
  const Value place = iota(call.graph, length, DType::f32);
  const Value x = place * 2 / size_like(place, period);
  const auto wave = [&](double cycles) { return unary(Function::cos, x * (cycles * std::numbers::pi)); };
  const Value shape = is_triangle ? 1 - abs(x - 1) : wave(1) * weights[1] + wave(2) * weights[2] + weights[0];
  return cast(replace(shape, equal(size_like(x, length), 1), 1), dtype);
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
      {"hann_window hamming_window blackman_window bartlett_window kaiser_window", window},
  };
}

}  // namespace pumice::aten
