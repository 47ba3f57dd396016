// Fourier transforms by Stockham's algorithm, with a dispatch for each factor of the length. A length with a large
// prime factor becomes a convolution of a power of two, by Bluestein's algorithm.
//
// Every pass is a forward one. An inverse transform conjugates what it reads and what it writes.
#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/integer.h"
#include "kernels/access/context.h"
#include "kernels/math/math.h"
#include "shader/wide.h"

namespace pumice::kernels {
namespace {

using shader::bitcast;
using shader::Wide;

constexpr uint32_t threads = 128;
/// A pass of this radix costs about as much as Bluestein's three transforms.
constexpr int64_t largest_radix = 61;

struct Complex {
  F32 real, imag;
};
Complex operator+(const Complex& a, const Complex& b) { return {a.real + b.real, a.imag + b.imag}; }
Complex operator-(const Complex& a, const Complex& b) { return {a.real - b.real, a.imag - b.imag}; }
Complex operator*(const Complex& a, const Complex& b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}
Complex conjugate(const Complex& z) { return {z.real, -z.imag}; }

/// exp(-2 pi i turns / 2^32).
Complex root_of_unity(U32 turns) {
  const auto [cosine, sine] = math::cos_and_sin_of_turns(-turns);
  return {cosine, sine};
}

/// z exp(-2 pi i k / n).
Complex rotated(const Complex& z, size_t k, size_t n) {
  if (k % n == 0) return z;
  if (4 * k == n) return {z.imag, -z.real};
  const double angle = -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n);
  Shader& shader = *z.real.shader;
  return z * Complex{shader.f32(static_cast<float>(std::cos(angle))), shader.f32(static_cast<float>(std::sin(angle)))};
}

/// The transform of a few values in registers.
std::vector<Complex> butterfly(const std::vector<Complex>& x) {
  const size_t n = x.size();
  std::vector<Complex> result(n, x[0]);
  if (n % 2 != 0) {
    for (size_t k = 0; k < n; ++k) {
      for (size_t j = 1; j < n; ++j) result[k] = result[k] + rotated(x[j], j * k % n, n);
    }
    return result;
  }
  std::array<std::vector<Complex>, 2> halves;
  for (size_t j = 0; j < n; ++j) halves.at(j % 2).push_back(x[j]);
  const std::vector<Complex> even = butterfly(halves[0]), odd = butterfly(halves[1]);
  for (size_t k = 0; k < n / 2; ++k) {
    result[k] = even[k] + rotated(odd[k], k, n);
    result[k + n / 2] = even[k] - rotated(odd[k], k, n);
  }
  return result;
}

/// `done` is the product of the earlier passes' radices. The others are fractions of a turn, most significant word
/// first: 1 / (done radix), and 1 / (2 length).
enum Argument : uint8_t { size, done, radix, rows, twiddle_step, chirp_step = twiddle_step + 2 };

void append_reciprocal(std::vector<uint32_t>& words, uint64_t divisor, int count) {
  uint64_t rest = 1;
  for (int i = 0; i < count; ++i) {
    words.push_back(static_cast<uint32_t>((rest << 32U) / divisor));
    rest = (rest << 32U) % divisor;
  }
}

/// Bluestein's algorithm transforms each row times the chirp and, as one more row, the filter. It multiplies the two
/// spectra as it starts on the way back, and the chirp in again at the end.
enum class End : uint8_t { temporary, tensor, chirped_tensor, filtered_temporary };

struct Pass {
  int unrolled_radix;  ///< 0 if a loop takes any radix, with a thread for each result.
  End source, sink;
  int turn;  ///< It writes the temporary of this number, and reads the other.
  bool is_first;
  /// Set if the length is fixed, so that the divisions are by constants.
  std::vector<uint32_t> known_arguments;
};

class PassWriter {
 public:
  PassWriter(Context& context, const Pass& pass)
      : context_(context),
        shader_(context.shader()),
        pass_(pass),
        shape_(context.problem().node().shape),
        is_inverse_(context.problem().node().as<op::Fft>()->inverse) {}

