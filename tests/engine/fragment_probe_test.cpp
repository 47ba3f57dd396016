// The check of a driver's matrix layout against its family's record.
#include <algorithm>

#include "engine/checking/compare.h"
#include "engine/fixture.h"
#include "support/harness.h"
#include "vulkan/device.h"

namespace pumice::test {
namespace {

class FragmentsOnRecord : public EngineTest {
 protected:
  void SetUp() override {
    if (!runtime_->capabilities().fragments) GTEST_SKIP() << "needs cooperative matrices of a known layout";
  }

  /// Whether fragment kernels served. The result must be right either way.
  bool runs_on_fragments() {
    const std::vector inputs{random_tensor({50, 24}, 0)};
    engine::Engine engine(three_layers(), runtime_,
                          {.model = {.precision = Precision::fp16}, .choose = chooser_for({.preferred = "fragments"})});
    const Tensor expected = engine::Engine(three_layers(), runtime_).run(inputs)[0];
    EXPECT_EQ(engine::find_difference(engine.run(inputs)[0], expected, 5e-3).value_or(""), "");
    return std::ranges::any_of(engine.summary({inputs[0].shape()}).dispatches,
                               [](const DispatchInfo& dispatch) { return dispatch.variant.starts_with("fragments"); });
  }
};

TEST_F(FragmentsOnRecord, AreTheDrivers) { EXPECT_TRUE(runs_on_fragments()); }

TEST_F(FragmentsOnRecord, AreNotUsedIfTheDriverDiffers) {
  auto& capabilities = const_cast<Capabilities&>(runtime_->device().adapter().capabilities);
  std::swap(capabilities.fragments.value().a, capabilities.fragments.value().b);
  EXPECT_FALSE(runs_on_fragments());
}

}  // namespace
}  // namespace pumice::test
