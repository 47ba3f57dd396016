// Ways in which a device's advertised capabilities are lowered: on request, or because its driver is known to be wrong.
#pragma once

#include <cstdint>
#include <string_view>

#include "target/capabilities.h"

namespace pumice {

/// What a device with `actual` capabilities keeps when it emulates `profile`. Throws if there is no such profile.
Capabilities emulate(std::string_view profile, const Capabilities& actual);

/// `advertised` without what is known to be broken, for a PCI vendor id and a `VkDriverId`.
Capabilities without_quirks(Capabilities advertised, uint32_t vendor_id, uint32_t driver_id);

}  // namespace pumice
