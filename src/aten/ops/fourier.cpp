// `torch.fft`, `stft` and `istft`.
#include "aten/formulas/fourier.h"

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

enum class Kind : uint8_t { complex_to_complex, real_to_complex, complex_to_real };
/// What the result is divided by, with PyTorch's own numbers.
enum class Scale : uint8_t { none, root_of_length, length };

Value scaled(const Value& x, Scale scale, const Expr& length) {
  if (scale == Scale::none) return x;
  const Value count = index_value(*x.graph, length, DType::f32);
  return x * cast(1 / (scale == Scale::length ? count : sqrt(count)), x.dtype());
}

/// `lengths` are those of the whole signal. Its last axis is the one that is halved.
Value transformed(Call& call, Kind kind, bool inverse, const std::vector<int>& axes, const Shape& lengths,
                  Scale scale) {
  Value x = cast(call.input(), is_complex(call.input().dtype()) ? DType::c64 : DType::f32);
  for (const Expr& length : lengths)
    call.graph_state.require(is_less(0, length), "a Fourier transform needs at least one point");
  const size_t plain = axes.size() - (kind == Kind::complex_to_complex || axes.empty() ? 0 : 1);
  if (kind == Kind::real_to_complex)
    x = one_sided(fourier_transform(with_length(x, axes.at(plain), lengths.back()), axes.back(), inverse), axes.back());
  for (size_t i = 0; i < plain; ++i) x = fourier_transform(with_length(x, axes[i], lengths[i]), axes[i], inverse);
  if (kind == Kind::complex_to_real) x = hermitian_transform(x, axes.at(plain), lengths.back(), inverse);
  return scaled(kind == Kind::complex_to_real ? x : cast(x, DType::c64), scale, element_count(lengths));
}

std::vector<int> listed_axes(Call& call) {
  std::vector<int> axes;
  for (const int64_t dimension : call.integers("dim")) axes.push_back(wrap_axis(dimension, call.input().rank()));
  return axes;
}

template <Kind Which, bool Inverse>
Item transform(Call& call) {
  const Value x = call.input();
  const Call::Name sizes = call.takes("n") ? "n" : "s";
  const Shape given = call.has(sizes) ? call.sizes(sizes) : Shape();
  const int first = call.has(sizes) ? x.rank() - static_cast<int>(given.size()) : 0;
  const std::vector<int> axes = call.has("dim") ? listed_axes(call) : axis_range(first, x.rank());
  Shape lengths;
  for (size_t i = 0; i < axes.size(); ++i) {
    const bool is_halved = Which == Kind::complex_to_real && i + 1 == axes.size();
    const Expr own = is_halved ? 2 * (x.size(axes[i]) - 1) : x.size(axes[i]);
    lengths.push_back(given.empty() || given.at(i) == -1 ? own : given[i]);
  }
  const std::string norm = call.text("norm");
  const Scale plain = (norm == "forward") != Inverse ? Scale::length : Scale::none;
  return transformed(call, Which, Inverse, axes, lengths, norm == "ortho" ? Scale::root_of_length : plain);
}

/// The three ops that the others decompose into.
template <Kind Which>
Item core_transform(Call& call) {
  const std::vector<int> axes = listed_axes(call);
  Shape lengths = pick(call.input().shape(), axes);
  if (Which == Kind::complex_to_real) lengths.at(axes.size() - 1) = call.size("last_dim_size");
  const bool is_whole = Which == Kind::real_to_complex && !call.flag("onesided");
  const bool inverse = Which == Kind::complex_to_real || (Which == Kind::complex_to_complex && !call.flag("forward"));
  const int64_t scale = call.integer("normalization");
  if (scale < 0 || scale > 2) refuse("an unknown normalization");
  return transformed(call, is_whole ? Kind::complex_to_complex : Which, inverse, axes, lengths,
                     static_cast<Scale>(scale));
}

Item shifted(Call& call) {
  const Value x = call.input();
  Index index = axes_of(x.shape());
  for (const int axis : call.has("dim") ? listed_axes(call) : all_axes(x)) {
    const Expr& size = x.size(axis);
    index[axis] = (index[axis] + (call.op() == "fft_fftshift" ? size + 1 : size) / 2) % max(size, 1);
  }
  return view(x, x.shape(), {index});
}

Item frequencies(Call& call) {
  const Expr length = call.size("n");
  const bool is_halved = call.op() == "fft_rfftfreq";
  const Shape shape{is_halved ? length / 2 + 1 : length};
  const Expr bin = axes_of(shape)[0];
  const Value cycles =
      index_value(call.graph, is_halved ? bin : bin - length * is_less((length - 1) / 2, bin), DType::f32, shape);
  return cast(cycles / (size_like(cycles, length) * call.real("d")), call.requested_dtype(DType::f32));
}

