// The portable tier: each thread keeps a small block of sums, and reads its factors four words at a time. A
// word is a float, two halves, or four bytes for an integer dot product.
#include <array>

#include "kernels/matmul/product.h"
#include "shader/halves.h"

namespace pumice::kernels {
namespace {

F32 add_product(U32 a, U32 b, F32 sum) { return fma(shader::bitcast<float>(a), shader::bitcast<float>(b), sum); }
I32 add_product(U32 a, U32 b, I32 sum) { return sum + dot_bytes(a, b); }
F32 as_float(F32 sum) { return sum; }
F32 as_float(I32 sum) { return to_float(sum); }

template <class Sum>
class RegisterProduct final : public Product {
 public:
  RegisterProduct(Context& context, const ProductShape& shape, const shader::Shared& memory)
      : Product(context, shape, memory),
        rows_(shape.rows / shape.row_workers),
        columns_(shape.columns / shape.column_workers) {
    for (int i = 0; i < rows_ * columns_; ++i) sums_.emplace_back(shader::Operand<Sum>(0).in(context.shader()));
  }

  void accumulate(const Tile& left, const Tile& right) override {
    const int steps = left.shape().depth / shape().depth_unit() / shape().k_slices;
    if (shape().of_halves) return accumulate_halves(left, right, steps);
    // Unrolled up to about 512 multiplies; more only slows the driver's compiler down.
    int unroll = steps;
    while (unroll % 2 == 0 && unroll * rows_ * columns_ > 128) unroll /= 2;
    const GpuFamily& family = context().problem().family();
    if (family.compiles_slowly || family.has_few_registers()) unroll = 1;
    context().shader().repeat(
        steps / unroll,
        [&](const Expr& round) {
          std::vector<shader::Scalar<Sum>> sums;
          for (const shader::Variable<Sum>& sum : sums_) sums.push_back(sum.get());
          for (int step = 0; step < unroll; ++step) {
            const Expr depth = (slice() * steps + round * unroll + step) * shape().depth_unit();
            const auto a = read(left, rows_, shape().row_unit(), depth, [&](int unit) { return row_of(unit); });
            const auto b = read(right, columns_, 4, depth, [&](int unit) { return column_of(unit); });
            for (int k = 0; k < 4; ++k) {
              for (int i = 0; i < rows_ * columns_; ++i)
                sums[i] = add_product(a[i / columns_][k], b[i % columns_][k], sums[i]);
            }
          }
          for (size_t i = 0; i < sums.size(); ++i) sums_[i].set(sums[i]);
        },
        family.has_few_registers() ? shader::Unroll::never : shader::Unroll::freely);
  }

  void scale_rows(const std::vector<Expr>& /*rows*/, const std::vector<F32>& factors, const ThreadMap& /*holders*/,
                  int /*base*/) override {
    if constexpr (std::is_same_v<Sum, float>) {
      for (int i = 0; i < rows_ * columns_; ++i) sums_[i].set(sums_[i].get() * factors[i / columns_]);
    }
    context().shader().barrier();
  }

 private:
  /// Even and odd depths have a sum each, in the two halves of a register.
  void accumulate_halves(const Tile& left, const Tile& right, int steps) {
    Shader& shader = context().shader();
    std::vector<shader::HalvesVariable> partial;
    for (int i = 0; i < rows_ * columns_; ++i) partial.emplace_back(shader::zero_halves(shader));
    shader.repeat(
        steps,
        [&](const Expr& step) {
          const Expr depth = (slice() * steps + step) * shape().depth_unit();
          const auto a = read(left, rows_, shape().row_unit(), depth, [&](int unit) { return row_of(unit); });
          const auto b = read(right, columns_, 4, depth, [&](int unit) { return column_of(unit); });
          for (int i = 0; i < rows_ * columns_; ++i) {
            shader::Halves sum = partial[i].get();
            for (int k = 0; k < 4; ++k)
              sum =
                  fma(shader::as_halves(a[i / columns_][k], false), shader::as_halves(b[i % columns_][k], false), sum);
            partial[i].set(sum);
          }
        },
        shader::Unroll::never);
    if constexpr (std::is_same_v<Sum, float>) {
      for (int i = 0; i < rows_ * columns_; ++i) {
        const shader::Halves both = partial[i].get();
        sums_[i].set(sums_[i].get() + widen(both, 0) + widen(both, 1));
      }
    }
  }

  /// For each of this thread's rows of the tile, the four values from `depth`.
  static std::vector<std::array<U32, 4>> read(const Tile& tile, int count, int unit, const Expr& depth,
                                              const std::function<Expr(int)>& first_of) {
    std::vector<std::array<U32, 4>> values(count);
    const bool along_depth = tile.shape().along_depth;
    for (int i = 0; i < count; ++i) {
      const Expr first = first_of(i / unit);
      const std::vector<U32> words = tile.memory().load(along_depth ? tile.position(first + i % unit, depth)
                                                                    : tile.position(first, depth + i % 4));
      for (int component = 0; component < 4; ++component) {
        (along_depth ? values[i][component] : values[i / 4 * 4 + component][i % 4]) = words[component];
      }
    }
    return values;
  }

  void stage_sums(int row_unit, int column_unit, const Expr& position) override {
    for (int row = 0; row < shape().row_unit(); ++row) {
      const int first = (row_unit * shape().row_unit() + row) * columns_ + column_unit * 4;
      std::vector<U32> words;
      for (int component = 0; component < 4; ++component)
        words.push_back(shader::bitcast<uint32_t>(sums_[first + component].get()));
      memory().store(context().shader().value(position + row * shape().staging_pitch()), words);
    }
  }

  std::vector<F32> held() const override {
    std::vector<F32> sums;
    sums.reserve(sums_.size());
    for (const shader::Variable<Sum>& sum : sums_) sums.push_back(as_float(sum.get()));
    return sums;
  }

  int rows_, columns_;
  std::vector<shader::Variable<Sum>> sums_;
};

}  // namespace

std::unique_ptr<Product> make_register_product(Context& context, const ProductShape& shape,
                                               const shader::Shared& memory) {
  if (shape.of_bytes) return std::make_unique<RegisterProduct<int32_t>>(context, shape, memory);
  return std::make_unique<RegisterProduct<float>>(context, shape, memory);
}

}  // namespace pumice::kernels
