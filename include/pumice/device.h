#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pumice/calibration.h"
#include "pumice/export.h"

namespace pumice {

struct VulkanHandles;
namespace engine {
class Runtime;
}
namespace unstable {
struct Access;
}

/// The library's version, as in "0.1.0".
PUMICE_API std::string_view version();

enum class LogLevel : uint8_t { debug, info, warning, error };
/// It may be called from any thread, but for one device never from two at once.
using LogCallback = std::function<void(LogLevel level, std::string_view message)>;

enum class DeviceKind : uint8_t { discrete, integrated, other, software, reference };
PUMICE_API std::string_view name_of(DeviceKind kind);

struct DeviceInfo {
  int index = -1;  ///< In Vulkan's order; -1 for the reference.
  std::string name;
  DeviceKind kind = DeviceKind::reference;
  std::string driver;
  std::string vulkan_version;
  uint64_t memory_bytes = 0;
  /// The kernel tiers that it can run: "portable", "subgroup", "matrix", "matrix2".
  std::vector<std::string> tiers;
  /// Whose rules choose its kernels: "adreno", "amd", "apple", "intel", "mali", "nvidia", "software" or "unknown".
  std::string family;
};

/// The devices that support Vulkan 1.1. Throws `ErrorKind::device` if Vulkan or a driver is missing.
PUMICE_API std::vector<DeviceInfo> list_devices();

/// The names that `DeviceOptions::emulate` and `DeviceOptions::target` take.
PUMICE_API std::vector<std::string> list_targets();

struct DeviceOptions {
  /// An index, a part of a name, or "reference" for the CPU interpreter. Empty picks the most capable GPU.
  std::string device;
  /// Runs the plans of this GPU, such as "adreno740", as far as the device's features allow. "android-baseline" keeps
  /// to the limits of the weakest Android devices.
  std::string emulate;
  /// Holds compiled pipelines and tuning. Unset means the user's cache folder, and empty keeps nothing on disk.
  std::optional<std::string> cache_dir;
  /// Turns on Khronos's validation layer, which must be installed. Its messages go to `log`.
  bool validate = false;
  LogCallback log;
  /// Plans for this GPU with no driver at all. Models can then be summarized and dumped, but not run.
  std::string target;
};

/// An open device. Models may share one, and it lives as long as they do. Copies refer to the same device.
class PUMICE_API Device {
 public:
  explicit Device(const DeviceOptions& options = {});
  /// Works on the program's own `VkDevice`; see pumice/vulkan.h. `options.device` and `options.validate` must be unset.
  static Device adopt(const VulkanHandles& handles, const DeviceOptions& options = {});

  const DeviceInfo& info() const;
  /// Whether the driver reported the device lost. Open a new one to go on.
  bool is_lost() const;
  /// Holds each kind of kernel against the reference, times its variants at typical sizes, and saves the results in the
  /// cache folder. Models that are loaded afterwards choose their kernels by them.
  CalibrationReport calibrate(const CalibrationOptions& options = {});

 private:
  friend class DeviceTensor;
  friend class Model;
  friend struct unstable::Access;
  explicit Device(std::shared_ptr<engine::Runtime> runtime) : runtime_(std::move(runtime)) {}
  std::shared_ptr<engine::Runtime> runtime_;
};

}  // namespace pumice
