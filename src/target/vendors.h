// What each vendor's file provides.
#pragma once

#include "target/gpus.h"

namespace pumice::vendors {

struct Vendor {
  bool (*makes)(const GpuIdentity&);
  GpuFamily (*family)(const GpuIdentity&);
  void (*apply_quirks)(Capabilities&, const GpuIdentity&);
  /// As Mesa's drivers report them, with a typical number of units.
  std::vector<NamedGpu> (*named)();
};

extern const Vendor adreno, amd, apple, intel, mali, nvidia, software;

/// What the GPUs of the last years all have: subgroups of this size, 8- and 16-bit types, and 32 KiB of shared memory.
Capabilities recent_gpu(const GpuFamily& family, uint32_t subgroup_size);

}  // namespace pumice::vendors
