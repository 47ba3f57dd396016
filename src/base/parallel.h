#pragma once

#include <cstdint>
#include <functional>

namespace pumice {

/// Calls `work(i)` for each i in [0, count) on all cores, and rethrows the first exception. A call made from inside
/// another one runs on its own thread alone. Throws `ErrorKind::cancelled` if another thread is ending the process.
void parallel_for(int64_t count, const std::function<void(int64_t)>& work);

}  // namespace pumice
