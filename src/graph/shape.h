// Shapes and indices, and the arithmetic between them.
#pragma once

#include <string>
#include <vector>

#include "expr/expr.h"

namespace pumice {

using Shape = std::vector<Expr>;
/// One position for each dimension.
using Index = std::vector<Expr>;
/// The value of each symbol, by id.
using SymbolValues = std::vector<int64_t>;

Expr element_count(const Shape& shape);
/// The index whose d-th position is axis d of `shape` (0 where the size is 1).
Index axes_of(const Shape& shape);
/// Row-major position of `index`, and its inverse.
Expr flatten(const Index& index, const Shape& shape);
Index unflatten(const Expr& position, const Shape& shape);
/// `map` with each axis replaced by its position in `index`.
Index compose(const Index& map, const Index& index);
/// The atoms of all the expressions together: what it costs to walk them.
int64_t atom_count(const Index& expressions);
/// Whether `compose` could make more of them than `most`.
bool composition_exceeds(const Index& map, const Index& index, int64_t most);
/// `items[order[0]], items[order[1]], ...`
Shape pick(const Shape& items, const std::vector<int>& order);
/// The dimensions below `rank` that are not in `axes`.
std::vector<int> other_axes(const std::vector<int>& axes, int rank);

Shape to_shape(const std::vector<int64_t>& sizes);
std::vector<int64_t> evaluate(const Shape& shape, const SymbolValues& symbols);
bool is_static(const Shape& shape);
std::string to_string(const Shape& shape);

}  // namespace pumice
