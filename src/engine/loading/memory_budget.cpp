#include "engine/loading/memory_budget.h"

#include "base/error.h"
#include "engine/loading/plan_report.h"

namespace pumice::engine {

void MemoryBudget::require(const plan::Plan& plan, uint64_t bytes) const {
  const uint64_t limit = options_.memory_limit;
  if (limit == 0) return;
  const uint64_t needed = *model_bytes_ - own_bytes_ + bytes;
  if (needed <= limit) return;
  fail(ErrorKind::out_of_memory, "the model needs {} of device memory, and the limit is {}: {}. Raise the limit{}",
       describe_bytes(needed), describe_bytes(limit), describe_memory(plan),
       options_.precision == Precision::fp16 ? " or use smaller inputs" : ", or use fp16 or smaller inputs");
}

void MemoryBudget::claim(uint64_t bytes) {
  *model_bytes_ = *model_bytes_ - own_bytes_ + bytes;
  own_bytes_ = bytes;
}

}  // namespace pumice::engine
