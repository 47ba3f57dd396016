// Products of one left factor with several weights become one product with a wider weight, as for Q, K and V. A gate
// and the value that it scales get alternating columns, so that one thread has both: see `kernels::Group::pair`.
#include <algorithm>
#include <set>

#include "graph/quantized.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace pumice::passes {
namespace {

using Values = std::vector<Value>;

Value join_known(const Values& parts, int axis, bool alternates) {
  if (!alternates) return concat(parts, axis);
  Shape shape = parts[0].shape();
  shape[axis] = shape[axis] * 2;
  return reshape(concat({unsqueeze(parts[0], axis + 1), unsqueeze(parts[1], axis + 1)}, axis + 1), shape);
}

/// The dimension of a view's source that is the view's own `axis`, whole and by itself.
std::optional<int> source_axis(const Value& x, int axis) {
  if (!is_plain_view(x)) return std::nullopt;
  const Index& index = x.node().as<op::View>()->index;
  const auto found = std::ranges::find(index, axes_of(x.shape())[axis]);
  const auto varying =
      std::ranges::count_if(index, [&](const Expr& position) { return position.has(AtomKind::axis, axis); });
  if (found == index.end() || varying != 1) return std::nullopt;
  const auto source = static_cast<int>(found - index.begin());
  return x.operand(0).size(source) == x.size(axis) ? std::optional(source) : std::nullopt;
}

/// Joins quantized weights beneath their dequantization, which must be alike. Scales stay as small as they were.
std::optional<Value> join_alike(const Values& parts, int axis, bool alternates) {
  const Node& first = parts[0].node();
  const auto all = [&](const auto& holds) { return std::ranges::all_of(parts, holds); };
  Shape shape = first.shape;
  shape[axis] = 0;
  for (const Value& part : parts) shape[axis] = shape[axis] + part.size(axis);
  const auto fits = [&](const Value& part) {
    Shape own = part.shape();
    if (own.size() == shape.size()) own[axis] = shape[axis];
    return own == shape && part.dtype() == first.dtype;
  };
  if (!all(fits)) return std::nullopt;
  const bool are_same_op = all([&](const Value& part) { return part.node().op == first.op; });
  if (first.is<op::Fill>() && are_same_op)
    return fill(*parts[0].graph, first.as<op::Fill>()->value, first.dtype, shape);
  const auto operands = [&](int position) {
    Values found;
    for (const Value& part : parts) found.push_back(part.operand(position));
    return found;
  };
  // The maps, with one position along the axis.
  const auto across = [&](const Value& part) {
    Index index = axes_of(part.shape());
    index[axis] = 0;
    return compose(part.node().as<op::View>()->index, index);
  };
  const std::optional<int> inner = source_axis(parts[0], axis);
  if (inner &&
      all([&](const Value& part) { return source_axis(part, axis) == inner && across(part) == across(parts[0]); })) {
    const std::optional<Value> source = join_alike(operands(0), *inner, alternates);
    op::View map{across(parts[0])};
    map.index[*inner] = axes_of(shape)[axis];
    return source ? std::optional(view(*source, shape, std::move(map))) : std::nullopt;
  }
  if (std::ranges::none_of(parts, is_packed_weight)) {
    // A scale for a whole tensor would become one for each element.
    const bool is_small = std::ranges::any_of(parts, [](const Value& part) {
      return part.node().is<op::Fill>() ||
             (part.node().is<op::View>() &&
              !proves_less_equal(element_count(part.shape()), element_count(part.operand(0).shape())));
    });
    return is_small ? std::nullopt : std::optional(join_known(parts, axis, alternates));
  }
  if (!are_same_op || !first.is<op::Elementwise, op::Packed>()) return std::nullopt;
  Values joined;
  for (int position = 0; position < std::ssize(first.inputs); ++position) {
    const std::optional<Value> operand = join_alike(operands(position), axis, alternates);
    if (!operand) return std::nullopt;
    joined.push_back(*operand);
  }
  return add_node(*parts[0].graph, first.op, joined, first.dtype, shape);
}

class Merger {
 public:
  Merger(Graph& graph, const Capabilities& capabilities, const PrecisionOptions& precision)
      : graph_(graph),
        readers_(graph),
        most_elements_(static_cast<int64_t>(std::min<uint64_t>(capabilities.max_binding_bytes, 1U << 30U) /
                                            (precision.half ? 2 : 4))) {
    for (NodeId id = 0, end = graph.size(); id < end; ++id) {
      const Value product{&graph, id};
      if (!graph[id].is<op::Matmul>() || readers_.is_constant(product) || precision.keeps(graph[id])) continue;
      const std::optional<Value> weight = weight_of(product, readers_);
      if (weight && is_exclusive(product.operand(1), readers_))
        siblings_[{graph[id].inputs[0], graph[id].as<op::Matmul>()->has_centered_columns}].push_back(
            {product, *weight});
    }
  }

