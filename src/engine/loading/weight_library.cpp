#include "engine/loading/weight_library.h"

#include <algorithm>
#include <unordered_map>

#include "graph/interner.h"

namespace pumice::engine {
namespace {

/// A smaller weight is not worth keeping another model's buffer for.
constexpr uint64_t smallest_loan = uint64_t{64} << 10U;

}  // namespace

void WeightLibrary::offer(const plan::Program& program, const std::vector<vulkan::Buffer>& buffers) {
  const std::lock_guard lock(mutex_);
  offers_.emplace_back(&program, buffers);
}

void WeightLibrary::withdraw(const plan::Program& program) {
  const std::lock_guard lock(mutex_);
  std::erase_if(offers_, [&](const auto& offer) { return offer.first == &program; });
}

Loan WeightLibrary::borrow(const Graph& graph, const std::vector<NodeId>& weights) {
  const std::lock_guard lock(mutex_);
  Graph all;
  std::unordered_map<NodeId, std::pair<const vulkan::Buffer*, plan::Region>> on_offer;
  for (const auto& [program, buffers] : offers_) {
    Interner intern(program->graph(), all);
    for (const auto& [id, region] : program->weight_regions()) {
      if (region.size >= smallest_loan) on_offer.try_emplace(intern(id), &buffers.at(region.buffer), region);
    }
  }
  Loan loan;
  if (on_offer.empty()) return loan;
  Interner intern(graph, all);
  for (const NodeId id : weights) {
    const auto found = on_offer.find(intern(id));
    if (found == on_offer.end()) continue;
    const vulkan::Buffer& buffer = *found->second.first;
    plan::Region region = found->second.second;
    region.buffer = std::ranges::find(loan.buffers, buffer.handle(), &vulkan::Buffer::handle) - loan.buffers.begin();
    if (region.buffer == loan.buffers.size()) {
      loan.buffers.push_back(buffer);
      loan.places.buffers.push_back(buffer.size());
      loan.unused_bytes += buffer.size();
    }
    loan.places.regions[id] = region;
    loan.unused_bytes -= region.size;
  }
  return loan;
}

}  // namespace pumice::engine
