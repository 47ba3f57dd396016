// Compute pipelines, shared between plans and models, and cached on disk.
//
// Each pipeline has a cache file of its own. So a load reads only what it needs, threads and processes never merge
// caches, and a damaged file costs one compile.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "plan/plan.h"
#include "vulkan/statistics.h"

namespace pumice::vulkan {

struct Pipeline {
  Owned<VkDescriptorSetLayout> set_layout;
  Owned<VkPipelineLayout> layout;
  Owned<VkPipeline> handle;
  bool was_cached = false;
  Statistics statistics;
};

/// By `Module::hash`.
using PipelineSet = std::unordered_map<uint64_t, std::shared_ptr<const Pipeline>>;

class PipelineStore {
 public:
  /// An empty `folder` keeps nothing on disk.
  PipelineStore(Device& device, std::string folder, Log log)
      : device_(device), folder_(std::move(folder)), log_(std::move(log)) {}

  /// Thread-safe. Throws `ErrorKind::device` if the driver refuses the module, or has crashed on it.
  /// Unless `saves`, a new pipeline takes no room on disk.
  std::shared_ptr<const Pipeline> get(const plan::Module& module, bool saves = true);

 private:
  Pipeline build(const plan::Module& module, bool saves);
  void save(VkPipelineCache cache, const std::string& path);

  Device& device_;
  std::string folder_;
  Log log_;
  std::mutex retries_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::weak_ptr<const Pipeline>> alive_;
  size_t next_sweep_ = 0;
};

}  // namespace pumice::vulkan
