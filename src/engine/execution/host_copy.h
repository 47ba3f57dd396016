// The host's share of a run: moving bytes into and out of mapped buffers, without starting threads.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace pumice::engine {

/// Whether this processor has instructions that round floats to halves.
bool can_round_quickly();

/// `memcpy`, helped by a few waiting threads when there is enough to copy. One thread calls it at a time.
class Copier {
 public:
  Copier() = default;
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  ~Copier();

  /// Whether the helpers spin for a few milliseconds after a copy, as OpenMP's threads do. Waking them can take longer
  /// than the next copy would.
  void set_spinning(bool spins) { spins_ = spins; }
  /// `size` bytes to write. If it `rounds`, those are halves and the source is of floats; it must `can_round_quickly`.
  struct Span {
    std::byte* to;
    const std::byte* from;
    size_t size;
    bool rounds = false;

    void copy(size_t start, size_t count) const;
  };
  /// `on_progress` is told, on the calling thread, how many bytes from the start are there, and last of all `size`.
  void copy(
      const Span& span, const std::function<void(size_t)>& on_progress = [](size_t) {});

 private:
  struct Job {
    Span span;
    std::vector<std::atomic<bool>> is_copied;  ///< For each chunk.
    std::chrono::steady_clock::time_point spin_until;
    std::atomic<size_t> claimed = 0;

    /// False if none is left.
    bool copy_a_chunk();
  };
  void start_helpers();
  /// Null stops the helpers.
  void post(std::shared_ptr<Job> job);
  void help();

  using Clock = std::chrono::steady_clock;
  bool spins_ = false;
  std::atomic<uint64_t> job_count_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::shared_ptr<Job> job_;
  std::vector<std::thread> helpers_;
};

}  // namespace pumice::engine
