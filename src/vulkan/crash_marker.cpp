#include "vulkan/crash_marker.h"

#include "base/error.h"

namespace pumice::vulkan {
namespace {

// What the file holds.
constexpr char first_try = '1';
constexpr char avoided_once = '-';
constexpr char second_try = '2';

}  // namespace

SuspectKernel::~SuspectKernel() = default;

CrashMarker::CrashMarker(const std::string& path, std::mutex& retries) : file_(path) {
  const std::optional<char> history = file_.read();
  if (history == first_try) {
    file_.write(avoided_once);
    throw SuspectKernel(ErrorKind::device, "an earlier process ended while compiling it");
  }
  if (history == second_try) {
    fail(ErrorKind::device, "compiling it has twice ended the process; delete {} to try again", path);
  }
  if (history == avoided_once) turn_ = std::unique_lock(retries);
  file_.write(history == avoided_once ? second_try : first_try);
}

}  // namespace pumice::vulkan
