// The engine on a driver that fails, miscompiles or crashes. Faults enter through the device's table of functions.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "engine/calibration/calibrator.h"
#include "engine/fixture.h"
#include "engine/loading/builder.h"

namespace pumice::test {
namespace {

using engine::Engine;
using vulkan::DeviceApi;

/// Vulkan's functions carry no context, so the stand-ins below share this.
struct Driver {
  DeviceApi real;
  std::atomic<int> calls_until_failure = -1;
  VkResult failure = VK_SUCCESS;
  std::vector<uint32_t> target;  ///< The module that the driver mistreats.
  std::atomic<VkCommandBuffer> target_commands = VK_NULL_HANDLE;
  std::atomic<VkPipeline> target_pipeline = VK_NULL_HANDLE;
  std::function<VkResult()> on_target;
  std::atomic<int> launches = 0, readings = 0;
  std::atomic<size_t> cache_bytes_given = 0;
};
std::unique_ptr<Driver> driver;

template <auto member, class... Args>
VKAPI_ATTR VkResult VKAPI_CALL fail_in_turn(Args... args) {
  return driver->calls_until_failure-- == 0 ? driver->failure : (driver->real.*member)(args...);
}

VKAPI_ATTR VkResult VKAPI_CALL watch_for_target(VkDevice device, const VkShaderModuleCreateInfo* info,
                                                const VkAllocationCallbacks* allocator, VkShaderModule* shader) {
  const bool is_target = std::ranges::equal(driver->target, std::span(info->pCode, info->codeSize / sizeof(uint32_t)));
  return is_target ? driver->on_target() : driver->real.vkCreateShaderModule(device, info, allocator, shader);
}

class FaultTest : public EngineTest {
 protected:
  FaultTest() {
    driver = std::make_unique<Driver>();
    engine::Builder builder(graph_, *runtime_, settings_);
    const plan::Plan plan = builder.instantiate(graph_.hints()).plan;
    second_ = *std::ranges::find(plan.dispatches, "second", &plan::Dispatch::origin);
    driver->target = second_.module->words;
  }

  DeviceApi& api() {
    driver->real = runtime_->device().api();
    return runtime_->device().api();
  }

  std::string variant_in_use(Engine& engine) const {
    const Summary summary = engine.summary();
    return std::ranges::find(summary.dispatches, second_.problem, &DispatchInfo::problem)->variant;
  }

  /// Whether a model that loads now is right, and does without the target.
  bool avoids_target() {
    Engine engine(graph_, runtime_);
    EXPECT_EQ(difference_from_reference(engine, input_), "");
    return variant_in_use(engine) != second_.variant;
  }

  /// Swaps the target for a module that takes floors in place of absolute values.
  void miscompile() {
    api().vkCreateShaderModule = [](VkDevice device, const VkShaderModuleCreateInfo* info,
                                    const VkAllocationCallbacks* allocator, VkShaderModule* shader) {
      constexpr uint32_t extended_instruction = 12, absolute = 4, floor = 8;
      std::vector<uint32_t> words(info->pCode, info->pCode + info->codeSize / sizeof(uint32_t));
      const bool is_target = words == driver->target;
      for (size_t at = 5; is_target && at < words.size(); at += words[at] >> 16U) {
        if ((words[at] & 0xffffU) == extended_instruction && words[at + 4] == absolute) words[at + 4] = floor;
      }
      VkShaderModuleCreateInfo changed = *info;
      changed.pCode = words.data();
      return driver->real.vkCreateShaderModule(device, &changed, allocator, shader);
    };
  }

