#include <algorithm>
#include <cmath>

#include "graph/rewrite.h"
#include "graph/scopes.h"
#include "passes/padding.h"

namespace pumice::passes {
namespace {

/// `x` cut or padded to `shape`. Two spellings of one size may have different bounds, and either holds all that counts.
Value fitted(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  op::View map{axes_of(shape)};
  for (int d = 0; d < x.rank(); ++d) {
    if (x.size(d) != shape[d]) map.conditions.push_back(x.size(d) - 1 - map.index[d]);
  }
  return view(x, shape, std::move(map));
}

class Padder {
 public:
  Padder(const Graph& graph, const SymbolSet& padded) : old_(graph), padded_(padded), moved_(graph.size()) {}

  Value operator()(Graph& graph, NodeId id, const std::vector<Value>& operands) {
    graph_ = &graph;
    const Node& node = old_[id];
    const auto is_touched = [&](NodeId other) { return any_padded(old_[other].shape); };
    if (is_touched(id) || any_padded(expressions_of(node.op)) || std::ranges::any_of(node.inputs, is_touched))
      return moved_[id] = rebuilt(node, operands, bound_of(node.shape));
    if (const auto* map = node.as<op::View>()) return moved_[id] = view(operands[0], node.shape, *map);
    return moved_[id] = add_node(graph, node.op, operands, node.dtype, node.shape);
  }

 private:
  bool is_padded(const Expr& e) const { return mentions(e, padded_); }
  bool any_padded(const std::vector<Expr>& expressions) const {
    return std::ranges::any_of(expressions, [&](const Expr& e) { return is_padded(e); });
  }
  Shape bound_of(const Shape& shape) const { return largest(old_, shape, padded_).value(); }

  /// Counts of elements fit 32 bits, and so do the indices made of them. A number from a tensor may not.
  DType dtype_for(const Expr& e) const {
    constexpr int64_t small = 1 << 30;
    for (int id = 0; id < std::ssize(padded_); ++id) {
      const Symbol& symbol = old_.symbols[id];
      const bool is_small = symbol.bound || (symbol.range.low > -small && symbol.range.high < small);
      if (padded_[id] && !is_small && e.has(AtomKind::symbol, id)) return DType::i64;
    }
    return DType::i32;
  }

  /// `e`, of the axes of `shape`, as a tensor. It is 0-d if it mentions none of them.
  Value computed(const Expr& e, const Shape& shape, DType dtype) const {
    Expr plain = e.offset();
    std::vector<Value> parts;
    for (const Term& term : e.terms()) {
      if (const Expr whole = Expr::from_terms(0, {term}); !is_padded(whole)) {
        plain = plain + whole;
      } else {
        parts.push_back(computed(*term.atom, shape, dtype) * fill(*graph_, term.coefficient, dtype));
      }
    }
    if (plain != 0 || parts.empty())
      parts.push_back(index_value(*graph_, plain, dtype, plain.has(AtomKind::axis) ? shape : Shape()));
    std::ranges::stable_partition(parts, [](const Value& part) { return part.rank() == 0; });
    // In pairs, so that a long sum is a shallow one.
    for (size_t i = 0; i + 1 < parts.size(); i += 2) parts.push_back(parts[i] + parts[i + 1]);
    return parts.back();
  }

  Value computed(const Atom& atom, const Shape& shape, DType dtype) const {
    if (atom.kind == AtomKind::symbol) return cast(moved_[old_.symbols[atom.id].source.value()], dtype);
    Function function = atom.kind == AtomKind::min ? Function::min : Function::max;
    if (atom.kind == AtomKind::product) function = Function::mul;
    if (atom.kind == AtomKind::floor_div) function = Function::floor_div;
    if (atom.kind == AtomKind::mod) function = Function::remainder;
    Value result = computed(atom.operands.at(0), shape, dtype);
    for (size_t i = 1; i < atom.operands.size(); ++i)
      result = apply(function, {result, computed(atom.operands[i], shape, dtype)});
    return result;
  }

  Value computed(const Expr& e, const Shape& shape = {}) const { return computed(e, shape, dtype_for(e)); }

  Value is_non_negative(const Expr& e, const Shape& shape) const {
    const Value number = computed(e, shape);
    return apply(Function::less_equal, {fill_like(number, int64_t{0}), number});
  }

  /// `x` with `filler` beyond its true sizes along `axes`.
  Value masked(Value x, const Shape& sizes, const std::vector<int>& axes, const Literal& filler) const {
    for (const int axis : axes) {
      if (!is_padded(sizes[axis])) continue;
      const Value size = computed(sizes[axis]);
      const Value place = index_value(*graph_, axes_of(x.shape())[axis], size.dtype(), x.shape());
      x = select(apply(Function::less, {place, size}), x, fill_like(x, filler));
    }
    return x;
  }

