// The host's share of a run: moving bytes into and out of mapped buffers, without starting threads or faulting pages.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "pumice/tensor.h"

namespace pumice::engine {

/// `memcpy`, helped by a few waiting threads when there is enough to copy. One thread calls it at a time.
class Copier {
 public:
  Copier() = default;
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  ~Copier();

  void copy(std::byte* to, const std::byte* from, size_t size);

 private:
  struct Job {
    std::byte* to;
    const std::byte* from;
    size_t size;
    std::atomic<size_t> claimed = 0, copied = 0;

    void work();
  };
  void start_helpers();
  void help();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::shared_ptr<Job> job_;
  bool stopping_ = false;
  std::vector<std::thread> helpers_;
};

/// Memory for one output. A large block is used again once the caller has let go of it.
class OutputPool {
 public:
  Tensor take(DType dtype, const std::vector<int64_t>& shape, size_t size);

 private:
  std::vector<std::shared_ptr<const Tensor>> blocks_;
};

}  // namespace pumice::engine