  Graph graph_ = three_layers();
  engine::Settings settings_;
  plan::Dispatch second_;
};

TEST_F(FaultTest, EachAllocationAndSubmissionMayFail) {
  DeviceApi& table = api();
  table.vkAllocateMemory = fail_in_turn<&DeviceApi::vkAllocateMemory>;
  table.vkCreateBuffer = fail_in_turn<&DeviceApi::vkCreateBuffer>;
  table.vkMapMemory = fail_in_turn<&DeviceApi::vkMapMemory>;
  table.vkCreateFence = fail_in_turn<&DeviceApi::vkCreateFence>;
  table.vkCreateCommandPool = fail_in_turn<&DeviceApi::vkCreateCommandPool>;
  table.vkAllocateCommandBuffers = fail_in_turn<&DeviceApi::vkAllocateCommandBuffers>;
  table.vkCreateDescriptorPool = fail_in_turn<&DeviceApi::vkCreateDescriptorPool>;
  table.vkAllocateDescriptorSets = fail_in_turn<&DeviceApi::vkAllocateDescriptorSets>;
  table.vkQueueSubmit = fail_in_turn<&DeviceApi::vkQueueSubmit>;
  // Where there are several types of memory, a full one gives way to the next, and only the host's is final.
  const bool has_one_type = runtime_->device().adapter().memory.memoryTypeCount == 1;
  driver->failure = has_one_type ? VK_ERROR_OUT_OF_DEVICE_MEMORY : VK_ERROR_OUT_OF_HOST_MEMORY;
  Engine keeps_pipelines(graph_, runtime_);
  keeps_pipelines.prepare();
  // The validation layer reports any object that is left when the device closes.
  for (int turn = 0;; ++turn) {
    Engine engine(graph_, runtime_, {.always_stage = true});
    driver->calls_until_failure = turn;
    const std::optional<ErrorKind> error = error_of([&] { engine.run({&input_, 1}); });
    if (driver->calls_until_failure.exchange(-1) >= 0) {
      EXPECT_GT(turn, 20);
      break;
    }
    EXPECT_EQ(error, ErrorKind::out_of_memory) << turn;
    EXPECT_EQ(difference_from_reference(engine, input_), "") << turn;
  }
}

TEST_F(FaultTest, ATimeoutOrALostDeviceIsAnError) {
  {
    Engine engine(graph_, runtime_);
    engine.prepare();
    DeviceApi& table = api();
    table.vkWaitForFences = fail_in_turn<&DeviceApi::vkWaitForFences>;
    table.vkGetFenceStatus = [](VkDevice, VkFence) { return VK_NOT_READY; };
    for (const auto& [result, kind] :
         {std::pair(VK_TIMEOUT, ErrorKind::timeout), {VK_ERROR_DEVICE_LOST, ErrorKind::device_lost}}) {
      EXPECT_EQ(difference_from_reference(engine, input_), "");
      driver->failure = result;
      driver->calls_until_failure = 0;
      EXPECT_EQ(error_of([&] { engine.run({&input_, 1}); }), kind);
      EXPECT_EQ(runtime_->is_lost(), kind == ErrorKind::device_lost);
    }
  }
  reopen();
  EXPECT_FALSE(avoids_target());
}

TEST_F(FaultTest, AVariantThatDoesNotBuildGivesWayAndIsRemembered) {
  api().vkCreateShaderModule = watch_for_target;
  driver->on_target = [] { return VK_ERROR_UNKNOWN; };
  EXPECT_TRUE(avoids_target());
  reopen();
  EXPECT_TRUE(avoids_target());
}

TEST_F(FaultTest, AnAvoidedVariantStaysAwayAtOtherSizes) {
  runtime_->knowledge().choices.avoid(second_.problem, second_.variant);
  reopen();
  const auto variant_at = [&](int64_t rows) {
    const Summary summary = Engine(graph_, runtime_).summary({std::vector<int64_t>{rows, 24}});
    return std::ranges::find(summary.dispatches, "second", &DispatchInfo::origin)->variant;
  };
  for (int64_t rows = 2; rows < 20; ++rows) EXPECT_NE(variant_at(rows), second_.variant) << rows;
}

TEST_F(FaultTest, AVariantThatSpillsGivesWayAndIsNotCompiledAgain) {
  runtime_->knowledge().spills.add({{second_.module->hash, 12}});
  reopen();
  api().vkCreateShaderModule = watch_for_target;
  driver->on_target = [] {
    ADD_FAILURE() << "the variant that spills was compiled";
    return VK_ERROR_UNKNOWN;
  };
  EXPECT_TRUE(avoids_target());
}

TEST_F(FaultTest, ACalibrationFindsAWrongVariantAndLaterModelsAvoidIt) {
  const engine::CalibrationGroup group{
      {"dense", "matmul", [](Graph& graph) {
         const Value x = add_input(graph, "x", DType::f32, {5, 40});
         return apply(Function::abs, {matmul(x, constant(graph, random_tensor({40, 72}, 1)))});
       }}};
  const Graph graph = engine::graph_of(group);
  const plan::Dispatch first = engine::Builder(graph, *runtime_, settings_).instantiate({}).plan.dispatches.at(0);
  ASSERT_EQ(first.variant, second_.variant);
  driver->target = first.module->words;
  miscompile();
  // All variants would take long, and a busy machine needs more time to reach both precisions.
  CalibrationOptions options{.seconds = 3};
  CalibrationReport report = engine::calibrate(*runtime_, {group}, options);
  while (report.kernels_skipped != 0) {
    options.seconds *= 2;
    report = engine::calibrate(*runtime_, {group}, options);
  }
  EXPECT_FALSE(report.passed);
  const CalibratedKernel& kernel = *std::ranges::find(report.kernels, "dense fp32", &CalibratedKernel::name);
  ASSERT_EQ(kernel.faults.size(), 1U);
  EXPECT_TRUE(kernel.faults[0].starts_with(first.variant)) << kernel.faults[0];
  EXPECT_NE(report.text.find(kernel.faults[0]), std::string::npos);
  reopen();
  EXPECT_TRUE(avoids_target());
}

TEST_F(FaultTest, ACalibrationIsNotMisledByARisingClock) {
  // All dispatches take the same time, which is less at each reading.
  api().vkGetQueryPoolResults = [](VkDevice, VkQueryPool, uint32_t, uint32_t count, size_t, void* data, VkDeviceSize,
                                   VkQueryResultFlags) {
    const uint64_t ticks = 1'000'000'000 / (100 + driver->readings++);
    for (uint32_t i = 0; i < count; ++i) static_cast<uint64_t*>(data)[i] = i * ticks;
    return VK_SUCCESS;
  };
  const engine::CalibrationGroup group{{"abs", "pointwise", [](Graph& graph) {
                                          return apply(Function::abs, {add_input(graph, "x", DType::f32, {8, 64})});
                                        }}};
  const CalibratedKernel kernel = engine::calibrate(*runtime_, {group}, {.seconds = 300}).kernels.at(0);
  EXPECT_GT(kernel.variants_tried, 1U);
  EXPECT_GT(kernel.default_ms, 0);
  EXPECT_NEAR(kernel.fastest_ms / kernel.default_ms, 1, 1e-9);
}

TEST_F(FaultTest, PlanningCanBeCancelled) {
  std::atomic<bool> is_cancelled = true;
  settings_.model.cancelled = [&] { return is_cancelled.load(); };
  EXPECT_EQ(error_of([&] { Engine(graph_, runtime_, settings_); }), ErrorKind::cancelled);
  is_cancelled = false;
  Engine engine(graph_, runtime_, settings_);
  is_cancelled = true;
  EXPECT_EQ(error_of([&] { engine.summary(); }), ErrorKind::cancelled);
}

TEST_F(FaultTest, ADriverThatBuildsNothingIsAnError) {
  api().vkCreateShaderModule = [](VkDevice, const VkShaderModuleCreateInfo*, const VkAllocationCallbacks*,
                                  VkShaderModule*) { return VK_ERROR_UNKNOWN; };
  EXPECT_EQ(error_of([&] { Engine(graph_, runtime_).prepare(); }), ErrorKind::device);
}

TEST_F(FaultTest, AVariantWhoseCompileEndedTheProcessIsAvoided) {
  // What a crash leaves behind is the cache folder as it is during the compile.
  const std::string remains = folder_ + "-remains";
  const auto crash = [&] {
    reopen();
    api().vkCreateShaderModule = watch_for_target;
    const std::string name = fmt::format("{}/{}/pipelines/{:016x}.bin.compiling", folder_,
                                         runtime_->device().adapter().key, second_.module->hash);
    driver->on_target = [&] {
      std::filesystem::copy_file(name, remains);
      return VK_ERROR_OUT_OF_HOST_MEMORY;
    };
    EXPECT_EQ(error_of([&] { Engine(graph_, runtime_).prepare(); }), ErrorKind::out_of_memory);
    std::filesystem::rename(remains, name);
    reopen();
  };
  crash();
  EXPECT_TRUE(avoids_target());
  crash();  // It gets a second chance.
  for (int start = 0; start < 3; ++start) {
    EXPECT_TRUE(avoids_target());
    reopen();
  }
}

TEST(Devices, CanBeListedAgainAndAgain) {
  const size_t count = list_devices().size();
  for (int time = 0; time < 40; ++time) ASSERT_EQ(list_devices().size(), count);
}

TEST_F(FaultTest, ADamagedPipelineCacheNeverReachesTheDriver) {
  const auto bytes_given_by_a_load = [&] {
    reopen();
    DeviceApi& table = api();
    // Not every driver has anything to cache.
    table.vkGetPipelineCacheData = [](VkDevice, VkPipelineCache, size_t* size, void* data) {
      *size = 100;
      if (data != nullptr) std::memset(data, 7, *size);
      return VK_SUCCESS;
    };
    table.vkCreatePipelineCache = [](VkDevice device, const VkPipelineCacheCreateInfo* info,
                                     const VkAllocationCallbacks* allocator, VkPipelineCache* cache) {
      driver->cache_bytes_given += info->initialDataSize;
      const VkPipelineCacheCreateInfo empty{info->sType};
      return driver->real.vkCreatePipelineCache(device, &empty, allocator, cache);
    };
    EXPECT_FALSE(avoids_target());
    return driver->cache_bytes_given.exchange(0);
  };
  EXPECT_EQ(bytes_given_by_a_load(), 0U);
  const size_t warm = bytes_given_by_a_load();
  EXPECT_GE(warm, 300U);
  int count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder_)) {
    if (!entry.is_regular_file()) continue;
    if (count++ % 2 == 0) {
      std::fstream(entry.path(), std::ios::in | std::ios::out).seekp(50).put('x');
    } else {
      std::filesystem::resize_file(entry.path(), 5);
    }
  }
  EXPECT_EQ(bytes_given_by_a_load(), 0U);
  EXPECT_EQ(bytes_given_by_a_load(), warm);
}