  void write() {
    const U32 number = shader_.value(context_.group() * threads + context_.thread());
    const U32 stride = argument(size) / argument(radix);
    const U32 per_row = pass_.unrolled_radix != 0 ? stride : argument(size);
    row_ = number / per_row;
    shader_.when(row_ < context_.argument(rows), [&] {
      pass_.unrolled_radix != 0 ? write_butterfly(number % per_row, stride) : write_sum(number % per_row, stride);
    });
  }

 private:
  U32 argument(int position) const {
    return pass_.known_arguments.empty() ? context_.argument(position)
                                         : shader_.u32(pass_.known_arguments.at(position));
  }
  U32 twiddle_turns(U32 k) const { return k * argument(twiddle_step) + multiply_high(k, argument(twiddle_step + 1)); }

  void write_butterfly(U32 j, U32 stride) {
    const U32 k = j % argument(done);
    std::vector<Complex> x;
    for (uint32_t r = 0; r < static_cast<uint32_t>(pass_.unrolled_radix); ++r) {
      x.push_back(load(j + stride * r));
      if (r > 0 && !pass_.is_first) x.back() = x.back() * root_of_unity(twiddle_turns(k * r));
    }
    x = butterfly(x);
    for (uint32_t r = 0; r < x.size(); ++r) store((j - k) * argument(radix) + k + argument(done) * r, x[r]);
  }

  void write_sum(U32 position, U32 stride) {
    const U32 span = argument(done) * argument(radix);
    const U32 first = position / span * argument(done) + position % argument(done);
    const U32 turns = twiddle_turns(position % span);
    const shader::Variable<float> real(shader_.f32(0)), imag(shader_.f32(0));
    shader_.loop(
        0U, argument(radix), 1U,
        [&](U32 r) {
          const Complex term = load(first + stride * r) * root_of_unity(turns * r);
          real.set(real.get() + term.real);
          imag.set(imag.get() + term.imag);
        },
        shader::Unroll::never);
    store(position, {real.get(), imag.get()});
  }

  /// exp(-pi i k^2 / length).
  Complex chirp(U32 k) const {
    const U32 zero = shader_.u32(0);
    const Wide once = Wide{argument(chirp_step + 1), argument(chirp_step)} * Wide{k, zero} +
                      Wide{multiply_high(k, argument(chirp_step + 2)), zero};
    return root_of_unity((once * Wide{k, zero}).high);
  }

  Expr row_count() const { return element_count({shape_.begin(), shape_.end() - 1}); }

  Index index_of(U32 row, U32 position) const {
    Index index = unflatten(shader_.index(row, row_count()), {shape_.begin(), shape_.end() - 1});
    index.push_back(shader_.index(position, shape_.back()));
    return index;
  }

  Complex load_temporary(U32 row, U32 position) const {
    const std::vector<U32> words =
        context_.temporary(1 - pass_.turn, Usage::read).load(row * argument(size) + position, 2);
    return {bitcast<float>(words[0]), bitcast<float>(words[1])};
  }

  Complex load_operand(U32 row, U32 position) const {
    const Element z = context_.load(0, index_of(row, position));
    const F32 imag = bitcast<float>(z.high_word());
    return {bitcast<float>(z.word()), is_inverse_ ? -imag : imag};
  }

  Complex load(U32 position) const {
    if (pass_.source == End::temporary) return load_temporary(row_, position);
    if (pass_.source == End::tensor) return load_operand(row_, position);
    const U32 filter_row = shader_.value(row_count());
    if (pass_.source == End::filtered_temporary)
      return conjugate(load_temporary(row_, position) * load_temporary(filter_row, position));
    const U32 length = shader_.value(shape_.back());
    const Bool is_filter = row_ == filter_row;
    const U32 k = select(is_filter, min(position, argument(size) - position), position);
    const Complex turn = chirp(k);
    const Complex z = load_operand(min(row_, filter_row - 1U), min(k, length - 1U)) * turn;
    const F32 scale = math::divide(shader_.f32(1), to_float(argument(size)));
    const auto chosen = [&](F32 of_filter, F32 of_row) {
      return select(k < length, select(is_filter, of_filter * scale, of_row), 0.0F);
    };
    return {chosen(turn.real, z.real), chosen(-turn.imag, z.imag)};
  }

