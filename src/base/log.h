// Messages for the host's callback. The library itself never prints.
#pragma once

#include <fmt/core.h>

#include <chrono>
#include <memory>
#include <mutex>

#include "pumice/device.h"

namespace pumice {

/// Copies share one lock, so the callback is never entered twice at once.
class Log {
 public:
  Log() = default;
  explicit Log(LogCallback callback) : callback_(std::move(callback)), mutex_(std::make_shared<std::mutex>()) {}

  template <class... Args>
  void operator()(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const {
    if (!callback_) return;
    const std::string message = fmt::vformat(format, fmt::make_format_args(args...));
    const std::lock_guard lock(*mutex_);
    callback_(level, message);
  }

 private:
  LogCallback callback_;
  std::shared_ptr<std::mutex> mutex_;
};

class Stopwatch {
 public:
  double milliseconds() const { return std::chrono::duration<double, std::milli>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace pumice
