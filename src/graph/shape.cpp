#include "graph/shape.h"

#include <algorithm>

namespace pumice {

Expr element_count(const Shape& shape) {
  Expr count = 1;
  for (const Expr& size : shape) count = count * size;
  return count;
}

Index axes_of(const Shape& shape) {
  Index index;
  index.reserve(shape.size());
  for (size_t d = 0; d < shape.size(); ++d) index.push_back(Expr::axis(static_cast<int>(d), shape[d]));
  return index;
}

Expr flatten(const Index& index, const Shape& shape) {
  Expr position = 0;
  for (size_t d = 0; d < shape.size(); ++d) position = position * shape[d] + index[d];
  return recombine(position);
}

Index unflatten(const Expr& position, const Shape& shape) {
  Index index(shape.size());
  if (std::find(shape.begin(), shape.end(), Expr(0)) != shape.end()) return index;
  const auto first = std::find_if(shape.begin(), shape.end(), [](const Expr& size) { return size != 1; });
  if (first == shape.end()) return index;
  const auto outermost = static_cast<size_t>(first - shape.begin());
  Expr rest = position;
  for (size_t d = shape.size() - 1; d > outermost; --d) {
    index[d] = rest % shape[d];
    rest = rest / shape[d];
  }
  index[outermost] = rest;
  return index;
}

Index compose(const Index& map, const Index& index) {
  Index result;
  result.reserve(map.size());
  for (const Expr& e : map) result.push_back(e.at(index));
  return result;
}

int64_t atom_count(const Index& expressions) {
  int64_t count = 0;
  for (const Expr& e : expressions) count += e.atom_count();
  return count;
}

bool composition_exceeds(const Index& map, const Index& index, int64_t most) {
  const int64_t uses = atom_count(map);
  return std::ranges::any_of(index, [&](const Expr& e) { return e.atom_count() > 1 && uses * e.atom_count() > most; });
}

Shape pick(const Shape& items, const std::vector<int>& order) {
  Shape picked;
  picked.reserve(order.size());
  for (const int d : order) picked.push_back(items.at(d));
  return picked;
}

std::vector<int> other_axes(const std::vector<int>& axes, int rank) {
  std::vector<int> others;
  for (int d = 0; d < rank; ++d) {
    if (std::find(axes.begin(), axes.end(), d) == axes.end()) others.push_back(d);
  }
  return others;
}

Shape to_shape(const std::vector<int64_t>& sizes) { return {sizes.begin(), sizes.end()}; }

std::vector<int64_t> evaluate(const Shape& shape, const SymbolValues& symbols) {
  std::vector<int64_t> sizes;
  sizes.reserve(shape.size());
  for (const Expr& size : shape) sizes.push_back(size.evaluate(symbols));
  return sizes;
}

bool is_static(const Shape& shape) {
  return std::all_of(shape.begin(), shape.end(), [](const Expr& size) { return size.is_constant(); });
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const Expr& size : shape) text += (text.empty() ? "" : ", ") + size.str();
  return "[" + text + "]";
}

}  // namespace pumice
