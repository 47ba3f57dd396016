#include "engine/execution/host_copy.h"

#include <algorithm>
#include <system_error>

namespace pumice::engine {
namespace {

/// Below this, one core is done about when a sleeping thread would wake.
constexpr size_t smallest_shared_copy = size_t{1} << 20U;
constexpr size_t chunk_bytes = size_t{128} << 10U;
constexpr unsigned most_helpers = 5;

}  // namespace

Copier::~Copier() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

bool Copier::Job::copy_a_chunk() {
  const size_t chunk = claimed++;
  if (chunk >= is_copied.size()) return false;
  const size_t start = chunk * chunk_bytes;
  std::copy_n(from + start, std::min(chunk_bytes, size - start), to + start);
  // Also drains the write-combining buffers, which hold what goes straight to a device.
  is_copied[chunk] = true;
  return true;
}

void Copier::start_helpers() {
  const unsigned count = std::min(most_helpers, std::thread::hardware_concurrency() / 2);
  try {
    while (helpers_.size() < count) helpers_.emplace_back([this] { help(); });
  } catch (const std::system_error&) {
    // The caller copies whatever no helper does.
  }
}

void Copier::help() {
  std::shared_ptr<Job> job;
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopping_ || job_ != job; });
    if (stopping_) return;
    job = job_;
    lock.unlock();
    while (job->copy_a_chunk()) {
    }
  }
}

void Copier::copy(std::byte* to, const std::byte* from, size_t size, const std::function<void(size_t)>& on_progress) {
  if (size < smallest_shared_copy) {
    std::copy_n(from, size, to);
    return on_progress(size);
  }
  if (!job_) start_helpers();
  const std::shared_ptr<Job> job(new Job{to, from, size, std::vector<std::atomic<bool>>((size - 1) / chunk_bytes + 1)});
  {
    const std::lock_guard lock(mutex_);
    job_ = job;
  }
  wake_.notify_all();
  // The helpers read the caller's memory, so no error may end this early.
  std::exception_ptr failure;
  for (size_t done = 0; done < job->is_copied.size();) {
    if (!job->is_copied[done]) {
      if (!job->copy_a_chunk()) std::this_thread::yield();
      continue;
    }
    while (done < job->is_copied.size() && job->is_copied[done]) ++done;
    try {
      if (!failure) on_progress(std::min(size, done * chunk_bytes));
    } catch (...) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pumice::engine
