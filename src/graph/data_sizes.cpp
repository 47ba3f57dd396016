#include "graph/data_sizes.h"

#include <algorithm>

namespace pumice {
namespace {

/// Interval arithmetic whose ends are expressions.
class Extremes {
 public:
  Extremes(const Graph& graph, const SymbolSet& open) : graph_(graph), open_(open) {}

  std::optional<Expr> of(const Expr& e, bool is_upper) const {
    if (!mentions(e, open_)) return e;
    std::optional<Expr> sum = e.offset();
    for (const Term& term : e.terms()) {
      const std::optional<Expr> end = of(term, is_upper == (term.coefficient > 0));
      sum = sum && end ? std::optional(*sum + *end * term.coefficient) : std::nullopt;
    }
    return tighter(sum, by_range(e.range(), is_upper), is_upper);
  }

 private:
  static std::optional<Expr> by_range(const Range& range, bool is_upper) {
    const int64_t end = is_upper ? range.high : range.low;
    return end > -Range::unbounded && end < Range::unbounded ? std::optional<Expr>(end) : std::nullopt;
  }

  static std::optional<Expr> tighter(const std::optional<Expr>& a, const std::optional<Expr>& b, bool is_upper) {
    if (!a || !b) return a ? a : b;
    return is_upper ? min(*a, *b) : max(*a, *b);
  }

  /// Of the term's atom alone.
  std::optional<Expr> of(const Term& term, bool is_upper) const {
    const Atom& atom = *term.atom;
    const Expr whole = Expr::from_terms(0, {{1, term.atom}});
    if (!mentions(whole, open_)) return whole;
    return tighter(by_structure(atom, is_upper), by_range(atom.range, is_upper), is_upper);
  }

  std::optional<Expr> by_structure(const Atom& atom, bool is_upper) const {
    if (atom.kind == AtomKind::symbol) {
      const std::optional<Expr>& bound = graph_.symbols[atom.id].bound;
      return is_upper && bound ? of(*bound, true) : std::nullopt;
    }
    if (atom.kind == AtomKind::floor_div) {
      const Expr& divisor = atom.operands[1];
      const std::optional<Expr> dividend = of(atom.operands[0], is_upper);
      if (!dividend || mentions(divisor, open_) || divisor.range().low <= 0) return std::nullopt;
      return *dividend / divisor;
    }
    const bool is_product = atom.kind == AtomKind::product && is_upper;
    if (!is_product && atom.kind != AtomKind::min && atom.kind != AtomKind::max) return std::nullopt;
    // Any one operand bounds a minimum from above, and a maximum from below.
    const bool one_suffices = atom.kind == (is_upper ? AtomKind::min : AtomKind::max);
    std::optional<Expr> result;
    for (const Expr& operand : atom.operands) {
      const std::optional<Expr> end = of(operand, is_upper);
      if ((!end && !one_suffices) || (is_product && operand.range().low < 0)) return std::nullopt;
      result = is_product ? result.value_or(1) * end.value() : tighter(result, end, atom.kind == AtomKind::min);
    }
    return result;
  }

  const Graph& graph_;
  const SymbolSet& open_;
};

}  // namespace

bool has_data_sizes(const Graph& graph) {
  return std::ranges::any_of(graph.symbols, [](const Symbol& symbol) { return symbol.source.has_value(); });
}

SymbolSet data_symbols(const Graph& graph) {
  SymbolSet set;
  for (const Symbol& symbol : graph.symbols) set.push_back(symbol.source.has_value());
  return set;
}

SymbolSet mentioned_symbols(const Graph& graph) {
  SymbolSet set(graph.symbols.size());
  const auto note = [&](const std::vector<Expr>& expressions) {
    for (const Expr& e : expressions) {
      for (size_t id = 0; e.has(AtomKind::symbol) && id < set.size(); ++id)
        set[id] = set[id] || e.has(AtomKind::symbol, static_cast<int>(id));
    }
  };
  for (NodeId id = 0; !set.empty() && id < graph.size(); ++id) {
    note(graph[id].shape);
    note(expressions_of(graph[id].op));
  }
  return set;
}

bool mentions(const Expr& e, const SymbolSet& symbols) {
  for (size_t id = 0; e.has(AtomKind::symbol) && id < symbols.size(); ++id) {
    if (symbols[id] && e.has(AtomKind::symbol, static_cast<int>(id))) return true;
  }
  return false;
}

std::optional<Expr> largest(const Graph& graph, const Expr& size, const SymbolSet& open) {
  return Extremes(graph, open).of(size, true);
}

std::optional<Shape> largest(const Graph& graph, const Shape& shape, const SymbolSet& open) {
  Shape sizes;
  for (const Expr& size : shape) {
    const std::optional<Expr> most = largest(graph, size, open);
    if (!most) return std::nullopt;
    sizes.push_back(*most == size ? size : max(*most, 0));
  }
  return sizes;
}

Shape reported_sizes(const Graph& graph) {
  const SymbolSet from_data = data_symbols(graph);
  Shape sizes;
  for (const Port& output : graph.outputs) {
    std::ranges::copy_if(graph[output.node].shape, std::back_inserter(sizes),
                         [&](const Expr& size) { return mentions(size, from_data); });
  }
  return sizes;
}

std::vector<std::vector<int64_t>> output_shapes(const Graph& graph, const SymbolValues& symbols,
                                                std::span<const int64_t> reported) {
  const SymbolSet from_data = data_symbols(graph);
  auto next = reported.begin();
  std::vector<std::vector<int64_t>> shapes;
  for (const Port& output : graph.outputs) {
    std::vector<int64_t>& shape = shapes.emplace_back();
    for (const Expr& size : graph[output.node].shape)
      shape.push_back(mentions(size, from_data) ? *next++ : size.evaluate(symbols));
  }
  return shapes;
}

}  // namespace pumice
