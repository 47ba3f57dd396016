// NumPy's .npy files.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "fuzzing.h"
#include "pumice/npy.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size)) std::abort();
  return pumice::fuzz::survives([] { pumice::read_npy("/proc/self/fd/" + std::to_string(file)); });
}
