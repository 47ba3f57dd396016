// Device tensors and bindings, on Pumice's own device and on a program's.
#include <algorithm>
#include <thread>

#include "engine/checking/compare.h"
#include "engine/fixture.h"
#include "pumice/vulkan.h"
#include "support/allocations.h"
#include "support/rig.h"
#include "vulkan/buffer.h"

namespace pumice::test {
namespace {

using engine::Engine;

std::string difference(const Tensor& actual, const Tensor& expected) {
  return engine::find_difference(actual, expected, 0).value_or("");
}

DeviceTensor put(const Model& model, const Tensor& elements, Residence residence = Residence::mapped) {
  DeviceTensor tensor(model.shared_device(), elements.dtype(), elements.shape(), residence);
  if (residence == Residence::device) {
    tensor.upload(elements);
  } else {
    std::copy_n(elements.data(), elements.byte_count(), tensor.host().data());
  }
  return tensor;
}

/// Multiplies [rows, 24] by a square matrix, so each element of its input is read after others of its output are made.
Graph square_layer() {
  Graph graph;
  const Value x = add_input(graph, "x", DType::f32, {graph.add_symbol({"rows", {1, 1 << 20}, 5}), 24});
  add_output(matmul(x, constant(graph, random_tensor({24, 24}, 7))));
  return graph;
}

class BindingTest : public EngineTest {
 protected:
  Model load(Graph graph, const engine::Settings& settings = {}) {
    return Engine::as_model(std::make_shared<Engine>(std::move(graph), runtime_, settings));
  }

