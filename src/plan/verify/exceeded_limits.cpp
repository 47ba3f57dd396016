// The check of a plan against a device's limits. What a module needs is read from its SPIR-V, not from its record.
#include <fmt/core.h>

#include <map>
#include <set>
#include <spirv/unified1/spirv.hpp>

#include "plan/verify/hazards.h"

namespace pumice::plan {
namespace {

constexpr size_t header_words = 5;
constexpr uint32_t spirv_1_3 = 0x10300;
constexpr uint64_t most_push_constants = 32;
// Newer than the oldest SPIR-V headers that we build with.
constexpr uint32_t cooperative_matrix = 6022;
constexpr uint32_t first_of_matrix2 = 5430;
constexpr uint32_t last_of_matrix2 = 5439;

struct Needs {
  std::vector<uint32_t> features;
  uint64_t threads = 0;
  uint64_t shared_bytes = 0;
  uint64_t storage_buffers = 0;
  uint64_t texel_views = 0;
};

Needs needs_of(const std::vector<uint32_t>& words) {
  Needs needs;
  std::map<uint32_t, uint64_t> amounts;  // By id: the bytes of a type or of what it points to, or a constant's value.
  std::set<uint32_t> bindings;
  for (size_t at = header_words; at < words.size(); at += std::max(words[at] >> 16U, 1U)) {
    const auto operand = [&](size_t position) { return words.at(at + 1 + position); };
    switch (words[at] & 0xffffU) {
      case spv::OpCapability:
        needs.features.push_back(operand(0));
        break;
      case spv::OpExecutionMode:
        if (operand(1) == spv::ExecutionModeLocalSize) needs.threads = uint64_t{operand(2)} * operand(3) * operand(4);
        break;
      case spv::OpDecorate:
        if (operand(1) == spv::DecorationBinding) bindings.insert(operand(2));
        break;
      case spv::OpTypeBool:
        amounts[operand(0)] = 4;
        break;
      case spv::OpTypeInt:
      case spv::OpTypeFloat:
        amounts[operand(0)] = operand(1) / 8;
        break;
      case spv::OpTypeVector:
        amounts[operand(0)] = amounts[operand(1)] * operand(2);
        break;
      case spv::OpTypeArray:
        amounts[operand(0)] = amounts[operand(1)] * amounts[operand(2)];
        break;
      case spv::OpTypePointer:
        amounts[operand(0)] = amounts[operand(2)];
        break;
      case spv::OpConstant:
        amounts[operand(1)] = operand(2);
        break;
      case spv::OpVariable:
        if (operand(2) == spv::StorageClassWorkgroup) needs.shared_bytes += amounts[operand(0)];
        if (operand(2) == spv::StorageClassUniformConstant) ++needs.texel_views;
        break;
      default:
        break;
    }
  }
  needs.storage_buffers = bindings.size() - needs.texel_views;
  return needs;
}

bool offers(const Capabilities& capabilities, uint32_t feature) {
  switch (feature) {
    case spv::CapabilityShader:
    case spv::CapabilitySampledBuffer:
    case spv::CapabilityGroupNonUniform:  // Vulkan 1.1 promises the basic subgroup operations.
      return true;
    case spv::CapabilityGroupNonUniformArithmetic:
    case spv::CapabilityGroupNonUniformShuffle:
      return capabilities.subgroup_arithmetic;
    case spv::CapabilityInt16:
    case spv::CapabilityStorageBuffer16BitAccess:
      return capabilities.storage_16bit;
    case spv::CapabilityInt8:
    case spv::CapabilityStorageBuffer8BitAccess:
      return capabilities.storage_8bit;
    case spv::CapabilitySignedZeroInfNanPreserve:
      return capabilities.preserves_nan;
    case spv::CapabilityRoundingModeRTE:
      return capabilities.rounds_half_conversions;
    case spv::CapabilityDotProduct:
    case spv::CapabilityDotProductInput4x8BitPacked:
      return capabilities.integer_dot || capabilities.mixed_integer_dot;
    case spv::CapabilityVulkanMemoryModel:
      return capabilities.matrix.has_value() || capabilities.needs_memory_model;
    case spv::CapabilityFloat16:
      return capabilities.half_arithmetic || capabilities.matrix.has_value();
    case cooperative_matrix:
      return capabilities.matrix.has_value();
    default:
      return capabilities.matrix2 && feature >= first_of_matrix2 && feature <= last_of_matrix2;
  }
}

/// Collects the faults of one dispatch or buffer.
struct Findings {
  std::vector<std::string>& faults;
  std::string subject;

  void at_most(const char* what, uint64_t amount, uint64_t limit) {
    if (amount > limit)
      faults.push_back(fmt::format("{} has {} {}, and the limit is {}", subject, amount, what, limit));
  }
  void lacks(const std::string& what) {
    faults.push_back(fmt::format("{} needs {}, which the device lacks", subject, what));
  }
};

void check_module(const Module& module, const Capabilities& capabilities, Findings& findings) {
  const Needs needs = needs_of(module.words);
  findings.at_most("threads", std::max<uint64_t>(needs.threads, module.threads), capabilities.max_threads);
  findings.at_most("bytes of shared memory", std::max<uint64_t>(needs.shared_bytes, module.shared_bytes),
                   capabilities.max_shared_bytes);
  findings.at_most("storage buffers", needs.storage_buffers, capabilities.max_storage_buffers);
  findings.at_most("texel views", needs.texel_views, shader::most_texel_views);
  for (const uint32_t feature : needs.features) {
    if (!offers(capabilities, feature)) findings.lacks(fmt::format("SPIR-V capability {}", feature));
  }
  if (module.words.size() > 1 && module.words[1] > spirv_1_3 && !capabilities.matrix) {
    findings.lacks("a SPIR-V version above 1.3");
  }
  if (module.subgroup_size != 0 && module.subgroup_size != capabilities.subgroup_size) {
    findings.lacks(fmt::format("subgroups of {}", module.subgroup_size));
  }
}

}  // namespace

std::vector<std::string> find_exceeded_limits(const Plan& plan, const Capabilities& capabilities) {
  std::vector<std::string> faults;
  for (const std::vector<uint64_t>& sizes : plan.buffers) {
    for (const uint64_t size : sizes)
      Findings{faults, "a buffer"}.at_most("bytes", size, capabilities.max_buffer_bytes);
  }
  std::set<const Module*> checked;
  for (size_t index = 0; index < plan.dispatches.size(); ++index) {
    const Dispatch& dispatch = plan.dispatches[index];
    Findings findings{faults, fmt::format("dispatch {} ({})", index, dispatch.kernel)};
    findings.at_most("bindings", dispatch.bindings.size(), capabilities.max_storage_buffers);
    findings.at_most("push constants", dispatch.push_constants.size(), most_push_constants);
    for (const Region& binding : dispatch.bindings) {
      findings.at_most("bytes in a binding", binding.size, capabilities.max_binding_bytes);
    }
    for (size_t axis = 0; axis < dispatch.groups.size(); ++axis) {
      findings.at_most("groups on an axis", dispatch.groups[axis], capabilities.max_groups[axis]);
      // Some drivers lose the device on an empty grid.
      if (dispatch.groups[axis] == 0) faults.push_back(findings.subject + " has an empty grid");
    }
    if (checked.insert(dispatch.module.get()).second) check_module(*dispatch.module, capabilities, findings);
  }
  return faults;
}

}  // namespace pumice::plan
