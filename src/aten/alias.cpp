#include "aten/alias.h"

#include "aten/formulas/tensor_math.h"

namespace pumice::aten {
namespace {

constexpr int longest_chain = 1000;

/// The index map of `step`, if it is one plain view.
std::optional<op::View> map_of(const Alias::Step& step, const Value& whole) {
  Graph scratch;
  scratch.symbols = whole.graph->symbols;
  const Value probe = add_input(scratch, "", whole.dtype(), whole.shape());
  const Value taken = step(probe);
  if (taken.id == probe.id) return op::View{.index = axes_of(whole.shape()), .inverse = axes_of(whole.shape())};
  const auto* map = taken.node().as<op::View>();
  if (map == nullptr || taken.operand(0).id != probe.id || !map->conditions.empty()) return std::nullopt;
  return *map;
}

/// If each dimension is indexed by `start + stride * axis` or by `start` alone, as in any slice: the view that puts
/// the part back in its place.
std::optional<op::View> invert_slice(const op::View& map, const Shape& whole, const Shape& part) {
  const Index place = axes_of(whole);
  const Index origin(part.size(), 0);
  op::View inverse{.index = origin};
  std::vector<bool> is_placed(part.size());
  for (size_t d = 0; d < whole.size(); ++d) {
    const Expr start = map.index[d].at(origin);
    const Expr moving = map.index[d] - start;
    const Expr distance = place[d] - start;
    inverse.conditions.push_back(distance);
    if (moving == Expr(0)) {
      inverse.conditions.push_back(-distance);
      continue;
    }
    const Term& term = moving.terms().empty() ? Term{} : moving.terms()[0];
    if (moving.terms().size() != 1 || term.atom->kind != AtomKind::axis || term.coefficient < 0) return std::nullopt;
    const int axis = term.atom->id;
    if (is_placed[axis]) return std::nullopt;
    is_placed[axis] = true;
    inverse.index[axis] = distance / term.coefficient;
    inverse.conditions.push_back((part[axis] - 1) * term.coefficient - distance);
    if (term.coefficient > 1) inverse.conditions.push_back(-(distance % term.coefficient));
  }
  for (size_t axis = 0; axis < part.size(); ++axis) {
    if (!is_placed[axis] && part[axis] != Expr(1)) return std::nullopt;
  }
  return inverse;
}

}  // namespace

Value overwrite(const Value& whole, const Alias::Step& step, const Value& part) {
  if (element_count(part.shape()) == Expr(0)) return whole;
  Graph& graph = *whole.graph;
  const Shape& shape = whole.shape();
  if (const std::optional<op::View> map = map_of(step, whole)) {
    if (map->inverse) return view(part, shape, {.index = *map->inverse, .inverse = map->index});
    if (const std::optional<op::View> back = invert_slice(*map, shape, part.shape())) {
      const Value is_inside = view(fill(graph, int64_t{1}, DType::boolean, part.shape()), shape, *back);
      return select(is_inside, view(part, shape, *back), whole);
    }
  }
  const Value positions = step(index_value(graph, flatten(axes_of(shape), shape), DType::i32, shape));
  return reshape(put(flat(whole), 0, flat(positions), flat(part), std::nullopt), shape);
}

Alias::Alias(std::shared_ptr<Alias> parent, Step step, WriteBack write_back)
    : parent_(std::move(parent)),
      step_(std::move(step)),
      write_back_(std::move(write_back)),
      base_(parent_->base_),
      value_(step_(parent_->read())),
      depth_(parent_->depth_ + 1),
      version_(base_->version_) {
  if (depth_ > longest_chain) refuse("a chain of more than {} views", longest_chain);
}

Value Alias::read() {
  if (version_ != base_->version_) {
    value_ = step_(parent_->read());
    version_ = base_->version_;
  }
  return value_;
}

void Alias::write(const Value& value) {
  value_ = broadcast_into(converted(value, value_.dtype()), value_.shape());
  if (parent_) {
    parent_->write(write_back_ ? write_back_(parent_->read(), value_) : overwrite(parent_->read(), step_, value_));
    version_ = base_->version_;
  } else {
    ++version_;
  }
}

std::shared_ptr<Alias> Alias::base_of(std::shared_ptr<Alias> alias) {
  while (alias->parent_) alias = alias->parent_;
  return alias;
}

}  // namespace pumice::aten
