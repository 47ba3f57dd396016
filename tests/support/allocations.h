#pragma once

#include <cstddef>

namespace pumice::test {

/// How often this thread has called `operator new`.
size_t allocations_of_this_thread();
/// The most bytes that were held through `operator new` at once since the last call, beyond those held at that call.
size_t take_peak_growth();

}  // namespace pumice::test
