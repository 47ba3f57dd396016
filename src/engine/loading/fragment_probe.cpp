#include "engine/loading/fragment_probe.h"

#include <bit>

#include "shader/matrix.h"
#include "vulkan/recording.h"

namespace pumice::engine {
namespace {

using shader::MatrixUse;

constexpr uint32_t most_elements = 256;

std::array<shader::MatrixType, 3> types_of(const MatrixShape& size) {
  return {{{MatrixUse::a, size.m, size.k}, {MatrixUse::b, size.k, size.n}, {MatrixUse::sum, size.m, size.n}}};
}

/// Loads matrices whose elements are their own row-major positions, and writes out what each thread got.
std::shared_ptr<const plan::Module> write_probe(const Capabilities& capabilities) {
  const uint32_t threads = capabilities.subgroup_size;
  shader::Shader shader({.name = "fragments", .threads = threads, .memory_model = true});
  const shader::Shared halves(shader, most_elements / 2);
  const shader::Shared floats(shader, most_elements);
  const shader::U32 thread = shader.thread_in_subgroup();
  shader.loop(thread, most_elements, threads, [&](shader::U32 at) {
    floats.store(at, {shader::bitcast<uint32_t>(to_float(at))});
    shader.when(at < most_elements / 2,
                [&] { halves.store(at, {pack_halves(to_float(at * 2U), to_float(at * 2U + 1U))}); });
  });
  shader.barrier();
  const shader::Buffer answer(shader, 0, shader::Usage::write);
  uint32_t first = 0;
  for (const shader::MatrixType& type : types_of(capabilities.matrix.value())) {
    const bool is_sum = type.use == MatrixUse::sum;
    const shader::Matrix matrix =
        load_matrix(is_sum ? floats : halves, {shader.u32(0), type.columns / (is_sum ? 1 : 2)}, type);
    const uint32_t count = type.rows * type.columns / threads;
    uint32_t position = first;
    for (const shader::F32 element : elements_of(matrix, type.use, static_cast<int>(count)))
      answer.store(thread * count + position++, {shader::bitcast<uint32_t>(to_signed(element))});
    first += most_elements;
  }
  return plan::seal({.words = shader.finish(1), .binding_count = 1, .threads = threads, .subgroup_size = threads});
}

std::optional<FragmentLayout::Steps> steps_in(std::span<const int> positions) {
  FragmentLayout::Steps steps{};
  for (size_t bit = 0; size_t{1} << bit < positions.size(); ++bit) steps.at(bit) = positions[size_t{1} << bit];
  for (size_t number = 0; number < positions.size(); ++number) {
    int expected = 0;
    for (size_t bit = 0; bit < steps.size(); ++bit) expected += (number >> bit & 1U) != 0 ? steps.at(bit) : 0;
    if (positions[number] != expected) return std::nullopt;
  }
  return steps;
}

}  // namespace

std::optional<FragmentLayout> probe_fragments(vulkan::Device& device, vulkan::PipelineStore& store,
                                              const vulkan::Patience& patience) {
  const Capabilities& capabilities = device.adapter().capabilities;
  const plan::Region answer{plan::Arena::outputs, 0, 0, 3 * sizeof(int) * most_elements};
  const auto module = write_probe(capabilities);
  plan::Plan plan{.outputs = {{answer}}, .dispatches = {{.module = module, .bindings = {answer}, .groups = {1, 1, 1}}}};
  plan.buffers.at(static_cast<size_t>(answer.arena)) = {answer.size};
  const vulkan::PipelineSet pipelines{{module->hash, store.get(*module)}};
  vulkan::Workspace workspace(device, false);
  workspace.grow(plan, true, patience);
  vulkan::Recording(device, plan, {plan, workspace}, pipelines, {}).replay(patience);

  const vulkan::Buffer& buffer = workspace.host_buffer(answer);
  buffer.invalidate();
  std::vector<FragmentLayout::Steps> found;
  for (const shader::MatrixType& type : types_of(capabilities.matrix.value())) {
    const int* first = reinterpret_cast<const int*>(buffer.mapped()) + found.size() * most_elements;
    const auto steps = steps_in({first, static_cast<size_t>(type.rows * type.columns)});
    if (!steps) return std::nullopt;
    found.push_back(*steps);
  }
  return FragmentLayout{found[0], found[1], found[2]};
}

}  // namespace pumice::engine
