#include "engine/loading/size_sweep.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/order.h"
#include "graph/data_sizes.h"

namespace pumice::engine {
namespace {

constexpr double most_plans = 2048;

/// At most `count` values.
std::set<int64_t> spread_over(const Range& range, int64_t count) {
  const auto span = static_cast<double>(range.high - range.low + 1);
  std::set<int64_t> values;
  int64_t offset = 0;
  for (int64_t left = count - 1; left > 0 && range.low + offset < range.high; --left) {
    values.insert(range.low + offset);
    const auto reached = static_cast<double>(offset + 1);
    const bool all_fit = span - reached <= static_cast<double>(left);
    const auto step = static_cast<int64_t>(reached * (std::pow(span / reached, 1 / static_cast<double>(left)) - 1));
    offset += all_fit ? 1 : std::max<int64_t>(step, 1);
  }
  values.insert(range.high);
  return values;
}

bool is_possible(const Graph& graph, const SymbolValues& symbols, const SymbolSet& unused) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (std::ranges::any_of(graph[id].shape, [&](const Expr& size) { return size.evaluate(symbols) < 0; }))
      return false;
  }
  return std::ranges::all_of(graph.guards, [&](const Guard& guard) {
    return mentions(guard.holds, unused) || guard.holds.evaluate(symbols) != 0;
  });
}

}  // namespace

std::vector<SymbolValues> sizes_within(const Graph& graph, const std::vector<Range>& ranges) {
  SymbolSet unused = mentioned_symbols(graph);
  unused.flip();
  std::vector<int> swept;
  for (int id = 0; id < std::ssize(unused); ++id) {
    if (!unused[id]) swept.push_back(id);
  }
  // Short ranges go first, and leave their spare share to the long ones.
  sort_by(swept, [&](int id) { return static_cast<double>(ranges[id].high - ranges[id].low); });
  std::vector<SymbolValues> points{graph.hints()};
  for (size_t i = 0; i < swept.size(); ++i) {
    const double share =
        std::pow(most_plans / static_cast<double>(points.size()), 1 / static_cast<double>(swept.size() - i));
    std::vector<SymbolValues> more;
    for (const int64_t value : spread_over(ranges[swept[i]], static_cast<int64_t>(share))) {
      for (const SymbolValues& point : points) more.emplace_back(point)[swept[i]] = value;
    }
    points = std::move(more);
  }
  std::erase_if(points, [&](const SymbolValues& symbols) { return !is_possible(graph, symbols, unused); });
  return points;
}

}  // namespace pumice::engine