  /// `x[index]`, where a missing index is the next of `positions`. Nothing beyond `x` is read.
  Value indexed(const Value& x, const Shape& shape, std::vector<std::optional<Expr>> index,
                const std::vector<Value>& positions) const {
    std::vector<Value> all;
    auto given = positions.begin();
    for (size_t d = 0; d < index.size(); ++d) {
      if (!index[d]) {
        all.push_back(*given++);
      } else if (const Expr place = index[d]->at(axes_of(shape)); is_padded(place)) {
        all.push_back(computed(place, shape));
        index[d].reset();
      } else {
        const Expr last = x.shape()[d] - 1;
        index[d] = proves_less_equal(0, place) && proves_less_equal(place, last) ? place : max(min(place, last), 0);
      }
    }
    if (!all.empty()) return gather(x, shape, std::move(index), all);
    op::View map;
    for (const std::optional<Expr>& place : index) map.index.push_back(place.value());
    return view(x, shape, std::move(map));
  }

  Value padded_view(const op::View& map, const Value& x, const Shape& shape) const {
    if (map.inverse && element_count(shape) == element_count(x.shape())) {
      const op::View same{.index = compose(map.index, axes_of(shape)),
                          .inverse = compose(*map.inverse, axes_of(x.shape()))};
      const auto stays_within = [](const Index& index, const Shape& sizes) {
        return std::ranges::equal(index, sizes, [](const Expr& i, const Expr& size) {
          return proves_less_equal(0, i) && proves_less_equal(i + 1, size);
        });
      };
      if (!any_padded(same.index) && !any_padded(*same.inverse) && stays_within(same.index, x.shape()) &&
          stays_within(*same.inverse, shape))
        return view(x, shape, same);
    }
    Value result = indexed(x, shape, {map.index.begin(), map.index.end()}, {});
    for (const Expr& condition : map.conditions)
      result = select(is_non_negative(condition.at(axes_of(shape)), shape), result, fill_like(result, map.fill));
    return result;
  }

  Value padded_gather(const Node& node, const std::vector<Value>& operands, const Shape& shape) const {
    const std::vector<std::optional<Expr>>& index = node.as<op::Gather>()->index;
    std::vector<Value> positions;
    for (size_t d = 0; d < index.size(); ++d) {
      if (index[d]) continue;
      Value position = fitted(operands[positions.size() + 1], shape);
      if (const Expr& size = old_[node.inputs[0]].shape[d]; is_padded(size))
        position = apply(Function::min, {position, cast(computed(size - 1), position.dtype())});
      positions.push_back(position);
    }
    return indexed(operands[0], shape, index, positions);
  }

  /// The padded parts are joined, and each element of the result skips the padding of the parts before its own.
  Value padded_concat(const Node& node, std::vector<Value> parts, const Shape& shape) const {
    const int axis = node.as<op::Concat>()->axis;
    std::vector<Value> sizes, gaps;
    bool has_gaps = false;
    for (size_t i = 0; i < parts.size(); ++i) {
      Shape own = shape;
      own[axis] = parts[i].size(axis);
      parts[i] = fitted(parts[i], own);
      if (i + 1 == parts.size()) break;
      const Expr& size = old_[node.inputs[i]].shape[axis];
      has_gaps = has_gaps || is_padded(size);
      sizes.push_back(reshape(cast(computed(size), DType::i32), {1}));
      gaps.push_back(index_value(*graph_, own[axis], DType::i32, {1}));
    }
    const Value joined = concat(parts, axis);
    if (!has_gaps) return fitted(joined, shape);
    const Value lengths = concat(sizes, 0);
    const Value ends = sizes.size() > 1 ? scan(lengths, Combine::sum, 0) : lengths;
    const Value place = index_value(*graph_, axes_of({shape[axis]})[0], DType::i32, {shape[axis]});
    const Value skipped =
        cast(apply(Function::less_equal, {ends, unsqueeze(place, 1)}), DType::i32) * (concat(gaps, 0) - lengths);
    const Value source =
        place + (sizes.size() > 1 ? reduce(skipped, Combine::sum, {1}) : reshape(skipped, place.shape()));
    const Index axes = axes_of(shape);
    std::vector<std::optional<Expr>> index(axes.begin(), axes.end());
    index[axis].reset();
    return gather(joined, shape, index, {view(source, shape, {{axes[axis]}})});
  }