  void store(U32 position, const Complex& z) const {
    const auto deliver = [&](const Complex& result) {
      const U32 imag = bitcast<uint32_t>(is_inverse_ ? -result.imag : result.imag);
      context_.store({index_of(row_, position)}, {Element::of(bitcast<uint32_t>(result.real), imag, DType::c64)});
    };
    if (pass_.sink == End::tensor) return deliver(z);
    if (pass_.sink == End::chirped_tensor)
      return shader_.when(position < shader_.value(shape_.back()), [&] { deliver(conjugate(z) * chirp(position)); });
    context_.temporary(pass_.turn, Usage::write)
        .store(row_ * argument(size) + position, {bitcast<uint32_t>(z.real), bitcast<uint32_t>(z.imag)});
  }

  Context& context_;
  Shader& shader_;
  const Pass& pass_;
  const Shape& shape_;
  bool is_inverse_;
  U32 row_;
};

/// Empty if a prime factor is too large.
std::vector<int64_t> radices_of(int64_t length, int64_t preferred) {
  std::vector<int64_t> radices;
  const auto take = [&](int64_t radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  };
  for (int64_t radix = preferred; radix > 1; radix /= 2) take(radix);
  for (int64_t radix = 3; radix <= largest_radix; radix += 2) take(radix);
  if (length > 1) return {};
  return radices.empty() ? std::vector<int64_t>{1} : radices;
}

Recipe in_passes(const Problem& problem, int64_t preferred_radix) {
  const Shape& shape = problem.node().shape;
  const bool is_fixed = shape.back().is_constant();
  const int64_t length = problem.now(shape.back());
  const int64_t row_count = problem.now(element_count(shape)) / length;
  const bool is_direct = !radices_of(length, preferred_radix).empty();
  const int64_t padded = is_direct ? length : power_of_two_above(2 * length - 1);
  const std::vector<int64_t> radices = radices_of(padded, preferred_radix);
  const int64_t elements = (row_count + (is_direct ? 0 : 1)) * padded;
  if (elements > INT32_MAX)
    fail(ErrorKind::device, "a Fourier transform of {} by {} is too large for 32-bit indices", row_count, length);

  Recipe recipe{fmt::format("radix {}", preferred_radix)};
  const auto add_transform = [&](int64_t lines, End source, End sink) {
    int64_t product = 1;
    for (const int64_t factor : radices) {
      std::vector<uint32_t> arguments;
      for (const int64_t number : {padded, product, factor, lines}) arguments.push_back(static_cast<uint32_t>(number));
      append_reciprocal(arguments, product * factor, 2);
      append_reciprocal(arguments, 2 * length, 3);
      // A dynamic length unrolls one radix alone, which bounds the shaders that it may come to need.
      const bool unrolls = is_fixed ? factor <= std::max<int64_t>(preferred_radix, 5) : factor == preferred_radix;
      const Pass pass{unrolls ? static_cast<int>(factor) : 0,
                      product == 1 ? source : End::temporary,
                      product * factor == padded ? sink : End::temporary,
                      static_cast<int>(recipe.stages.size() % 2),
                      product == 1,
                      is_fixed ? arguments : std::vector<uint32_t>()};
      const std::string key = fmt::format("{} {} {} {}", pass.unrolled_radix, static_cast<int>(pass.source),
                                          static_cast<int>(pass.sink), pass.turn);
      recipe.stages.push_back({threads, divide_up(lines * padded / (unrolls ? factor : 1), threads),
                               [pass](Context& context) { PassWriter(context, pass).write(); }, is_fixed ? "" : key,
                               arguments});
      product *= factor;
    }
  };
  if (is_direct) {
    add_transform(row_count, End::tensor, End::tensor);
  } else {
    add_transform(row_count + 1, End::chirped_tensor, End::temporary);
    add_transform(row_count, End::filtered_temporary, End::chirped_tensor);
  }
  recipe.temporaries.resize(std::min<size_t>(recipe.stages.size() - 1, 2), {elements * 8});
  return recipe;
}

}  // namespace

std::vector<Recipe> fft_recipes(const Problem& problem) {
  if (problem.family().has_few_registers() || !problem.node().shape.back().is_constant())
    return {in_passes(problem, 4), in_passes(problem, 2)};
  return {in_passes(problem, 8), in_passes(problem, 16), in_passes(problem, 4)};
}

}  // namespace pumice::kernels
