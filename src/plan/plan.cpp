#include "plan/plan.h"

#include "base/hash.h"

namespace pumice::plan {

std::shared_ptr<const Module> seal(Module module) {
  for (const uint32_t word : module.words) module.hash = hash_mix(module.hash, word);
  return std::make_shared<const Module>(std::move(module));
}

}  // namespace pumice::plan
