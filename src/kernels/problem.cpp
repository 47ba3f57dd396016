#include "kernels/problem.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace pumice::kernels {

Expr Storage::address(const Index& index) const {
  Expr sum = offset;
  for (size_t d = 0; d < index.size(); ++d) sum = sum + index[d] * strides[d];
  return recombine(sum);
}

std::optional<PlainHalves> Problem::plain_halves(int position) const {
  const Index axes = axes_of(operand(position).shape);
  Index index = axes;
  NodeId id = node().inputs.at(position);
  for (; !layout.homes[id]; id = graph[id].inputs[0]) {
    const auto* view = graph[id].as<op::View>();
    const bool widens = graph[id].is(Function::cast) && graph[id].dtype == DType::f32;
    if (!widens && (view == nullptr || !view->conditions.empty())) return std::nullopt;
    if (view == nullptr) continue;
    if (composition_exceeds(view->index, index, most_index_atoms)) return std::nullopt;
    index = compose(view->index, index);
  }
  const Storage& home = layout.homes[id].value();
  const Expr address = home.address(index);
  const auto at = [&](int x, int y) {
    Index corner = axes;
    corner[axes.size() - 2] = x;
    corner.back() = y;
    return address.at(corner);
  };
  const Expr first = at(0, 0);
  const Expr down = at(1, 0) - first;
  const Expr across = at(0, 1) - first;
  const PlainHalves plain{id, first, across == 1 ? down : across, across == 1};
  const bool linear =
      address == first + axes[axes.size() - 2] * down + axes.back() * across && !plain.pitch.has(AtomKind::axis);
  const bool aligned = first.divisor() % 8 == 0 && plain.pitch.divisor() % 8 == 0 && plain.pitch.range().low > 0;
  if (home.dtype != DType::f16 || !linear || !aligned || (across != 1 && down != 1)) return std::nullopt;
  return plain;
}

std::vector<int> order_by_stride(const StrideEstimates& strides) {
  std::vector<int> order = other_axes({}, static_cast<int>(strides.size()));
  const auto key = [&](int d) { return strides[d] == 0 ? std::numeric_limits<double>::infinity() : strides[d]; };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return key(a) > key(b); });
  return order;
}

bool Problem::is_packed(int position) const {
  NodeId id = node().inputs.at(position);
  while (!layout.homes[id] && graph[id].is<op::View, op::Elementwise>()) id = graph[id].inputs[0];
  return graph[id].is<op::Packed>();
}

bool Problem::holds_bytes(int position) const {
  NodeId id = node().inputs.at(position);
  for (; !layout.homes[id]; id = graph[id].inputs[0]) {
    const Node& step = graph[id];
    if (step.dtype != DType::f32 && step.dtype != DType::i8) return false;
    if (step.is<op::Packed>() || step.is(Function::cast)) continue;
    const auto* map = step.as<op::View>();
    if (map == nullptr) return false;
    const double fill = to_double(map->fill);
    if (!(fill >= -128 && fill <= 127 && fill == std::trunc(fill))) return false;
  }
  return node().dtype == DType::f32 && graph[id].dtype == DType::i8;
}

}  // namespace pumice::kernels
