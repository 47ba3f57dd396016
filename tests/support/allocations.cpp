#include "support/allocations.h"

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>

namespace {

thread_local size_t allocations = 0;
std::atomic<size_t> held = 0, peak = 0, base = 0;

}  // namespace

void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  void* memory = std::malloc(size > 0 ? size : 1);
  const size_t now = held += malloc_usable_size(memory);
  for (size_t seen = peak; seen < now && !peak.compare_exchange_weak(seen, now);) {
  }
  return memory;
}

void* operator new(size_t size) {
  void* memory = operator new(size, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept {
  held -= malloc_usable_size(memory);
  std::free(memory);
}

void operator delete(void* memory, size_t /*size*/) noexcept { operator delete(memory); }

namespace pumice::test {

size_t allocations_of_this_thread() { return allocations; }

size_t take_peak_growth() {
  const size_t now = held;
  return peak.exchange(now) - base.exchange(now);
}

}  // namespace pumice::test
