#include "aten/rounding.h"

#include <algorithm>
#include <cmath>

#include "aten/tensor_math.h"

namespace pumice::aten {

void require_exact_product(Context& context, const Expr& size, double factor) {
  constexpr int64_t most_multiples = 1 << 16;
  const std::optional<formats::Ratio> ratio = formats::to_ratio(factor);
  if (!ratio) return;
  const auto numerator = static_cast<double>(ratio->numerator.value());
  const int64_t denominator = ratio->denominator.value();
  for (int64_t multiple = 1; multiple <= std::min(size.range().high / denominator, most_multiples); ++multiple) {
    const int64_t candidate = multiple * denominator;
    if (static_cast<double>(candidate) * factor == static_cast<double>(multiple) * numerator) continue;
    return context.require(
        max(is_less(size, candidate), is_less(0, size % denominator)),
        fmt::format("a size that is scaled by {} must be below {} or no multiple of {}, since Python's "
                    "rounding decides the result otherwise; compute the size with integers",
                    factor, candidate, denominator));
  }
}

Expr scaled_size(Context& context, const Expr& size, double factor) {
  if (!(factor > 0 && factor < 0x1p24)) refuse("the scale factor {}", factor);
  if (size.is_constant()) return static_cast<int64_t>(std::min(static_cast<double>(size.value()) * factor, 0x1p48));
  const std::optional<formats::Ratio> ratio = formats::to_ratio(factor);
  if (!ratio) refuse("a dynamic size scaled by {}, which is no simple fraction; give the size instead", factor);
  require_exact_product(context, size, factor);
  return size * ratio->numerator / ratio->denominator;
}

}  // namespace pumice::aten
