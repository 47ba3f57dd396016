#include <cmath>

#include "graph/complex.h"
#include "support/makers.h"

namespace pumice::test {

void make_fft(Case& test) {
  const int64_t length = test.random.one_in(3) ? test.random.pick({60, 400, 343, 61, 67 * 2}) : test.awkward(1100);
  Shape shape = test.awkward_shape(test.random.below(3), 12);
  shape.push_back(test.size(length));
  const Value z = complex(test.input(DType::f32, shape), test.input(DType::f32, shape));
  const Value spectrum = fft(z, test.random.one_in(2));
  if (test.random.one_in(2)) add_output(imag(spectrum));
  add_output(real(spectrum));
  // At either precision.
  test.tolerance = Tolerance{0, 4e-6 * std::sqrt(static_cast<double>(length))};
}

void make_recurrence(Case& test) {
  const op::Recurrence how{static_cast<op::Recurrence::Cell>(test.random.below(4)), test.random.one_in(3)};
  const int64_t layers = test.random.between(how.is_stacked ? 2 : 1, 3);
  const int64_t width = test.awkward(140);
  const int64_t gates = how.gates() * width;
  const Expr steps = test.size(test.awkward(width < 20 ? 300 : 12)), batch = test.size(test.awkward(5));
  const auto weights = [&](int64_t count) {
    const Value drawn = test.weight(DType::f32, {count, gates, width});
    return drawn * fill_like(drawn, std::exp2(-std::ceil(std::log2(static_cast<double>(width)) / 2) - 2));
  };
  std::vector<Value> operands{test.operand(DType::f32, {how.is_stacked ? 1 : layers, steps, batch, gates}),
                              weights(layers), test.weight(DType::f32, {layers, gates}),
                              test.input(DType::f32, {layers, batch, how.parts(), width})};
  if (how.is_stacked)
    operands.insert(operands.end(), {weights(layers - 1), test.weight(DType::f32, {layers - 1, gates})});
  add_output(add_node(test.graph, how, operands, DType::f32, {layers, steps, batch, how.parts(), width}));
}

}  // namespace pumice::test
