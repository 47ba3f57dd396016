// Fourier transforms and their windows. ONNX keeps a complex number as a last dimension of 2.
#include <numbers>

#include "aten/formulas/fourier.h"
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

Value signal_in(const Value& pairs) {
  const Value x = widen(pairs);
  if (x.size(-1) != 1 && x.size(-1) != 2) refuse("a last dimension of {}, where it takes 1 or 2", x.size(-1).str());
  const Value real_part = element_at(x, x.rank() - 1, 0);
  return x.size(-1) == 1 ? real_part : complex(real_part, element_at(x, x.rank() - 1, 1));
}

/// ONNX has no `atan2`, and the formula that exports use fails at exact zeros, which ONNX Runtime's rounding hides.
/// Vocoders such as Kokoro's rely on that. So zeros of a real signal's spectrum are made positive, far below any
/// rounding, which gives PyTorch's angles:
/// - The imaginary part of the first and the middle bin. A negative one then has +pi, and not -pi.
/// - The real part of a bin that cancels, as in a constant stretch. It then has 0, and not the NaN of 0 / 0.
Value spectrum_of(const Value& signal, int axis) {
  const Value spectrum = fourier_transform(signal, axis, false);
  if (is_complex(signal.dtype())) return spectrum;
  const Shape& shape = spectrum.shape();
  const Value is_real =
      index_value(*spectrum.graph, is_equal(2 * axes_of(shape)[axis] % max(shape[axis], 1), 0), DType::boolean, shape);
  const Value along = real(spectrum);
  return complex(select(equal(along, 0.0), fill_like(along, 0x1p-100), along),
                 select(is_real, abs(along) * 0x1p-60, imag(spectrum)));
}

Results transform(NodeCall& call) {
  const Value given = signal_in(call.tensor(0));
  const Expr named = call.opset < 20 ? call.integer("axis", 1) : (call.has(2) ? call.size(2) : -2);
  // A negative axis counts the dimension of the parts too.
  const Shape flags = axis_flags(call, named + is_less(named, 0), given.rank());
  const auto known = flagged(flags);
  const int axis = known ? known->at(0) : 1;
  const Value x = known ? given : reshaped(call, given, around_flag(given.shape(), flags));
  const bool is_inverse = call.flag("inverse"), is_one_sided = call.flag("onesided");
  const Expr length =
      valid_size(call, call.has(1) ? call.size(1) : (is_inverse && is_one_sided ? 2 * x.size(axis) - 2 : x.size(axis)));
  call.require(is_less(0, length), "the length must not be 0");
  Value y;
  if (is_inverse && is_one_sided) {
    y = unsqueeze(hermitian_transform(x, axis, length, true), x.rank());
  } else {
    const Value signal = with_length(x, axis, length);
    const Value spectrum = is_inverse ? fourier_transform(signal, axis, true) : spectrum_of(signal, axis);
    y = as_pairs(is_one_sided ? one_sided(spectrum, axis) : spectrum);
  }
  if (is_inverse) y = y / size_like(y, length);
  Shape shape = given.shape();
  for (int d = 0; d < given.rank(); ++d) shape[d] = choose(flags[d], y.size(axis), shape[d]);
  return cast(reshaped(call, y, joined(shape, {y.size(-1)})), call.tensor(0).dtype());
}

Results short_time_transform(NodeCall& call) {
  const Value given = call.tensor(0), x = given.rank() == 2 ? widen(given) : signal_in(given);
  const Expr hop = call.size(1);
  const Expr stated = call.has(3) ? valid_size(call, call.size(3)) : (call.has(2) ? call.tensor(2).size(0) : x.size(1));
  const Expr size = call.has(2) ? call.tensor(2).size(0) : stated;
  call.require(is_less(0, hop) * is_less(0, size) * is_equal(size, stated),
               "the step must be positive, and the window as long as a frame");
  call.require(1 - is_less(x.size(1), size), "the signal must be at least as long as a frame");
  Value frames = frames_of(with_length(x, 1, max(x.size(1), size)), size, max(hop, 1));
  if (call.has(2)) frames = frames * cast(call.tensor(2), frames.dtype());
  const Value spectrum = spectrum_of(frames, 2);
  return cast(as_pairs(call.flag("onesided", true) ? one_sided(spectrum, 2) : spectrum), given.dtype());
}

Results cosine_window(NodeCall& call) {
  const Expr size = valid_size(call, call.size(0));
  const Value steps = iota(call.graph, size, DType::f32);
  const Value angle = steps * (2 * std::numbers::pi) / size_like(steps, call.flag("periodic", true) ? size : size - 1);
  const Value wave = unary(Function::cos, angle);
  const double usual = call.op() == "HannWindow" ? 0.5 : (call.opset < 29 ? 25.0 / 46 : 0.54);
  const Value window = call.op() == "BlackmanWindow" ? 0.42 - wave * 0.5 + unary(Function::cos, angle * 2) * 0.08
                                                     : call.real("alpha", usual) - wave * call.real("beta", 1 - usual);
  return cast(window, call.dtype("output_datatype", DType::f32));
}

}  // namespace

NodeLowerings signal_nodes() {
  return {
      {"DFT", transform},
      {"STFT", short_time_transform},
      {"HannWindow HammingWindow BlackmanWindow", cosine_window},
  };
}

}  // namespace pumice::aten::onnx
