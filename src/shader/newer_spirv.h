// Numbers from the SPIR-V registry that Debian 12's headers predate. They have names of their own, so that they do not
// clash with newer headers.
#pragma once

#include <cstdint>
#include <spirv/unified1/spirv.hpp>

namespace pumice::shader::newer {

constexpr uint32_t capability_cooperative_matrix = 6022;
constexpr auto op_type_cooperative_matrix = static_cast<spv::Op>(4456);
constexpr auto op_cooperative_matrix_load = static_cast<spv::Op>(4457);
constexpr auto op_cooperative_matrix_store = static_cast<spv::Op>(4458);
constexpr auto op_cooperative_matrix_multiply_add = static_cast<spv::Op>(4459);
constexpr uint32_t matrix_operands_all_signed = 0xf;

constexpr uint32_t capability_matrix_reductions = 5430;
constexpr uint32_t capability_matrix_conversions = 5431;
constexpr uint32_t capability_matrix_per_element = 5432;
constexpr uint32_t capability_matrix_tensor_addressing = 5433;
constexpr uint32_t capability_tensor_addressing = 5439;
constexpr auto op_matrix_reduce = static_cast<spv::Op>(5366);
constexpr auto op_matrix_load_tensor = static_cast<spv::Op>(5367);
constexpr auto op_matrix_per_element = static_cast<spv::Op>(5369);
constexpr auto op_type_tensor_layout = static_cast<spv::Op>(5370);
constexpr auto op_type_tensor_view = static_cast<spv::Op>(5371);
constexpr auto op_create_tensor_layout = static_cast<spv::Op>(5372);
constexpr auto op_tensor_layout_set_dimension = static_cast<spv::Op>(5373);
constexpr auto op_tensor_layout_set_stride = static_cast<spv::Op>(5374);
constexpr auto op_tensor_layout_slice = static_cast<spv::Op>(5375);
constexpr auto op_create_tensor_view = static_cast<spv::Op>(5377);
constexpr uint32_t reduce_rows = 1;
constexpr uint32_t clamp_undefined = 0;
constexpr uint32_t clamp_constant = 1;
constexpr uint32_t addressing_through_view = 1;

}  // namespace pumice::shader::newer
