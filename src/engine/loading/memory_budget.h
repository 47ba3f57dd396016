// Holds a model's plans to its memory limit.
#pragma once

#include "plan/plan.h"
#include "pumice/model.h"

namespace pumice::engine {

class MemoryBudget {
 public:
  /// `model_bytes` counts the device memory of all segments that share the limit; null if there is no other.
  MemoryBudget(const ModelOptions& options, uint64_t* model_bytes)
      : options_(options), model_bytes_(model_bytes != nullptr ? model_bytes : &own_bytes_) {}
  MemoryBudget(const MemoryBudget&) = delete;
  MemoryBudget& operator=(const MemoryBudget&) = delete;

  /// Throws `ErrorKind::out_of_memory` unless `plan`, which needs `bytes`, fits in place of what is claimed.
  void require(const plan::Plan& plan, uint64_t bytes) const;
  void claim(uint64_t bytes);
  bool has_claim() const { return own_bytes_ > 0; }

 private:
  const ModelOptions& options_;
  uint64_t own_bytes_ = 0;
  uint64_t* model_bytes_;
};

}  // namespace pumice::engine
