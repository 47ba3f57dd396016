#include "aten/weights.h"

#include <algorithm>
#include <cstring>

#include "aten/formulas/tensor_math.h"
#include "base/order.h"
#include "reference/reference.h"

namespace pumice::aten {
namespace {

struct Layout {
  explicit Layout(const formats::Declaration& declared)
      : sizes(evaluate(declared.shape.value(), {})),
        strides(evaluate(declared.strides.value().steps, {})),
        offset(declared.strides.value().offset.value()) {}

  int64_t last() const {
    int64_t position = offset;
    for (size_t d = 0; d < sizes.size(); ++d) position += (sizes[d] - 1) * strides[d];
    return position;
  }

  std::vector<int64_t> sizes, strides;
  int64_t offset;
};

/// The elements of `storage` from `offset` on, in the dtype that graphs use.
Tensor part_of_storage(const Tensor& storage, int64_t offset, std::vector<int64_t> shape) {
  const std::byte* start = storage.data() + offset * static_cast<int64_t>(size_of(storage.dtype()));
  const Tensor part = Tensor::borrow(storage.dtype(), std::move(shape), start, std::make_shared<Tensor>(storage));
  return reference::convert(part, narrowed(part.dtype()));
}

}  // namespace

std::optional<std::vector<int>> dense_order(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides) {
  const auto is_dense = [&](const std::vector<int>& order) {
    int64_t expected = 1;
    for (auto d = order.rbegin(); d != order.rend(); expected *= sizes[*d++]) {
      if (sizes[*d] != 1 && strides[*d] != expected) return false;
    }
    return true;
  };
  std::vector<int> order = axis_range(0, static_cast<int>(sizes.size()));
  if (is_dense(order) || std::ranges::find(sizes, 0) != sizes.end()) return order;
  sort_by(order, [&](int d) { return -static_cast<double>(strides[d]); });
  return is_dense(order) ? std::optional(order) : std::nullopt;
}

Value weight_value(Graph& graph, const formats::Weight& weight, const formats::Declaration& declared) {
  const Layout layout(declared);
  const Shape shape = to_shape(layout.sizes);
  if (!weight.storage) return fill(graph, int64_t{0}, narrowed(declared.dtype.value()), shape);
  if (const std::optional<std::vector<int>> order = dense_order(layout.sizes, layout.strides)) {
    std::vector<int> back(order->size());
    for (size_t d = 0; d < back.size(); ++d) back[(*order)[d]] = static_cast<int>(d);
    return permute(constant(graph, part_of_storage(*weight.storage, layout.offset, evaluate(pick(shape, *order), {}))),
                   back);
  }
  const Index place = axes_of(shape);
  Expr position = 0;
  for (size_t d = 0; d < place.size(); ++d) position = position + place[d] * layout.strides[d];
  const Tensor span = part_of_storage(*weight.storage, layout.offset, {layout.last() - layout.offset + 1});
  return view(constant(graph, span), shape, {{position}});
}

Tensor weight_tensor(const formats::Weight& weight, const formats::Declaration& declared) {
  const Layout layout(declared);
  if (!weight.storage) return {narrowed(declared.dtype.value()), layout.sizes};
  const std::optional<std::vector<int>> order = dense_order(layout.sizes, layout.strides);
  if (order && std::ranges::is_sorted(*order)) return part_of_storage(*weight.storage, layout.offset, layout.sizes);
  const Tensor span = part_of_storage(*weight.storage, layout.offset, {layout.last() - layout.offset + 1});
  Tensor dense = Tensor::uninitialized(span.dtype(), layout.sizes);
  const size_t width = size_of(span.dtype());
  for (int64_t i = 0; i < dense.element_count(); ++i) {
    int64_t position = 0;
    int64_t rest = i;
    for (size_t d = layout.sizes.size(); d-- > 0; rest /= layout.sizes[d])
      position += rest % layout.sizes[d] * layout.strides[d];
    std::memcpy(dense.data() + i * width, span.data() + position * width, width);
  }
  return dense;
}

bool is_same_tensor(const formats::Declaration& a, const formats::Declaration& b) {
  const Layout first(a), second(b);
  return a.dtype == b.dtype && first.sizes == second.sizes && first.strides == second.strides &&
         first.offset == second.offset;
}

bool may_overlap(const formats::Declaration& a, const formats::Declaration& b) {
  const Layout first(a), second(b);
  return a.dtype != b.dtype || (first.offset <= second.last() && second.offset <= first.last());
}

}  // namespace pumice::aten
