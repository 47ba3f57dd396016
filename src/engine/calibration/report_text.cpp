#include "base/printable.h"
#include "engine/calibration/calibrator.h"

namespace pumice::engine {
namespace {

std::string describe_device(const Runtime& runtime) {
  const DeviceInfo& info = runtime.info();
  const Capabilities& limits = runtime.capabilities();
  std::string features;
  for (const std::string& tier : info.tiers) features += " " + tier;
  for (const auto& [name, is_there] : {std::pair("fp16-arithmetic", limits.half_arithmetic),
                                       {"16-bit-storage", limits.storage_16bit},
                                       {"8-bit-storage", limits.storage_8bit},
                                       {"signed-dots", limits.integer_dot},
                                       {"mixed-dots", limits.mixed_integer_dot}}) {
    if (is_there) features += fmt::format(" {}", name);
  }
  return fmt::format(
      "device: {} ({}), Vulkan {}\ndriver: {}\nfamily: {}, with {} compute units{}\nfeatures:{}\n"
      "limits: subgroups of {}, {} threads, {} bytes of shared memory, {} storage buffers of {} bytes\n",
      printable(info.name), name_of(info.kind), info.vulkan_version, printable(info.driver), info.family,
      limits.likely_compute_units(), limits.compute_units == 0 ? " (a guess)" : "", features, limits.subgroup_size,
      limits.max_threads, limits.max_shared_bytes, limits.max_storage_buffers, limits.max_binding_bytes);
}

}  // namespace

std::string describe(const CalibrationReport& report, const Runtime& runtime) {
  std::string text = fmt::format("pumice {} calibration\n{}\n{:<38}{:>7}{:>12}{:>12}  fastest variant\n", version(),
                                 describe_device(runtime), "kernel", "tried", "default us", "fastest us");
  std::string faults;
  for (const CalibratedKernel& kernel : report.kernels) {
    text += fmt::format("{:<38}{:>4}/{:<2}{:12.1f}{:12.1f}  {}\n", kernel.name, kernel.variants_tried,
                        kernel.variants_offered, kernel.default_ms * 1e3, kernel.fastest_ms * 1e3,
                        kernel.fastest_variant.empty() ? "none is right" : kernel.fastest_variant);
    for (const std::string& fault : kernel.faults) faults += fmt::format("FAILED {}, {}\n", kernel.name, fault);
  }
  text += "\n" + (faults.empty() ? "Every variant that was tried matches the reference.\n"
                                 : faults + "These variants are avoided wherever there is another.\n");
  if (report.kernels_skipped > 0)
    text += fmt::format("There was no time for {} kernels; allow more seconds.\n", report.kernels_skipped);
  return text +
         fmt::format("It took {:.0f} s, and {}.\n", report.seconds,
                     report.saved_to.empty() ? "is not saved in a cache folder" : "is saved in the cache folder");
}

}  // namespace pumice::engine
