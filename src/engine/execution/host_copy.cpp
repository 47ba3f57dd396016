#include "engine/execution/host_copy.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/half.h"

#if defined(__x86_64__) && defined(__GNUC__) && !defined(_MSC_VER)
#include <immintrin.h>
#define PUMICE_F16C
#endif

namespace pumice::engine {
namespace {

/// Below this, one core is done about when a sleeping thread would wake.
constexpr size_t smallest_shared_copy = size_t{1} << 20U;
constexpr size_t smallest_copy_for_spinners = size_t{256} << 10U;
constexpr std::chrono::milliseconds longest_spin(8);
constexpr size_t chunk_bytes = size_t{32} << 10U;
constexpr unsigned most_helpers = 5;

/// Returns how many it has done.
#ifdef PUMICE_F16C
__attribute__((target("avx,f16c"))) size_t round_in_vectors(const float* from, size_t count, uint16_t* to) {
  size_t done = 0;
  for (; done + 8 <= count; done += 8)
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm256_cvtps_ph(_mm256_loadu_ps(from + done), _MM_FROUND_TO_NEAREST_INT));
  return done;
}
#else
size_t round_in_vectors(const float* /*from*/, size_t /*count*/, uint16_t* /*to*/) { return 0; }
#endif

}  // namespace

bool can_round_quickly() {
#ifdef PUMICE_F16C
  // Every processor with AVX2 has F16C, which older compilers cannot ask about.
  return __builtin_cpu_supports("avx2") != 0;
#else
  return false;
#endif
}

void Copier::Span::copy(size_t start, size_t count) const {
  if (!rounds) {
    std::copy_n(from + start, count, to + start);
    return;
  }
  const auto* floats = reinterpret_cast<const float*>(from + 2 * start);
  auto* halves = reinterpret_cast<uint16_t*>(to + start);
  for (size_t i = round_in_vectors(floats, count / 2, halves); i < count / 2; ++i) halves[i] = float_to_f16(floats[i]);
}

Copier::~Copier() {
  post(nullptr);
  for (std::thread& helper : helpers_) helper.join();
}

bool Copier::Job::copy_a_chunk() {
  const size_t chunk = claimed++;
  if (chunk >= is_copied.size()) return false;
  const size_t start = chunk * chunk_bytes;
  span.copy(start, std::min(chunk_bytes, span.size - start));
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

void Copier::post(std::shared_ptr<Job> job) {
  {
    const std::lock_guard lock(mutex_);
    std::swap(job_, job);
    ++job_count_;
  }
  wake_.notify_all();
}

void Copier::help() {
  for (uint64_t seen = 0;;) {
    std::unique_lock lock(mutex_, std::defer_lock);
    // The lock is held for moments, and to sleep on it would undo the spinning.
    while (!lock.try_lock()) {
    }
    wake_.wait(lock, [&] { return job_count_ != seen; });
    seen = job_count_;
    const std::shared_ptr<Job> job = job_;
    lock.unlock();
    if (!job) return;
    while (job->copy_a_chunk()) {
    }
    while (job_count_ == seen && Clock::now() < job->spin_until) {
    }
  }
}

void Copier::copy(const Span& span, const std::function<void(size_t)>& on_progress) {
  const size_t size = span.size;
  const size_t read = span.rounds ? 2 * size : size;
  const Clock::time_point now = Clock::now();
  const bool spins = spins_ && read >= smallest_copy_for_spinners;
  if (read < smallest_shared_copy && !spins) {
    span.copy(0, size);
    return on_progress(size);
  }
  if (!job_) start_helpers();
  const std::shared_ptr<Job> job(
      new Job{span, std::vector<std::atomic<bool>>((size - 1) / chunk_bytes + 1), spins ? now + longest_spin : now});
  post(job);
  // The helpers read the caller's memory, so no error may end this early.
  std::exception_ptr failure;
  for (size_t done = 0; done < job->is_copied.size();) {
    if (!job->is_copied[done]) {
      if (!job->copy_a_chunk() && !spins) std::this_thread::yield();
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
