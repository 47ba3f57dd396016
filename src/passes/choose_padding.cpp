#include <algorithm>

#include "graph/work.h"
#include "passes/padding.h"

namespace pumice::passes {
namespace {

// Work is counted in elements read from memory.
/// What padding may always cost: about as much as one wait of the host, with a new plan after it.
constexpr double least_budget = 1 << 25;
/// The share of a model's other work that it may cost besides.
constexpr double share_of_model = 0.5;
/// An output crosses the bus at its bound, and takes host memory too.
constexpr double largest_padded_output = 1 << 22;
constexpr double cost_of_an_output = 32;

class PaddingChooser {
 public:
  explicit PaddingChooser(const Graph& graph)
      : graph_(graph),
        sizes_(graph.hints()),
        padded_(graph.symbols.size()),
        readers_(graph.symbols.size()),
        is_output_(graph.size()) {
    for (const Port& output : graph.outputs) is_output_[output.node] = true;
    // The inputs may be larger than the export's examples.
    for (size_t id = 0; id < sizes_.size(); ++id) {
      if (!graph.symbols[id].source) sizes_[id] = std::min(graph.symbols[id].range.high, 2 * sizes_[id]);
    }
  }

  SymbolSet run() {
    const std::vector<bool> known = graph_.known_at_load();
    double budget = least_budget;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      std::vector<int> symbols = data_symbols_of(graph_, graph_[id]);
      for (const NodeId input : graph_[id].inputs) {
        for (const int symbol : data_symbols_of(graph_, graph_[input])) symbols.push_back(symbol);
      }
      for (const int symbol : symbols) {
        if (readers_[symbol].empty() || readers_[symbol].back() != id) readers_[symbol].push_back(id);
      }
      if (symbols.empty() && !known[id]) budget += share_of_model * work_of(id);
    }
    for (size_t symbol = 0; symbol < padded_.size(); ++symbol) {
      if (!graph_.symbols[symbol].source) continue;
      const double before = work_on(symbol);
      padded_[symbol] = true;
      const bool is_possible = std::ranges::all_of(readers_[symbol], [&](NodeId id) {
        return can_pad(graph_[id]) && (!is_output_[id] || can_pad_output(graph_[id].shape));
      });
      const double more = is_possible ? work_on(symbol) - before : 0;
      padded_[symbol] = is_possible && more <= budget;
      if (padded_[symbol]) budget -= std::max(more, 0.0);
    }
    return padded_;
  }

 private:
  bool is_padded(const Expr& size) const { return mentions(size, padded_); }
  bool any_padded(const Shape& sizes) const {
    return std::ranges::any_of(sizes, [&](const Expr& size) { return is_padded(size); });
  }

  /// Only the host does float arithmetic on sizes.
  bool is_in_formula(const Expr& e) const {
    return e.has(AtomKind::formula) && std::ranges::any_of(e.terms(), [&](const Term& term) {
             return std::ranges::any_of(term.atom->operands, [&](const Expr& operand) {
               return term.atom->kind == AtomKind::formula ? is_padded(operand) : is_in_formula(operand);
             });
           });
  }

  bool can_pad(const Node& node) const {
    const auto in_formula = [&](const Expr& e) { return is_in_formula(e); };
    const std::vector<Expr> attributes = expressions_of(node.op);
    if (!largest(graph_, node.shape, padded_) || std::ranges::any_of(node.shape, in_formula) ||
        std::ranges::any_of(attributes, in_formula))
      return false;
    const auto operand = [&](int position) -> const Shape& { return graph_[node.inputs[position]].shape; };
    if (const auto* norm = node.as<op::Norm>()) return !any_padded(pick(node.shape, norm->axes));
    if (const auto* search = node.as<op::ArgReduce>(); search != nullptr && !search->axes.empty())
      return !any_padded(pick(operand(0), {search->axes.begin() + 1, search->axes.end()}));
    if (node.is<op::Conv>()) return !any_padded(operand(1));
    if (node.is<op::Attention>()) return !any_padded({operand(1).end() - 2, operand(1).end()});
    if (node.is<op::Fft>()) return !is_padded(node.shape.back());
    return !node.is<op::Loop>() || !any_padded(attributes);
  }

  /// An output leaves as a vector, whose size needs a bound of its own.
  bool can_pad_output(const Shape& shape) const {
    return !any_padded(shape) ||
           (count_of(shape) <= largest_padded_output && largest(graph_, element_count(shape), padded_));
  }

  double count_of(const Shape& shape) const {
    double count = 1;
    const Shape sizes = largest(graph_, shape, padded_).value();
    for (const Expr& size : sizes) count *= static_cast<double>(std::max<int64_t>(size.evaluate(sizes_), 0));
    return count;
  }

  double work_of(NodeId id) const {
    const Node& node = graph_[id];
    const double copying = is_output_[id] ? count_of(node.shape) * cost_of_an_output : 0;
    return copying + pumice::work_of(graph_, node, [&](const Shape& shape) { return count_of(shape); });
  }

  double work_on(size_t symbol) const {
    double work = 0;
    for (const NodeId id : readers_[symbol]) work += work_of(id);
    return work;
  }

  const Graph& graph_;
  SymbolValues sizes_;
  SymbolSet padded_;
  /// For each symbol, the nodes that mention it or read one that does.
  std::vector<std::vector<NodeId>> readers_;
  std::vector<bool> is_output_;
};

}  // namespace

SymbolSet choose_padded_sizes(const Graph& graph) { return PaddingChooser(graph).run(); }

}  // namespace pumice::passes
