// All state here is atomic, with no lock and no destructor, so that it stays valid in a forked child and during exit.
#include "base/lifetime.h"

#include <atomic>
#include <bit>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/system.h"

namespace pumice {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A call that ignores cancellation for this long is stuck in a callback or in the driver.
constexpr auto longest_stop = 10s;
/// A process that is still there after this long is taken to be joining the held thread, which is then let go.
constexpr auto longest_hold = 5s;

std::atomic<int> busy_count = 0;
std::atomic<bool> stopping = false;
std::atomic<bool> has_stuck_call = false;
std::atomic<Clock::time_point> hold_until{};
std::atomic<uint32_t> forks = 0;
std::atomic<uint32_t> children = 0;
std::atomic<bool> forked_during_call = false;
std::atomic<bool> spares_children = false;
thread_local int call_depth = 0;
thread_local bool is_exiting_thread = false;

int own_count() { return call_depth > 0 ? 1 : 0; }

bool is_held() {
  const Clock::time_point end = hold_until;
  return end != Clock::time_point() && !is_exiting_thread && Clock::now() < end;
}

void wait_while_held() {
  while (is_held()) std::this_thread::sleep_for(20ms);
}

/// Cancels the calls of all other threads, and waits for them to leave the library. This thread may still call it.
void stop_for_exit() {
  is_exiting_thread = true;
  const Clock::time_point deadline = Clock::now() + longest_stop;
  hold_until = deadline + longest_hold;
  stopping = true;
  while (busy_count > own_count() && !has_stuck_call) {
    std::this_thread::sleep_for(1ms);
    has_stuck_call = Clock::now() > deadline;
  }
  stopping = false;
  hold_until = Clock::now() + longest_hold;
}

void enter_child() {
  ++forks;
  if (busy_count.exchange(own_count()) > 0) forked_during_call = true;
  if (spares_children) skip_earlier_exit_handlers();
}

/// Exit handlers run latest first, and drivers add theirs as they warm up. So ours is added again, ever more rarely.
void watch_process() {
  static std::atomic<uint64_t> occasions = 0;
  const uint64_t occasion = ++occasions;
  if (occasion == 1) call_at_fork([] { ++children; }, enter_child);
  if (std::has_single_bit(occasion)) call_at_exit(stop_for_exit);
}

[[maybe_unused]] const bool stops_early = call_first_at_exit(stop_for_exit);

}  // namespace

Busy::Busy() { ++busy_count; }
Busy::~Busy() { --busy_count; }

HostCall::HostCall() {
  if (call_depth++ > 0) return;
  // Counting comes before looking, so that `stop_for_exit` sees this call or this call sees it.
  for (++busy_count; is_held(); ++busy_count) {
    --busy_count;
    wait_while_held();
  }
  watch_process();
}

HostCall::~HostCall() {
  if (--call_depth > 0) return;
  watch_process();
  --busy_count;
  wait_while_held();
}

bool is_stopping() { return stopping; }

void throw_if_stopping() {
  if (stopping) fail(ErrorKind::cancelled, "cancelled because the process is exiting");
}

uint32_t fork_count() { return forks; }
uint32_t child_count() { return children; }
bool was_forked_during_call() { return forked_during_call; }
void spare_children_exit_handlers() { spares_children = true; }

}  // namespace pumice