TEST_F(FaultTest, CheckNamesAndReplacesAMiscompiledKernel) {
  miscompile();
  Engine engine(graph_, runtime_);
  const CheckReport report = engine.check({&input_, 1}, {.repeats = 2});
  EXPECT_FALSE(report.passed());
  ASSERT_TRUE(report.fault);
  EXPECT_EQ(report.fault->kind, FaultKind::wrong);
  EXPECT_EQ(report.fault->dispatch.origin, "second");
  EXPECT_EQ(report.fault->modules.at(0), driver->target);
  EXPECT_EQ(report.fault->actual.shape(), (std::vector<int64_t>{5, 72}));

  const CheckReport fixed = engine.check({&input_, 1}, {.repeats = 2, .fix = true});
  EXPECT_TRUE(fixed.passed());
  EXPECT_EQ(fixed.avoided.size(), 1U);
  EXPECT_EQ(difference_from_reference(engine, input_), "");
}

TEST_F(FaultTest, CheckCatchesAKernelThatIsWrongNowAndThen) {
  // The driver loses the second layer's launch in one submission of seven.
  api().vkQueueSubmit = [](VkQueue queue, uint32_t count, const VkSubmitInfo* info, VkFence fence) {
    const bool is_lost = info->pCommandBuffers[0] == driver->target_commands && ++driver->launches % 7 == 0;
    return driver->real.vkQueueSubmit(queue, is_lost ? 0 : count, info, fence);
  };
  runtime_->device().api().vkCmdBindPipeline = [](VkCommandBuffer commands, VkPipelineBindPoint point,
                                                  VkPipeline pipeline) {
    if (pipeline == driver->target_pipeline) driver->target_commands = commands;
    driver->real.vkCmdBindPipeline(commands, point, pipeline);
  };
  runtime_->device().api().vkBeginCommandBuffer = [](VkCommandBuffer commands, const VkCommandBufferBeginInfo* info) {
    VkCommandBuffer reused = commands;
    driver->target_commands.compare_exchange_strong(reused, VK_NULL_HANDLE);
    return driver->real.vkBeginCommandBuffer(commands, info);
  };
  const auto pipeline = runtime_->pipelines().get(*second_.module);
  driver->target_pipeline = pipeline->handle.get();

  Engine engine(graph_, runtime_, {.poison = true, .submission_flops = 1});
  const CheckReport report = engine.check({&input_, 1}, {});
  EXPECT_EQ(report.findings.at(0).failure, "");
  EXPECT_TRUE(report.findings.at(1).failure.starts_with("run 7"));
  ASSERT_TRUE(report.fault);
  EXPECT_EQ(report.fault->kind, FaultKind::unstable);
  EXPECT_EQ(report.fault->dispatch.origin, "second");
  EXPECT_TRUE(engine.check({&input_, 1}, {.fix = true}).passed());
  EXPECT_NE(variant_in_use(engine), second_.variant);
}

}  // namespace
}  // namespace pumice::test
