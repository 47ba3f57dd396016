#include "engine/checking/keep_search.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/order.h"
#include "passes/precision.h"

namespace pumice::engine {
namespace {

using Names = std::vector<std::string>;

constexpr int most_trials = 40;
/// More paths than this are better told by the name that they share.
constexpr size_t most_paths = 3;

/// The end of a path, from its last name that is no index. Like layers of all blocks share it.
std::string last_name(const std::string& path) {
  const size_t letter = path.find_last_not_of("0123456789.");
  const size_t dot = letter == std::string::npos ? letter : path.rfind('.', letter);
  return dot == std::string::npos ? path : path.substr(dot + 1);
}

/// By how many of `paths` each covers, the most first, so that a parent is dropped before its children.
Names widest_first(const std::set<std::string>& names, const std::set<std::string>& paths) {
  std::map<std::string, int64_t> covered;
  for (const std::string& name : names)
    covered[name] =
        std::ranges::count_if(paths, [&](const std::string& path) { return passes::is_within(path, name); });
  Names sorted(names.begin(), names.end());
  sort_by(sorted, [&](const std::string& name) { return -covered[name]; });
  return sorted;
}

/// Drops the first `count` of `kept` from `first` on if the model stays right, and otherwise each half of them in turn.
/// Returns how many of them remain.
size_t drop_needless(Names& kept, size_t first, size_t count, const KeepTrial& is_right) {
  Names fewer = kept;
  const auto begin = fewer.begin() + static_cast<ptrdiff_t>(first);
  fewer.erase(begin, begin + static_cast<ptrdiff_t>(count));
  if (!fewer.empty() && is_right(fewer)) {
    kept = std::move(fewer);
    return 0;
  }
  if (count == 1) return 1;
  const size_t left = drop_needless(kept, first, count / 2, is_right);
  return left + drop_needless(kept, first + left, count - count / 2, is_right);
}

}  // namespace

std::vector<std::string> find_modules_to_keep(const Graph& graph, const KeepTrial& is_right) {
  const std::vector<bool> known = graph.known_at_load();
  std::set<std::string> paths;
  std::set<std::string> names;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (known[id] || node.inputs.empty() || node.origin.empty()) continue;
    paths.insert(node.origin);
    names.insert(last_name(node.origin));
  }
  int trials = 0;
  const KeepTrial within_budget = [&](const Names& modules) { return trials++ < most_trials && is_right(modules); };
  Names kept = widest_first(names, paths);
  if (kept.empty() || !within_budget(kept)) return {};
  drop_needless(kept, 0, kept.size(), within_budget);

  std::set<std::string> covered = paths;
  std::erase_if(covered, [&](const std::string& path) {
    return std::ranges::none_of(kept, [&](const std::string& name) { return passes::is_within(path, name); });
  });
  Names exact = widest_first(covered, paths);
  if (exact.size() > kept.size()) drop_needless(exact, 0, exact.size(), within_budget);
  return exact.size() <= std::max(most_paths, kept.size()) ? exact : kept;
}

}  // namespace pumice::engine