/// The arguments that `stft` and `istft` share.
struct Framing {
  explicit Framing(Call& call)
      : size(call.size("n_fft")),
        hop(call.has("hop_length") ? call.size("hop_length") : size / 4),
        window_size(call.has("win_length") ? call.size("win_length") : size),
        margin((size - window_size) / 2),
        window(pad(call.has("window") ? widen(call.tensor("window")) : fill(call.graph, 1.0, DType::f32, {window_size}),
                   {margin}, {size - window_size - margin}, int64_t{0})),
        is_normalized(call.flag("normalized")) {}

  Value windowed(const Value& frames) const {
    const DType dtype = promote(frames.dtype(), window.dtype());
    return cast(frames, dtype) * cast(window, dtype);
  }

  Expr size, hop, window_size, margin;
  Value window;
  bool is_normalized;
};

Value centered(Call& call, const Value& signal, const Expr& margin) {
  const int last = signal.rank() - 1;
  const Shape margins = with_size(Shape(signal.rank()), last, margin);
  if (!call.flag("center") || call.text("pad_mode") == "constant") return pad(signal, margins, margins, int64_t{0});
  if (call.text("pad_mode") != "reflect") refuse("the padding mode '{}'", call.text("pad_mode"));
  const Expr end = signal.size(last) - 1;
  call.graph_state.require(is_less(margin, end + 1), "stft: the signal must be longer than half a frame");
  const Shape shape = with_size(signal.shape(), last, end + 1 + 2 * margin);
  const Index place = axes_of(shape);
  const Expr distance = max(place[last] - margin, margin - place[last]);
  return view(signal, shape, {with_size(place, last, min(distance, 2 * end - distance))});
}

Item short_time_transform(Call& call) {
  call.ignore({"pad_mode"});
  const Framing framing(call);
  const Expr margin = call.flag("align_to_window") ? framing.margin : 0;
  const Value signal = centered(call, widen(call.input()), call.flag("center") ? framing.size / 2 : margin);
  call.graph_state.require(is_less(framing.size, signal.size(-1) + 1),
                           "stft: the signal must be at least one frame long");
  const Value frames = framing.windowed(frames_of(signal, framing.size, framing.hop));
  const int last = frames.rank() - 1;
  Value spectrum = fourier_transform(frames, last, false);
  if (call.has("onesided") ? call.flag("onesided") : !is_complex(frames.dtype())) spectrum = one_sided(spectrum, last);
  spectrum = transpose(scaled(spectrum, framing.is_normalized ? Scale::root_of_length : Scale::none, framing.size),
                       last - 1, last);
  if (call.has("return_complex") ? call.flag("return_complex") : is_complex(frames.dtype())) return spectrum;
  return as_pairs(spectrum);
}

Item inverse_short_time_transform(Call& call) {
  const Framing framing(call);
  const int last = call.input().rank() - 1;
  const Value spectrum = transpose(call.input(), last - 1, last);
  call.ignore({"onesided"});
  const Value frames = call.flag("return_complex") ? fourier_transform(spectrum, last, true)
                                                   : hermitian_transform(spectrum, last, framing.size, true);
  const Scale scale = framing.is_normalized ? Scale::root_of_length : Scale::length;
  const Value sums = overlap_add(framing.windowed(scaled(frames, scale, framing.size)), framing.hop);
  const Value envelope =
      overlap_add(expand(framing.window * framing.window, {frames.size(-2), framing.size}), framing.hop);
  const Expr start = call.flag("center") ? framing.size / 2 : 0;
  const Expr length = call.has("length") ? call.size("length") : sums.size(-1) - 2 * start;
  const auto kept = [&](const Value& x) { return slice(x, x.rank() - 1, start, min(length, sums.size(-1) - start)); };
  call.graph_state.check(abs(kept(envelope)) >= 1e-11, "istft: the windows leave a sample uncovered");
  return with_length(kept(sums) / cast(kept(envelope), sums.dtype()), last - 1, length);
}

}  // namespace

Lowerings fourier_lowerings() {
  return {
      {"fft_fft fft_fft2 fft_fftn", transform<Kind::complex_to_complex, false>},
      {"fft_ifft fft_ifft2 fft_ifftn", transform<Kind::complex_to_complex, true>},
      {"fft_rfft fft_rfft2 fft_rfftn", transform<Kind::real_to_complex, false>},
      {"fft_ihfft fft_ihfft2 fft_ihfftn", transform<Kind::real_to_complex, true>},
      {"fft_hfft fft_hfft2 fft_hfftn", transform<Kind::complex_to_real, false>},
      {"fft_irfft fft_irfft2 fft_irfftn", transform<Kind::complex_to_real, true>},
      {"_fft_c2c", core_transform<Kind::complex_to_complex>},
      {"_fft_r2c", core_transform<Kind::real_to_complex>},
      {"_fft_c2r", core_transform<Kind::complex_to_real>},
      {"fft_fftshift fft_ifftshift", shifted},
      {"fft_fftfreq fft_rfftfreq", frequencies},
      {"stft", short_time_transform},
      {"istft", inverse_short_time_transform},
  };
}

}  // namespace pumice::aten
