// Measures what the default device's cooperative matrices can do with no loads: the ceiling of any matmul kernel.
#include <fmt/core.h>

#include <algorithm>

#include "shader/matrix.h"
#include "vulkan/recording.h"

namespace pumice {
namespace {

using shader::MatrixUse;

// A subgroup keeps side x side sums, as the kernels do, so that no product waits for the one before.
constexpr uint32_t side = 4;
constexpr uint32_t subgroups = 4;

/// Halves of mixed bits, between 0.5 and 1 in size. Zeros would draw less power, and so run at a higher clock.
shader::Matrix noise(shader::Shader& shader, const shader::MatrixType& type, uint32_t threads, uint32_t seed) {
  std::vector<shader::U32> pairs;
  for (uint32_t pair = 0; pair < type.rows * type.columns / threads / 2; ++pair) {
    const shader::U32 mixed = (shader.thread_in_subgroup() + (seed * 16 + pair) * threads) * 2654435761U;
    pairs.push_back((mixed & 0x83FF83FFU) | 0x38003800U);
  }
  return matrix_of(type, pairs);
}

std::shared_ptr<const plan::Module> write_products(const MatrixShape& size, uint32_t threads, uint32_t steps) {
  shader::Shader shader({.name = "ceiling", .threads = subgroups * threads, .memory_model = true});
  std::vector<shader::Matrix> left, right;
  for (uint32_t index = 0; index < side; ++index) {
    left.push_back(noise(shader, {MatrixUse::a, size.m, size.k}, threads, index));
    right.push_back(noise(shader, {MatrixUse::b, size.k, size.n}, threads, side + index));
  }
  std::vector<shader::MatrixVariable> sums;
  while (sums.size() < size_t{side} * side) sums.emplace_back(filled_matrix(shader, {MatrixUse::sum, size.m, size.n}));
  shader.loop(shader.u32(0), steps, 1, [&](shader::U32) {
    for (size_t at = 0; at < sums.size(); ++at)
      sums[at].set(multiply_add(left[at / side], right[at % side], sums[at].get()));
  });
  shader::F32 total = shader.f32(0);
  for (const shader::MatrixVariable& sum : sums) {
    for (const shader::F32 element :
         elements_of(sum.get(), MatrixUse::sum, static_cast<int>(size.m * size.n / threads)))
      total = total + element;
  }
  shader::Buffer(shader, 0, shader::Usage::write)
      .store(shader.thread_in_subgroup(), {shader::bitcast<uint32_t>(total)});
  return plan::seal(
      {.words = shader.finish(1), .binding_count = 1, .threads = subgroups * threads, .subgroup_size = threads});
}

void measure() {
  vulkan::Device device(DeviceOptions{}, {});
  const Capabilities& capabilities = device.adapter().capabilities;
  if (!capabilities.matrix) throw std::runtime_error("the device has no cooperative matrices");
  const MatrixShape size = *capabilities.matrix;
  const bool is_software = device.adapter().info.kind == DeviceKind::software;
  const uint32_t steps = is_software ? 16 : 1024,
                 groups = is_software ? 16 : 16 * static_cast<uint32_t>(capabilities.likely_compute_units());
  const auto module = write_products(size, capabilities.subgroup_size, steps);

  const plan::Region totals{plan::Arena::scratch, 0, 0, sizeof(float) * capabilities.subgroup_size};
  plan::Plan plan{.dispatches = {{.module = module, .bindings = {totals}, .groups = {groups, 1, 1}}}};
  plan.buffers.at(static_cast<size_t>(totals.arena)) = {totals.size};
  vulkan::PipelineStore store(device, "", {});
  const vulkan::PipelineSet pipelines{{module->hash, store.get(*module)}};
  vulkan::Workspace workspace(device, false);
  workspace.grow(plan, true, {});
  vulkan::Recording recording(device, plan, {plan, workspace}, pipelines, {.timing = vulkan::Timing::whole});
  std::vector<double> milliseconds(201);
  for (double& time : milliseconds) {
    recording.replay({});
    time = recording.intervals().at(0);
  }
  std::ranges::sort(milliseconds);
  const double flops = 2.0 * size.m * size.n * size.k * side * side * steps * subgroups * groups;
  fmt::print("{}: {:.3g} TFLOP/s\n", device.adapter().info.name, flops * 1e-9 / milliseconds[milliseconds.size() / 2]);
}

}  // namespace
}  // namespace pumice

int main() {
  try {
    pumice::measure();
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "matrix_ceiling: {}\n", error.what());
    return 1;
  }
}
