#include "engine/tuning/selection.h"

#include <algorithm>
#include <span>

namespace pumice::engine {
namespace {

/// Each try costs a compile.
constexpr size_t most_tries = 4;

std::string within(const std::string& folder, const char* name) { return folder.empty() ? "" : folder + "/" + name; }

const std::string& first_without_spills(const std::vector<std::string>& variants, const Spilled& spilled) {
  const std::span tried = std::span(variants).first(std::min(variants.size(), most_tries));
  return *std::ranges::min_element(tried, {}, [&](const std::string& variant) {
    const auto found = spilled.find(variant);
    return found == spilled.end() ? 0 : found->second;
  });
}

}  // namespace

Knowledge::Knowledge(const std::string& folder, const Log& log)
    : choices(within(folder, "tuning.tsv"), log),
      calibration(within(folder, "calibration.tsv"), log),
      spills(within(folder, "pipelines/spills.tsv"), log) {}

Selection select_variant(const plan::Offer& offer, const std::string& wanted, const Knowledge& known,
                         const Spilled& spilled) {
  const auto position_of = [&](const std::string& variant) {
    return static_cast<size_t>(std::ranges::find(offer.variants, variant) - offer.variants.begin());
  };
  std::vector<std::string> working = offer.variants;
  std::erase_if(working, [&](const std::string& variant) { return known.choices.is_avoided(offer.problem, variant); });
  const auto works = [&](const std::string& variant) { return std::ranges::find(working, variant) != working.end(); };
  // Where every variant has failed before, trying the plainest again gives the driver's own reason.
  if (working.empty()) return {offer.variants.size() - 1, false};
  if (works(wanted)) return {position_of(wanted), false};

  const auto is_wrong = [&](const std::string& variant) {
    return known.calibration.is_wrong(offer.size_class.kind, variant);
  };
  if (!std::ranges::all_of(working, is_wrong)) std::erase_if(working, is_wrong);
  for (const std::string& variant : known.choices.tuned(offer.problem)) {
    if (works(variant)) return {position_of(variant), false};
  }
  if (const auto fastest = known.calibration.fastest(offer.size_class, working))
    return {position_of(working[*fastest]), false};
  return {position_of(first_without_spills(working, spilled)), true};
}

}  // namespace pumice::engine
