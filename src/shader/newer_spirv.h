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

}  // namespace pumice::shader::newer
