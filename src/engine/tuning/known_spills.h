// The kernels that this driver's compiler is known to spill registers in, so that no later load compiles them again.
#pragma once

#include <map>
#include <mutex>

#include "engine/tuning/table_file.h"

namespace pumice::engine {

/// By `Module::hash`, so a plan is the same whether its spills were remembered or found. Thread-safe.
class KnownSpills {
 public:
  KnownSpills(std::string path, Log log);

  /// 0 if none are known.
  uint32_t of(uint64_t module) const;
  void add(const std::map<uint64_t, uint32_t>& spills);

 private:
  void read();

  TableFile file_;
  mutable std::mutex mutex_;
  std::map<std::string, uint32_t> spills_;
};

}  // namespace pumice::engine