  std::map<NodeId, NodeId> run() {
    for (auto& [left, products] : siblings_) {
      if (products.size() == 2 && meet(products[0].product, products[1].product)) {
        merge_pair(products);
        continue;
      }
      std::erase_if(products, [&](const Sibling& sibling) { return !is_only_viewed(sibling); });
      if (products.size() > 1) merge_side_by_side(products);
    }
    return std::move(replacements_);
  }

 private:
  struct Sibling {
    Value product, weight;
  };

  /// Whether elementwise work turns the two into one value.
  bool meet(const Value& a, const Value& b) const {
    constexpr int longest = 48;
    if (a.shape() != b.shape()) return false;
    std::set<NodeId> pending;
    for (const Value& product : {a, b}) {
      const std::optional<Value> next = readers_.only_one_of(product);
      pending.insert(next && unshaped(*next).id == product.id ? next->id : product.id);
    }
    const std::set<NodeId> starts = pending;
    for (int steps = 0; steps < longest; ++steps) {
      const Value next{&graph_, pending.extract(pending.begin()).value()};
      if (!starts.contains(next.id) && !next.node().is<op::Elementwise>()) return false;
      if (pending.empty()) return true;
      if (readers_.is_root(next)) return false;
      pending.insert(readers_.of(next).begin(), readers_.of(next).end());
    }
    return false;
  }

  /// Whether the product has no epilogue to lose: all work after its bias can be done by its readers as they load.
  bool is_only_viewed(const Sibling& sibling) const {
    if (sibling.weight.size(1).divisor() % 8 != 0) return false;
    Value result = with_bias(sibling.product, readers_).result;
    if (const std::optional<Value> next = readers_.only_one_of(result);
        next && next->node().is(Function::mul) && number_in(next->operand(1)))
      result = *next;
    return !readers_.is_root(result) && std::ranges::all_of(readers_.of(result), [&](NodeId id) {
      const auto is_concat = [&](NodeId reader) { return graph_[reader].is<op::Concat>(); };
      const Value reader{&graph_, id};
      if (graph_[id].is<op::Attention>()) return true;
      const bool is_moved = graph_[id].is<op::View>() && graph_[id].as<op::View>()->inverse;
      return graph_[id].is<op::View>() && !readers_.is_root(reader) &&
             !(is_moved && std::ranges::any_of(readers_.of(reader), is_concat));
    });
  }

  std::optional<Value> merged_product(const std::vector<Sibling>& siblings, bool alternates) {
    Values weights;
    int64_t elements = 0;
    graph_.current_origin = siblings[0].product.node().origin;
    for (const Sibling& sibling : siblings) {
      weights.push_back(transpose(sibling.weight, 0, 1));
      elements += element_count(sibling.weight.shape()).value();
    }
    const std::optional<Value> weight = elements <= most_elements_ ? join_alike(weights, 0, alternates) : std::nullopt;
    if (!weight) return std::nullopt;
    const Value& first = siblings[0].product;
    return matmul(first.operand(0), transpose(*weight, 0, 1), *first.node().as<op::Matmul>());
  }

  void merge_pair(const std::vector<Sibling>& pair) {
    const std::optional<Value> merged = merged_product(pair, true);
    for (int i = 0; merged && i < 2; ++i)
      replacements_[pair[i].product.id] = slice(*merged, merged->rank() - 1, i, pair[i].product.size(-1), 2).id;
  }

  void merge_side_by_side(const std::vector<Sibling>& siblings) {
    std::optional<Value> merged = merged_product(siblings, false);
    if (!merged) return;
    Values biases;
    bool has_bias = false;
    for (const Sibling& sibling : siblings) {
      const std::optional<Value> bias = with_bias(sibling.product, readers_).bias;
      has_bias = has_bias || bias;
      biases.push_back(bias ? *bias : fill(graph_, -0.0, merged->dtype(), {sibling.product.size(-1)}));
    }
    if (has_bias) merged = *merged + concat(biases, 0);
    Expr first = 0;
    for (const Sibling& sibling : siblings) {
      const Expr& columns = sibling.product.size(-1);
      replacements_[with_bias(sibling.product, readers_).result.id] =
          slice(*merged, merged->rank() - 1, first, columns).id;
      first = first + columns;
    }
  }

  Graph& graph_;
  Readers readers_;
  int64_t most_elements_;
  std::map<std::pair<NodeId, bool>, std::vector<Sibling>> siblings_;
  std::map<NodeId, NodeId> replacements_;
};

}  // namespace

Graph merge_products(Graph graph, const Capabilities& capabilities, const PrecisionOptions& precision) {
  const std::map<NodeId, NodeId> replacements = Merger(graph, capabilities, precision).run();
  return replace_nodes(graph, replacements);
}

}  // namespace pumice::passes
