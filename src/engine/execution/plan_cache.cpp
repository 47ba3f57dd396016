#include "engine/execution/plan_cache.h"

namespace pumice::engine {
namespace {

/// Enough for every length of a typical text encoder.
constexpr size_t most_cached_plans = 512;

}  // namespace

PlanCache::Entry& PlanCache::at(const SymbolValues& symbols) {
  if (const auto found = by_symbols_.find(symbols); found != by_symbols_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    return entries_.front();
  }
  if (entries_.size() == most_cached_plans) {
    by_symbols_.erase(entries_.back().instance.symbols);
    entries_.pop_back();
  }
  entries_.push_front({builder_.instantiate(symbols)});
  by_symbols_[symbols] = entries_.begin();
  return entries_.front();
}

bool PlanCache::is_built(const SymbolValues& symbols) const {
  const auto found = by_symbols_.find(symbols);
  return found != by_symbols_.end() && found->second->is_built;
}

void PlanCache::clear() {
  by_symbols_.clear();
  entries_.clear();
}

}  // namespace pumice::engine