  /// Counts the copies that are recorded from now on.
  static int& watch_copies(engine::Runtime& runtime) {
    static int copies;
    static PFN_vkCmdCopyBuffer real;
    copies = 0;
    real = std::exchange(
        runtime.device().api().vkCmdCopyBuffer,
        [](VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count, const VkBufferCopy* regions) {
          ++copies;
          real(commands, from, to, count, regions);
        });
    return copies;
  }
};

TEST_F(BindingTest, GivesThePlainRunsBitsInEveryKindOfMemory) {
  for (const bool always_stage : {false, true}) {
    Model model = load(three_layers(), {.poison = true, .always_stage = always_stage});
    for (const Residence residence : {Residence::mapped, Residence::device}) {
      Binding binding = model.bind({put(model, input_, residence)}, residence);
      binding.run();
      const DeviceTensor& output = binding.outputs().at(0);
      EXPECT_EQ(difference(output.is_mapped() ? output.host() : output.download(), model.run({input_})[0]), "");
      const Tensor next = random_tensor({5, 24}, 1);
      binding.inputs()[0].upload(next);
      binding.start();
      EXPECT_EQ(difference(output.download(), model.run({next})[0]), "");
    }
  }
}

TEST_F(BindingTest, ChainsModelsOnTheDeviceWithNoCopyOrWaitBetween) {
  Model first = load(square_layer(), {.submission_flops = 1});
  Model second = load(three_layers(), {.submission_flops = 1});
  const Tensor input = random_tensor({300, 24}, 1);
  const Tensor expected = second.run(first.run({input}))[0];
  const DeviceTensor start = put(first, input, Residence::device);
  const int& copies = watch_copies(*runtime_);
  Binding head = first.bind({start}, Residence::device);
  Binding tail = second.bind(head.outputs(), Residence::device);
  EXPECT_EQ(copies, 0);
  head.start();
  tail.start();
  while (!tail.is_done()) std::this_thread::yield();
  EXPECT_TRUE(head.is_done());
  EXPECT_EQ(difference(tail.outputs()[0].download(), expected), "");
}

TEST_F(BindingTest, FeedsAnOutputBackIntoItsInput) {
  Model model = load(square_layer());
  Tensor expected = random_tensor({300, 24}, 1);
  const DeviceTensor value = put(model, expected);
  Binding binding = model.bind({value}, {value});
  for (int step = 0; step < 3; ++step) expected = model.run({expected})[0];
  for (int step = 0; step < 3; ++step) binding.start();
  binding.wait();
  EXPECT_EQ(difference(value.host(), expected), "");
}

TEST_F(BindingTest, CopiesInputsThatMustShareAStorageBuffer) {
  Graph graph;
  Value sum = add_input(graph, "first", DType::f32, {100});
  std::vector<Tensor> inputs{random_tensor({100}, 0)};
  for (int i = 1; i < 7; ++i) {
    sum = sum * sum + add_input(graph, "next", DType::f32, {100});
    inputs.push_back(random_tensor({100}, i));
  }
  add_output(sum);
  add_output(add_input(graph, "empty", DType::f32, {0}));
  inputs.emplace_back();
  Model model = load(graph, {.capabilities = Capabilities{}, .poison = true});
  std::vector<DeviceTensor> tensors;
  for (const Tensor& input : inputs) tensors.push_back(put(model, input, Residence::device));
  Binding binding = model.bind(tensors);
  binding.run();
  EXPECT_EQ(difference(binding.outputs()[0].host(), model.run(inputs)[0]), "");
  EXPECT_EQ(binding.outputs()[1].host().element_count(), 0);
}

TEST_F(BindingTest, OutlivesGrowthChecksAndItsModel) {
  std::optional<Model> model = load(three_layers());
  const Tensor expected = model->run({input_})[0];
  Binding binding = model->bind({put(*model, input_)});
  const std::vector<std::function<void()>> disturbances{[&] {
                                                          model->run({random_tensor({5000, 24}, 1)});
                                                        },
                                                        [&] {
                                                          model->check({&input_, 1}, {.repeats = 1});
                                                        },
                                                        [&] { model.reset(); }};
  for (const auto& disturb : disturbances) {
    binding.start();
    disturb();
    binding.wait();
    Tensor output = binding.outputs()[0].host();
    EXPECT_EQ(difference(output, expected), "");
    std::ranges::fill(output.elements<float>(), 0);
    binding.run();
    EXPECT_EQ(difference(output, expected), "");
  }
  binding.start();
}

TEST_F(BindingTest, KeepsStateAndReportsEachRunsOwnFailedCheck) {
  Graph graph;
  const Value x = add_input(graph, "x", DType::f32, {});
  const Value total = add_node(graph, op::State{0}, {}, DType::f32, {});
  graph.states.push_back({"total", total.id, (total + x).id, Tensor(DType::f32, {})});
  graph.checks.push_back({apply(Function::less, {fill_like(x, 0.0), x}).id, "x must be positive"});
  add_output(total + x);
  Model model = load(graph);
  const auto bind = [&](float value) {
    const DeviceTensor tensor(model.shared_device(), DType::f32, {});
    tensor.host().elements<float>()[0] = value;
    return model.bind({tensor});
  };
  Binding bad = bind(-1);
  Binding good = bind(5);
  bad.start();
  good.start();
  good.wait();
  EXPECT_EQ(good.outputs()[0].host().elements<float>()[0], 4);
  EXPECT_EQ(error_of([&] { bad.wait(); }), ErrorKind::invalid_argument);
  EXPECT_EQ(error_of([&] { bad.wait(); }), std::nullopt);
  model.reset();
  good.run();
  EXPECT_EQ(good.outputs()[0].host().elements<float>()[0], 5);
}

TEST_F(BindingTest, RefusesTensorsThatDoNotFit) {
  Graph graph = square_layer();
  add_output({&graph, graph.outputs[0].node});
  Model model = load(graph);
  const Device device = model.shared_device();
  const DeviceTensor x(device, DType::f32, {5, 24});
  const DeviceTensor y(device, DType::f32, {5, 24}, Residence::device);
  const Device other({.device = environment("PUMICE_TEST_DEVICE"), .cache_dir = ""});
  const std::vector<std::function<void()>> calls{
      [&] { model.bind({}); },
      [&] {
        model.bind({DeviceTensor(device, DType::f16, {5, 24})});
      },
      [&] {
        model.bind({x.reshaped({24, 5})});
      },
      [&] {
        model.bind({DeviceTensor(other, DType::f32, {5, 24})});
      },
      [&] { model.bind({x}, {y}); },
      [&] {
        model.bind({x}, {y, y});
      },
      [&] {
        model.bind({x}, {y, x.reshaped({120})});
      },
      [&] { y.host(); },
      [&] {
        y.upload(random_tensor({4, 24}, 0));
      },
      [&] {
        DeviceTensor::wrap(device, DType::f32, {500, 24}, x.range());
      },
      [&] { DeviceTensor(Device({.device = "reference"}), DType::f32, {1}); }};
  for (size_t i = 0; i < calls.size(); ++i) EXPECT_EQ(error_of(calls[i]), ErrorKind::invalid_argument) << i;
}

TEST_F(BindingTest, RunsFromSeveralThreadsBesidePlainRuns) {
  Model model = load(three_layers());
  std::vector<std::jthread> threads;
  for (const int64_t rows : {3, 40, 700}) {
    threads.emplace_back([&, rows] {
      const Tensor input = random_tensor({rows, 24}, rows);
      Binding binding = model.bind({put(model, input)});
      for (int turn = 0; turn < 10; ++turn) {
        binding.start();
        const Tensor expected = model.run({input})[0];
        binding.wait();
        EXPECT_EQ(difference(binding.outputs()[0].host(), expected), "");
      }
    });
  }
}

TEST_F(BindingTest, ARunAllocatesNothingOnTheHost) {
  // The validation layer would.
  runtime_ =
      std::make_shared<engine::Runtime>(DeviceOptions{.device = environment("PUMICE_TEST_DEVICE"), .cache_dir = ""});
  Model model = load(three_layers());
  Binding binding = model.bind({put(model, input_)});
  binding.run();
  const size_t before = allocations_of_this_thread();
  for (int turn = 0; turn < 10; ++turn) {
    binding.run();
    binding.start();
    binding.is_done();
    binding.wait();
  }
  EXPECT_EQ(allocations_of_this_thread(), before);
  model.run({input_});
  EXPECT_GT(allocations_of_this_thread(), before);
}

TEST_F(BindingTest, WorksOnAProgramsOwnDeviceQueueAndBuffer) {
  const bool validate = !error_of([] { vulkan::Instance(VK_API_VERSION_1_3, true); });
  const vulkan::Instance instance(VK_API_VERSION_1_3, validate,
                                  Log([&](LogLevel /*level*/, std::string_view message) { log_ += message; }));
  const std::vector<vulkan::Adapter> adapters = vulkan::find_adapters(instance);
  const auto adapter = std::ranges::find(adapters, runtime_->info().index, [](auto& item) { return item.info.index; });
  const std::vector<std::string> all_tiers = runtime_->info().tiers;
  int locks = 0;
  int unlocks = 0;
  VulkanHandles handles{.instance = instance.handle(),
                        .api_version = instance.version(),
                        .physical_device = adapter->handle,
                        .lock_queue = [&] { ++locks; },
                        .unlock_queue = [&] { ++unlocks; }};
  const VulkanWishes wishes = vulkan_wishes(handles);
  // Vulkan 1.3 requires this feature. Without its Device scope, every kernel must use the Vulkan memory model.
  const VkPhysicalDeviceVulkanMemoryModelFeatures memory_model{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES, .vulkanMemoryModel = VK_TRUE};
  std::vector<const void*> feature_sets{wishes.features.get(), nullptr};
  if (adapter->info.vulkan_version >= "1.3") feature_sets.push_back(&memory_model);
  for (const void* features : feature_sets) {
    const bool grants_wishes = features == wishes.features.get();
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue{
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, wishes.queue_family, 1, &priority};
    const VkDeviceCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = features,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
        .enabledExtensionCount = grants_wishes ? static_cast<uint32_t>(wishes.extensions.size()) : 0,
        .ppEnabledExtensionNames = wishes.extensions.data()};
    ASSERT_EQ(instance.api().vkCreateDevice(adapter->handle, &info, nullptr, &handles.device), VK_SUCCESS);
    const auto find = [&](const char* name) { return instance.api().vkGetDeviceProcAddr(handles.device, name); };
    reinterpret_cast<PFN_vkGetDeviceQueue>(find("vkGetDeviceQueue"))(handles.device, wishes.queue_family, 0,
                                                                     &handles.queue);
    handles.create_info = &info;
    handles.queue_family = wishes.queue_family;
    EXPECT_EQ(Device::adopt(handles).info().tiers, grants_wishes ? all_tiers : std::vector<std::string>{"portable"});
    runtime_ = std::make_shared<engine::Runtime>(DeviceOptions{.cache_dir = ""}, &handles);
    EXPECT_EQ(runtime_->capabilities().needs_memory_model, features == &memory_model);
    {
      Model model = load(three_layers(), {.model = {.precision = Precision::fp16}});
      const vulkan::Buffer buffer(runtime_->device(), 4096, vulkan::Memory::shared);
      const Tensor expected = model.run({input_})[0];
      // The first pair is used in place. The second is neither aligned nor padded, and has neighbours to spare.
      for (const auto& [in, out] :
           {std::pair<VulkanRange, VulkanRange>{{buffer.handle(), 256, 512}, {buffer.handle(), 1024, 512}},
            {{buffer.handle(), 4, 480}, {buffer.handle(), 1024, 320}}}) {
        std::fill_n(buffer.mapped(), buffer.size(), std::byte{7});
        std::copy_n(input_.data(), input_.byte_count(), buffer.mapped() + in.offset);
        model
            .bind({DeviceTensor::wrap(model.shared_device(), DType::f32, {5, 24}, in)},
                  {DeviceTensor::wrap(model.shared_device(), DType::f32, {5, 16}, out)})
            .run();
        EXPECT_EQ(difference(Tensor::borrow(DType::f32, {5, 16}, buffer.mapped() + out.offset), expected), "");
        EXPECT_EQ(buffer.mapped()[out.offset + out.size], std::byte{7});
      }
    }
    runtime_.reset();
    reinterpret_cast<PFN_vkDestroyDevice>(find("vkDestroyDevice"))(handles.device, nullptr);
  }
  EXPECT_GT(locks, 0);
  EXPECT_EQ(locks, unlocks);
}

}  // namespace
}  // namespace pumice::test
