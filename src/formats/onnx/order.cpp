#include "formats/onnx/order.h"

#include <unordered_map>
#include <utility>

#include "formats/onnx/fields.h"

namespace pumice::formats::onnx {
namespace {

constexpr int64_t no_node = -1;

class Sorter {
 public:
  explicit Sorter(Subgraph& graph) : graph_(graph), states_(graph.nodes.size()) {
    makers_[""] = no_node;
    for (const Port& input : graph.inputs) makers_[input.name] = no_node;
    for (const StoredTensor& initializer : graph.initializers) makers_[initializer.name] = no_node;
    for (int64_t id = 0; id < std::ssize(graph.nodes); ++id) {
      for (const std::string_view name : graph.nodes[id].outputs) {
        if (!name.empty() && !makers_.emplace(name, id).second) damaged(fmt::format("'{}' is defined twice", name));
      }
    }
  }

  void run() {
    for (const Port& output : graph_.outputs) visit(maker_of(output.name));
    // The second walk keeps the file's order wherever that will do.
    const std::vector<State> reached = std::exchange(states_, std::vector<State>(states_.size()));
    order_.clear();
    for (int64_t id = 0; id < std::ssize(reached); ++id) visit(reached[id] == State::done ? id : no_node);
    std::vector<Node> nodes;
    nodes.reserve(order_.size());
    for (const int64_t id : order_) nodes.push_back(std::move(graph_.nodes[id]));
    graph_.nodes = std::move(nodes);
  }

 private:
  enum class State : uint8_t { unseen, open, done };

  int64_t maker_of(std::string_view name) {
    const auto [entry, is_new] = makers_.emplace(name, no_node);
    if (is_new) graph_.captured.push_back(name);
    return entry->second;
  }

  void visit(int64_t root) {
    std::vector<int64_t> pending;
    const auto push = [&](int64_t id) {
      if (id != no_node && states_[id] == State::open) damaged("its nodes form a cycle");
      if (id != no_node && states_[id] == State::unseen) pending.push_back(id);
    };
    for (push(root); !pending.empty();) {
      const int64_t id = pending.back();
      if (states_[id] != State::unseen) {
        if (std::exchange(states_[id], State::done) == State::open) order_.push_back(id);
        pending.pop_back();
        continue;
      }
      states_[id] = State::open;
      for (const std::string_view name : graph_.nodes[id].inputs) push(maker_of(name));
      for (const Attribute& attribute : graph_.nodes[id].attributes) {
        if (!attribute.graph) continue;
        for (const std::string_view name : attribute.graph->captured) push(maker_of(name));
      }
    }
  }

  Subgraph& graph_;
  std::unordered_map<std::string_view, int64_t> makers_;
  std::vector<State> states_;
  std::vector<int64_t> order_;
};

}  // namespace

void put_in_order(Subgraph& graph) { Sorter(graph).run(); }

}  // namespace pumice::formats::onnx
