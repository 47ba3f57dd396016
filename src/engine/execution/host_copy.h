// The host's share of a run: moving bytes into and out of mapped buffers, without starting threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace pumice::engine {

/// `memcpy`, helped by a few waiting threads when there is enough to copy. One thread calls it at a time.
class Copier {
 public:
  Copier() = default;
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  ~Copier();

  /// `on_progress` is told, on the calling thread, how many bytes from the start are there, and last of all `size`.
  void copy(std::byte* to, const std::byte* from, size_t size, const std::function<void(size_t)>& on_progress = [](size_t) {});

 private:
  struct Job {
    std::byte* to;
    const std::byte* from;
    size_t size;
    std::vector<std::atomic<bool>> is_copied;  ///< For each chunk.
    std::atomic<size_t> claimed = 0;

    /// False if none is left.
    bool copy_a_chunk();
  };
  void start_helpers();
  void help();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::shared_ptr<Job> job_;
  bool stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace pumice::engine
