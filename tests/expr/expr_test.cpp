// Random expressions, simplified as they are built, against the same arithmetic done directly at every point.
#include "expr/expr.h"

#include <gtest/gtest.h>

#include "graph/shape.h"
#include "support/random.h"

namespace pumice::test {
namespace {

struct Point {
  std::vector<int64_t> symbols, axes;
};

/// An expression, and its true value at each point.
struct Sample {
  Expr expression;
  std::vector<int64_t> values;
};

int64_t floored(int64_t a, int64_t b) { return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0)); }

/// Expressions of a symbol s in [1, 5] and the axes of the shape [6, 4, s].
class Sampler {
 public:
  explicit Sampler(uint64_t seed) : random_(seed) {
    for (int64_t size = 1; size <= 5; ++size) {
      for (int64_t i = 0; i < 24 * size; ++i) points_.push_back({{size}, {i % 6, i / 6 % 4, i / 24}});
    }
  }

  const std::vector<Point>& points() const { return points_; }

  Sample any(int depth) {
    if (depth == 0) return random_.one_in(5) ? number(random_.between(-9, 9)) : variable(random_.below(4));
    const Sample a = any(depth - 1);
    const int kind = random_.below(14);
    if (kind < 2) return join(a, number(random_.between(-4, 8)), std::multiplies<>(), std::multiplies<>());
    if (kind < 4) return join(a, divisor(), std::divides<>(), floored);
    if (kind < 6)
      return join(a, divisor(), std::modulus<>(), [](int64_t x, int64_t y) { return x - floored(x, y) * y; });
    const Sample b = any(random_.below(depth));
    switch (kind) {
      case 6:
        return join(a, b, std::multiplies<>(), std::multiplies<>());
      case 7:
        return join(a, b, min, [](int64_t x, int64_t y) { return std::min(x, y); });
      case 8:
        return join(a, b, max, [](int64_t x, int64_t y) { return std::max(x, y); });
      case 9:
        return random_.one_in(2) ? join(a, b, is_less, std::less<>()) : join(a, b, is_equal, std::equal_to<>());
      case 10:
        return join(a, b, std::minus<>(), std::minus<>());
      default:
        return join(a, b, std::plus<>(), std::plus<>());
    }
  }

 private:
  static Sample join(Sample a, const Sample& b, const std::function<Expr(const Expr&, const Expr&)>& symbolic,
                     const std::function<int64_t(int64_t, int64_t)>& direct) {
    a.expression = symbolic(a.expression, b.expression);
    for (size_t i = 0; i < a.values.size(); ++i) a.values[i] = direct(a.values[i], b.values[i]);
    return a;
  }

  Sample number(int64_t value) const { return {value, std::vector<int64_t>(points_.size(), value)}; }

  Sample variable(int which) const {
    const Expr size = Expr::symbol(0, {1, 5});
    Sample sample{which == 3 ? size : axes_of({6, 4, size})[which]};
    for (const Point& point : points_) sample.values.push_back(which == 3 ? point.symbols[0] : point.axes[which]);
    return sample;
  }

  Sample divisor() {
    if (random_.one_in(3))
      return join(variable(3), number(random_.between(1, 4)), std::multiplies<>(), std::multiplies<>());
    return number(random_.pick({1, 2, 3, 4, 6, 8, 12, -2, -3}));
  }

  Random random_;
  std::vector<Point> points_;
};

TEST(Expr, SimplifyingKeepsValuesRangesAndDivisors) {
  Sampler sampler(1);
  for (int round = 0; round < 3000; ++round) {
    const auto [expression, values] = sampler.any(1 + round % 5);
    SCOPED_TRACE(expression.str());
    const Expr recombined = recombine(expression);
    const Expr condition = simplify_condition(expression);
    const Range range = expression.range();
    const int64_t divisor = expression.divisor();
    for (size_t i = 0; i < values.size(); ++i) {
      const auto& [symbols, axes] = sampler.points()[i];
      ASSERT_EQ(expression.evaluate(symbols, axes), values[i]) << round;
      ASSERT_EQ(recombined.evaluate(symbols, axes), values[i]);
      ASSERT_EQ(condition.evaluate(symbols, axes) >= 0, values[i] >= 0);
      ASSERT_TRUE(range.low <= values[i] && values[i] <= range.high);
      ASSERT_EQ(divisor == 0 ? values[i] : values[i] % divisor, 0);
      if (i % 37 != 0) continue;
      ASSERT_EQ(expression.with_symbols(symbols).at(to_shape(axes)).value(), values[i]);
    }
  }
}

TEST(Expr, ProofsAreSound) {
  Sampler sampler(2);
  int proved = 0;
  for (int round = 0; round < 5000; ++round) {
    const Sample a = sampler.any(round % 4);
    const Sample b = sampler.any(round % 3);
    if (!proves_less_equal(a.expression, b.expression)) continue;
    ++proved;
    for (size_t i = 0; i < a.values.size(); ++i) {
      ASSERT_LE(a.values[i], b.values[i]) << a.expression.str() << " <= " << b.expression.str();
    }
  }
  EXPECT_GT(proved, 500);
}

TEST(Expr, AReshapeOfContiguousMemoryIsContiguous) {
  Random random(3);
  for (int round = 0; round < 500; ++round) {
    Shape from(1 + random.below(4), 1);
    Shape to(1 + random.below(4), 1);
    for (int i = 0; i < 6; ++i) {
      const int64_t factor = random.pick({2, 2, 3, 5, 7});
      for (Shape* shape : {&from, &to}) {
        Expr& size = (*shape)[random.below(shape->size())];
        size = size * factor;
      }
    }
    const Expr position = flatten(axes_of(to), to);
    EXPECT_EQ(recombine(flatten(unflatten(position, from), from)).str(), position.str())
        << to_string(from) << " to " << to_string(to);
  }
}

}  // namespace
}  // namespace pumice::test
