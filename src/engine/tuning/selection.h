// Which variant serves a problem. The default rules rank them; the driver's statistics, a calibration and a model's own
// tuning each overrule what comes before. No variant that is known to fail is chosen while there is another.
#pragma once

#include "engine/tuning/choices.h"
#include "engine/tuning/known_spills.h"
#include "engine/tuning/saved_calibration.h"
#include "plan/options.h"

namespace pumice::engine {

/// All that is known about the variants on one device and driver.
struct Knowledge {
  /// An empty `folder` keeps nothing on disk.
  Knowledge(const std::string& folder, const Log& log);

  SavedChoices choices;
  SavedCalibration calibration;
  KnownSpills spills;
};

/// How often each of some variants spills.
using Spilled = std::map<std::string, uint32_t>;

struct Selection {
  size_t variant;
  bool is_by_rules;  ///< Nobody asked for it or timed it, so it gives way if it spills.
};

/// `wanted` is a variant that the caller asks for, or empty.
Selection select_variant(const plan::Offer& offer, const std::string& wanted, const Knowledge& known,
                         const Spilled& spilled);

}  // namespace pumice::engine
