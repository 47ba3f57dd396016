// The plans for the sizes that were used last.
#pragma once

#include <list>
#include <map>

#include "engine/loading/builder.h"
#include "vulkan/recording.h"

namespace pumice::engine {

class PlanCache {
 public:
  struct Entry {
    PlanInstance instance;
    bool is_built = false;
    /// Of a plain run. Its inputs may be halves where the plan's are not.
    plan::Plan transfers;
    std::unique_ptr<vulkan::Recording> recording;
    std::map<int, std::shared_ptr<vulkan::Recording>> of_segment;  ///< By the number of rounds.
  };

  explicit PlanCache(Builder& builder) : builder_(builder) {}

  /// Plans for these sizes if need be, which may evict the entry that was used longest ago.
  Entry& at(const SymbolValues& symbols);
  bool is_built(const SymbolValues& symbols) const;
  std::list<Entry>& entries() { return entries_; }
  void clear();

 private:
  Builder& builder_;
  std::list<Entry> entries_;  ///< The most recently used first.
  std::map<SymbolValues, std::list<Entry>::iterator> by_symbols_;
};

}  // namespace pumice::engine