  /// The shapes that the operands must have, now that the result has `shape`, with padding masked where it is read.
  void prepare_operands(const Node& node, std::vector<Value>& operands, const Shape& shape) const {
    const auto mask = [&](int position, const std::vector<int>& axes, const Literal& filler) {
      operands[position] = masked(operands[position], old_[node.inputs[position]].shape, axes, filler);
    };
    // The operand takes the result's size in each dimension that is not listed.
    const auto align = [&](int position, const std::vector<std::pair<int, Expr>>& own) {
      Shape wanted = shape;
      for (const auto& [axis, size] : own) wanted[axis] = size;
      operands[position] = fitted(operands[position], wanted);
    };
    const int last = node.rank() - 1;
    if (node.is<op::Elementwise>()) {
      for (Value& operand : operands) operand = fitted(operand, shape);
    } else if (const auto* reduce = node.as<op::Reduce>()) {
      mask(0, reduce->axes, identity_of(reduce->combine, node.dtype));
    } else if (const auto* search = node.as<op::ArgReduce>()) {
      mask(0, search->axes, identity_of(search->combine, operands[0].dtype()));
    } else if (const auto* softmax = node.as<op::Softmax>()) {
      mask(0, {softmax->axis}, -HUGE_VAL);
    } else if (const auto* sort = node.as<op::ArgSort>()) {
      // The sort is stable, so padding comes after the elements that it equals.
      const Literal greatest =
          is_float(operands[0].dtype()) ? Literal(double{NAN}) : identity_of(Combine::min, operands[0].dtype());
      align(0, {{sort->axis, max(operands[0].size(sort->axis), shape[sort->axis])}});
      mask(0, {sort->axis}, sort->descending ? identity_of(Combine::max, operands[0].dtype()) : greatest);
    } else if (node.is<op::Matmul>()) {
      align(0, {{last, operands[0].size(last)}});
      align(1, {{last - 1, operands[0].size(last)}});
      mask(0, {last}, int64_t{0});
      mask(1, {last - 1}, int64_t{0});
    } else if (node.is<op::Conv>()) {
      mask(0, other_axes({0}, node.rank()), int64_t{0});
    } else if (node.is<op::Scatter>()) {
      for (const int position : {1, 2}) align(position, {{1, operands[2].size(1)}});
      mask(1, {1}, int64_t{-1});
    } else if (node.is<op::Attention>()) {
      for (int i = 0; i < std::ssize(operands); ++i) {
        const bool has_queries = i == op::Attention::queries || i == op::Attention::mask;
        align(i, {{last - 1, has_queries ? shape[last - 1] : operands[i].size(-2)},
                  {last, i == op::Attention::values ? shape[last] : operands[i].size(-1)}});
      }
    } else if (node.is<op::Nms>()) {
      Shape boxes = shape;
      boxes.push_back(operands[0].size(-1));
      const Shape batch(shape.begin(), shape.end() - 1);
      const Value count = expand(cast(computed(node.shape.back()), DType::i32), batch);
      operands = {fitted(operands[0], boxes),
                  operands.size() > 1 ? apply(Function::min, {count, fitted(operands[1], batch)}) : count};
    } else if (node.is<op::Loop>()) {
      const size_t count = variables_of(node).size();
      for (size_t i = operands.size() - count; i < operands.size(); ++i)
        operands[i] = fitted(operands[i], operands[i - count].shape());
    }
  }

  Value rebuilt(const Node& node, std::vector<Value> operands, const Shape& shape) const {
    if (const auto* value = node.as<op::IndexValue>()) {
      const Expr e = value->expression.at(axes_of(shape));
      if (!is_padded(e)) return index_value(*graph_, e, node.dtype, shape);
      const bool is_wide = e.range().low < INT32_MIN || e.range().high > INT32_MAX;
      return expand(cast(computed(e, shape, is_wide ? DType::i64 : dtype_for(e)), node.dtype), shape);
    }
    if (const auto* map = node.as<op::View>()) return padded_view(*map, operands[0], shape);
    if (node.is<op::Gather>()) return padded_gather(node, operands, shape);
    if (node.is<op::Concat>()) return padded_concat(node, operands, shape);
    prepare_operands(node, operands, shape);
    return add_node(*graph_, node.op, operands, node.dtype, shape);
  }

  const Graph& old_;
  const SymbolSet& padded_;
  Graph* graph_ = nullptr;
  std::vector<Value> moved_;
};

Graph with_reported_sizes(Graph graph) {
  std::vector<Value> sizes;
  for (const Expr& size : reported_sizes(graph)) sizes.push_back(index_value(graph, size, DType::i64, {1}));
  const SymbolSet from_data = data_symbols(graph);
  for (Port& output : graph.outputs) {
    const Expr count = element_count(graph[output.node].shape);
    graph.current_origin = graph[output.node].origin;
    if (mentions(count, from_data)) output.node = reshape({&graph, output.node}, {count}).id;
  }
  if (!sizes.empty()) add_output(concat(sizes, 0), "sizes");
  return graph;
}

}  // namespace

Graph pad_to_bounds(const Graph& graph, const SymbolSet& padded) {
  const Graph flat = with_reported_sizes(graph);
  Graph result = rewrite(flat, Padder(flat, padded));
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    // A caller's tensor has the largest shape, whose count may be less than the bound of the count.
    const Shape& shape = graph[graph.outputs[i].node].shape;
    if (!mentions(element_count(shape), padded)) continue;
    const Value elements{&result, result.outputs[i].node};
    result.outputs[i].node =
        fitted(elements, {min(elements.size(0), element_count(largest(graph, shape, padded).value()))}).id;
  }
  for (size_t id = 0; id < padded.size(); ++id) {
    if (padded[id]) result.symbols[id].source.reset();
  }
  return without_dead_nodes(result);
}

}  // namespace pumice::passes
