#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "base/lifetime.h"

namespace pumice {

void parallel_for(int64_t count, const std::function<void(int64_t)>& work) {
  thread_local bool nested = false;
  const auto step = [&](int64_t i) {
    throw_if_stopping();
    work(i);
  };
  const int64_t threads = nested || count < 2 ? 1 : std::min<int64_t>(count, std::thread::hardware_concurrency());
  if (threads <= 1) {
    for (int64_t i = 0; i < count; ++i) step(i);
    return;
  }
  std::atomic<int64_t> next = 0;
  std::exception_ptr failure;
  std::once_flag failed;
  const auto drain = [&] {
    nested = true;
    try {
      for (int64_t i = next++; i < count; i = next++) step(i);
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
    nested = false;
  };
  std::vector<std::thread> helpers;
  helpers.reserve(threads);
  try {
    for (int64_t i = 1; i < threads; ++i) helpers.emplace_back(drain);
  } catch (const std::system_error&) {
    // The threads that did start, and this one, still do all the work.
  }
  drain();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pumice
