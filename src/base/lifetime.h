// Keeps the library's calls safe across `exit` and `fork`.
//
// At exit, static destructors (ours and the driver's) must not run beside a call on another thread. So those calls are
// cancelled first, and their threads are held until the process is gone.
//
// A forked child has none of the driver's threads. It neither uses nor destroys what the parent opened.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace pumice {

/// Work that an exiting thread waits for.
class Busy {
 public:
  Busy();
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy();
};

/// Spans one call from the host program, outside all locks. While another thread is ending the process, it blocks at
/// either end.
class HostCall {
 public:
  HostCall();
  HostCall(const HostCall&) = delete;
  HostCall& operator=(const HostCall&) = delete;
  ~HostCall();
};

/// Whether an exiting thread is waiting for the calls of others to end.
bool is_stopping();
void throw_if_stopping();

/// The number of forks between the process that first called the library and this one.
uint32_t fork_count();
/// How often this process has forked since then.
uint32_t child_count();
/// Whether a call was running at one of the forks that led here. The locks that it held are never released here.
bool was_forked_during_call();
/// From now on a forked child runs no exit handler that it inherited. Those of Mesa's and NVIDIA's drivers wait for
/// threads that the child lacks, or crash.
void spare_children_exit_handlers();

/// As `std::make_shared`, for what holds a driver's objects: they are destroyed as a `HostCall`, and never in a child.
template <class T, class... Args>
std::shared_ptr<T> make_process_bound(Args&&... args) {
  return {new T(std::forward<Args>(args)...), [forks = fork_count()](T* object) {
            if (forks != fork_count()) return;
            const HostCall call;
            delete object;
          }};
}

}  // namespace pumice
