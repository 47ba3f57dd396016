// A plan as command buffers, ready to replay.
#pragma once

#include <deque>
#include <vector>

#include "vulkan/io_bindings.h"
#include "vulkan/pipelines.h"

namespace pumice::vulkan {

enum class Timing : uint8_t {
  none,
  whole,  ///< One interval: the run as it is, with the copies that it holds.
  each,   ///< An interval for each dispatch, which runs alone between barriers.
};

enum class Pace : uint8_t {
  at_once,
  cancellable,  ///< Two submissions are in flight at most: the device never idles, and a cancellation is soon obeyed.
};

struct RecordOptions {
  Timing timing = Timing::none;
  /// Fills scratch and outputs with NaN before each run, so that a read of something never written shows.
  bool poison = false;
  /// Roughly the floating-point operations in one submission; 0 takes the family's budget.
  double submission_flops = 0;
  /// How often the plan runs in one replay. More than once needs endpoints, and no timing.
  int rounds = 1;
};

class Recording {
 public:
  /// The io_bindings' buffers and the pipelines must outlive it.
  Recording(Device& device, const plan::Plan& plan, const IoBindings& io_bindings, const PipelineSet& pipelines,
            const RecordOptions& options);

  /// Runs the plan and waits for it.
  void replay(const Patience& patience);
  /// Starts a run. Nothing of this recording may be in flight.
  void submit(const Patience& patience, Pace pace);
  /// Waits for what is in flight.
  void settle(const Patience& patience);
  bool is_done() const;
  /// The intervals of the last replay, in milliseconds.
  std::vector<double> intervals() const;

 private:
  void create_pools(const plan::Plan& plan, Timing timing);
  void record_start(const IoBindings& io_bindings, const RecordOptions& options);
  void record_dispatch(const plan::Dispatch& dispatch, uint32_t repeat, VkDescriptorSet set, const Pipeline& pipeline);
  void record_end(const IoBindings& io_bindings);
  VkDescriptorSet bind(const plan::Dispatch& dispatch, const IoBindings& io_bindings, const Pipeline& pipeline);
  void start_submission();
  /// Starts another submission if this work would take the present one past its budget.
  void spend(double flops);
  void stamp();

  Device& device_;
  std::deque<Owned<VkBufferView>> texel_views_;
  Owned<VkDescriptorPool> descriptors_;
  Owned<VkQueryPool> timestamps_;
  uint32_t timestamp_count_ = 0;
  uint32_t next_timestamp_ = 0;
  double budget_ = 0, spent_ = 0;
  const Pipeline* bound_ = nullptr;
  std::deque<Commands> submissions_;
};

}  // namespace pumice::vulkan
