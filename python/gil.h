// Taking and releasing the GIL, in ways that survive the interpreter's shutdown beside a daemon thread.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <thread>

namespace pumice::python {

/// For work that may wait for the GIL. Before 3.14, a finalizing Python ends such a thread with `pthread_exit`, whose
/// unwinding aborts the process in the first noexcept frame. So the thread sleeps instead, as it does from 3.14.
template <class Work>
[[gnu::noinline]] void without_thread_exit(const Work& work) {
  struct Guard {
    ~Guard() {
      while (!has_returned && std::uncaught_exceptions() == exceptions)
        std::this_thread::sleep_for(std::chrono::hours(1));
    }
    int exceptions = std::uncaught_exceptions();
    bool has_returned = false;
  } guard;
  work();
  guard.has_returned = true;
}

/// Releases the GIL, which the callbacks of any thread may need meanwhile.
class Released {
 public:
  Released() = default;
  Released(const Released&) = delete;
  Released& operator=(const Released&) = delete;
  ~Released() {
    without_thread_exit([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// A Python function that any thread may call, copy and destroy.
class Callback {
 public:
  explicit Callback(nanobind::handle function)
      : function_(function.inc_ref().ptr(), [](PyObject* object) { enter([&] { Py_DECREF(object); }); }) {}

  /// Calls `use(function)` with the GIL, unless `end_all` was called.
  template <class Use>
  void operator()(const Use& use) const {
    enter([&] { use(nanobind::handle(function_.get())); });
  }

  /// For `atexit`. A thread that slept in a callback would hold up the library's own handling of `exit`.
  static void end_all() {
    has_ended = true;
    const Released released;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    while (running > 0 && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  template <class Work>
  static void enter(const Work& work) {
    struct Counted {
      Counted() { ++running; }
      ~Counted() { --running; }
    } const counted;
    if (has_ended) return;
    const nanobind::gil_scoped_acquire locked;
    without_thread_exit(work);
  }

  static inline std::atomic<int> running = 0;
  static inline std::atomic<bool> has_ended = false;
  std::shared_ptr<PyObject> function_;
};

}  // namespace pumice::python
