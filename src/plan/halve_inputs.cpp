#include "plan/halve_inputs.h"

#include "base/integer.h"
#include "plan/memory.h"
#include "shader/memory.h"

namespace pumice::plan {
namespace {

constexpr uint32_t threads = 128;
constexpr uint32_t in_thread = 4;

std::shared_ptr<const Module> write_widening(const Capabilities& capabilities) {
  shader::Shader shader({.name = "widen",
                         .threads = threads,
                         .preserves_nan = capabilities.preserves_nan,
                         .memory_model = capabilities.needs_memory_model});
  const shader::U32 vector = shader.group(0) * threads + shader.thread();
  shader.when(vector < shader.push_constant(shader::push::Argument{0}), [&] {
    std::vector<shader::U32> floats;
    for (const shader::U32 word : shader::Buffer(shader, 0, shader::Usage::read).load(vector, in_thread / 2)) {
      for (const int which : {0, 1}) floats.push_back(shader::bitcast<uint32_t>(unpack_half(word, which)));
    }
    shader::Buffer(shader, 1, shader::Usage::write).store(vector, floats);
  });
  return seal({.words = shader.finish(2), .binding_count = 2, .push_constant_count = 1, .threads = threads});
}

}  // namespace

std::shared_ptr<const Module> halve_inputs(Plan& plan, const Capabilities& capabilities, uint64_t least_bytes) {
  std::shared_ptr<const Module> module;
  std::vector<Dispatch> first;
  std::vector<uint64_t>& buffers = plan.buffers.at(static_cast<size_t>(Arena::inputs));
  for (Transfer& input : plan.inputs) {
    Region floats = input.region;
    const int64_t vectors = divide_up(static_cast<int64_t>(floats.size / sizeof(float)), in_thread);
    const auto groups = static_cast<uint32_t>(divide_up(vectors, threads));
    floats.size = padded_size(floats.size);
    if (!input.is_rounded || floats.size < least_bytes || floats.size > capabilities.max_binding_bytes ||
        groups > capabilities.max_groups[0])
      continue;
    if (!module) module = write_widening(capabilities);
    input.dtype = DType::f16;
    input.region = {Arena::inputs, static_cast<uint32_t>(buffers.size()), 0, input.region.size / 2};
    Region halves = input.region;
    buffers.push_back(halves.size = padded_size(halves.size));
    first.push_back({.module = module,
                     .bindings = {halves, floats},
                     .push_constants = {static_cast<uint32_t>(vectors)},
                     .groups = {groups, 1, 1}});
  }
  if (!module) return nullptr;
  plan.dispatches.front().barrier_before = true;
  plan.dispatches.insert(plan.dispatches.begin(), first.begin(), first.end());
  return module;
}

}  // namespace pumice::plan
