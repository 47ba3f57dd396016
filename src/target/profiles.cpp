#include "target/profiles.h"

#include <array>

#include "base/error.h"

namespace pumice {
namespace {

struct Quirk {
  uint32_t vendor_id, driver_id;
  void (*apply)(Capabilities&);
};

constexpr uint32_t amd = 0x1002;
constexpr uint32_t moltenvk = 14;

constexpr std::array quirks{
    // Subgroup arithmetic gives wrong results on Macs with AMD GPUs.
    Quirk{amd, moltenvk, [](Capabilities& capabilities) { capabilities.subgroup_arithmetic = false; }},
};

}  // namespace

Capabilities emulate(std::string_view profile, const Capabilities& actual) {
  if (profile != "android-baseline") {
    fail(ErrorKind::invalid_argument, "there is no device profile '{}' to emulate; use android-baseline", profile);
  }
  // Android's baseline promises no more than Vulkan 1.1 does.
  return {.is_software = actual.is_software};
}

Capabilities without_quirks(Capabilities advertised, uint32_t vendor_id, uint32_t driver_id) {
  for (const Quirk& quirk : quirks) {
    if (quirk.vendor_id == vendor_id && quirk.driver_id == driver_id) quirk.apply(advertised);
  }
  return advertised;
}

}  // namespace pumice
