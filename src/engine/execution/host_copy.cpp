#include "engine/execution/host_copy.h"

#include <algorithm>
#include <system_error>

namespace pumice::engine {
namespace {

/// Below this, one core is done about when a sleeping thread would wake.
constexpr size_t smallest_shared_copy = size_t{1} << 20U;
constexpr size_t chunk_bytes = size_t{128} << 10U;
constexpr unsigned most_helpers = 5;
/// Allocators take blocks of this size straight from the system, at a page fault for each page.
constexpr size_t smallest_pooled_block = size_t{64} << 10U;
/// A caller in a loop still holds the last result while it asks for the next.
constexpr size_t pooled_blocks = 2;

}  // namespace

Copier::~Copier() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void Copier::Job::work() {
  for (size_t start = claimed.fetch_add(chunk_bytes); start < size; start = claimed.fetch_add(chunk_bytes)) {
    const size_t count = std::min(chunk_bytes, size - start);
    std::copy_n(from + start, count, to + start);
    copied += count;
  }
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
    job->work();
  }
}

void Copier::copy(std::byte* to, const std::byte* from, size_t size) {
  if (size < smallest_shared_copy) {
    std::copy_n(from, size, to);
    return;
  }
  if (!job_) start_helpers();
  const std::shared_ptr<Job> job(new Job{to, from, size});
  {
    const std::lock_guard lock(mutex_);
    job_ = job;
  }
  wake_.notify_all();
  job->work();
  while (job->copied < size) std::this_thread::yield();
}

Tensor OutputPool::take(DType dtype, const std::vector<int64_t>& shape, size_t size) {
  if (size < smallest_pooled_block) return Tensor::uninitialized(dtype, shape);
  auto block = std::find_if(blocks_.begin(), blocks_.end(), [&](const auto& held) {
    return held.use_count() == 1 && held->byte_count() >= size && held->byte_count() / 2 <= size;
  });
  // Orders our writes after the last reads of the thread that let go.
  std::atomic_thread_fence(std::memory_order_acquire);
  if (block == blocks_.end()) {
    if (blocks_.size() == pooled_blocks) blocks_.erase(blocks_.begin());
    block = blocks_.insert(blocks_.end(), std::make_shared<const Tensor>(Tensor::uninitialized(dtype, shape)));
  }
  return Tensor::borrow(dtype, shape, (*block)->data(), *block);
}

}  // namespace pumice::engine
