#include "aten/formulas/fourier.h"

#include "aten/formulas/tensor_math.h"

namespace pumice::aten {

Value with_length(const Value& x, int axis, const Expr& length) {
  if (proves_less_equal(length, x.size(axis))) return slice(x, axis, 0, length);
  const Shape none(x.rank());
  return pad(x, none, with_size(none, axis, length - x.size(axis)), int64_t{0});
}

Value fourier_transform(const Value& x, int axis, bool inverse) {
  const int last = x.rank() - 1;
  return move_axis(fft(move_axis(cast(x, DType::c64), axis, last), inverse), last, axis);
}

Value one_sided(const Value& spectrum, int axis) { return slice(spectrum, axis, 0, spectrum.size(axis) / 2 + 1); }

Value hermitian_transform(const Value& half, int axis, const Expr& length, bool inverse) {
  const Value bins = with_length(cast(half, DType::c64), axis, length / 2 + 1);
  const Shape shape = with_size(bins.shape(), axis, length);
  const Index place = axes_of(shape);
  const Value mirrored = view(bins, shape, {with_size(place, axis, min(place[axis], length - place[axis]))});
  const Value is_mirrored = index_value(*half.graph, is_less(length / 2, place[axis]), DType::boolean, shape);
  const Value whole = complex(real(mirrored), select(is_mirrored, -imag(mirrored), imag(mirrored)));
  return real(fourier_transform(whole, axis, inverse));
}

Value frames_of(const Value& signal, const Expr& size, const Expr& hop) {
  const int last = signal.rank() - 1;
  const Shape shape = joined(part_of(signal.shape(), 0, last), {(signal.size(last) - size) / hop + 1, size});
  const Index place = axes_of(shape);
  return view(signal, shape, {joined(part_of(place, 0, last), {place[last] * hop + place[last + 1]})});
}

Value overlap_add(const Value& frames, const Expr& hop) {
  const int last = frames.rank() - 2;
  const Expr count = frames.size(-2), size = frames.size(-1);
  // For each sample, the frames that may cover it, from the latest back.
  const Shape shape = joined(part_of(frames.shape(), 0, last), {size + hop * (count - 1), ceil_div(size, hop)});
  const Index place = axes_of(shape);
  const Expr frame = place[last] / hop - place[last + 1];
  const Expr offset = place[last] % hop + place[last + 1] * hop;
  const op::View covering{joined(part_of(place, 0, last), {frame, offset}),
                          {frame, count - 1 - frame, size - 1 - offset}};
  return sum_over(view(frames, shape, covering), {last + 1});
}

}  // namespace pumice::aten
