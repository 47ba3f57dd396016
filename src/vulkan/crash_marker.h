// A file that exists while the driver compiles a kernel, so that the next process knows if that compile killed this
// one.
//
// The user may have killed it instead, and other kernels were compiling too. So a kernel is avoided for one start, then
// tried again with no other suspect beside it, and given up for good only if that kills the process as well.
#pragma once

#include <mutex>
#include <string>

#include "base/system.h"
#include "pumice/error.h"

namespace pumice::vulkan {

/// Refuses a kernel for now, but not for good.
class SuspectKernel : public Error {
 public:
  using Error::Error;
  ~SuspectKernel() override;
};

class CrashMarker {
 public:
  /// Throws `SuspectKernel` or `ErrorKind::device` if the kernel is not to be compiled. Suspects take turns at
  /// `retries`.
  CrashMarker(const std::string& path, std::mutex& retries);
  CrashMarker(const CrashMarker&) = delete;
  CrashMarker& operator=(const CrashMarker&) = delete;
  ~CrashMarker() { file_.remove(); }

 private:
  LockedFile file_;
  std::unique_lock<std::mutex> turn_;
};

}  // namespace pumice::vulkan
