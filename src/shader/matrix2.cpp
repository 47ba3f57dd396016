#include "shader/matrix2.h"

#include "shader/emitter.h"
#include "shader/newer_spirv.h"

namespace pumice::shader {
namespace {

Emitter& requiring(Shader& shader, uint32_t capability) {
  shader.emitter().require(capability);
  shader.emitter().require_extension("SPV_NV_cooperative_matrix2");
  return shader.emitter();
}

}  // namespace

Matrix load_tensor(const Buffer& buffer, const TensorBlock& block, MatrixType type) {
  Shader& shader = *block.start.shader;
  Emitter& emitter = requiring(shader, newer::capability_matrix_tensor_addressing);
  emitter.require(newer::capability_tensor_addressing);
  emitter.require(spv::CapabilityStorageBuffer16BitAccess);
  emitter.require_extension("SPV_NV_tensor_addressing");

  const Id layout_type =
      emitter.type(newer::op_type_tensor_layout,
                   {emitter.word(2), emitter.word(block.clamps ? newer::clamp_constant : newer::clamp_undefined)});
  Id layout = emitter.pure(newer::op_create_tensor_layout, layout_type, {});
  layout =
      emitter.pure(newer::op_tensor_layout_set_dimension, layout_type, {layout, block.lines.id, block.line_length.id});
  layout = emitter.pure(newer::op_tensor_layout_set_stride, layout_type, {layout, block.pitch.id, emitter.word(1)});
  layout = emitter.pure(newer::op_tensor_layout_slice, layout_type,
                        {layout, block.first_line.id, emitter.word(block.column_major ? type.columns : type.rows),
                         block.first_in_line.id, emitter.word(block.column_major ? type.rows : type.columns)});

  const Matrix blank = filled_matrix(shader, type);
  Words operands{buffer.pointer(block.start, emitter.type(spv::OpTypeFloat, {16}), 2), blank.id, layout,
                 spv::MemoryAccessMaskNone, 0};
  if (block.column_major) {
    const Id swapped = emitter.type(newer::op_type_tensor_view,
                                    {emitter.word(2), shader.boolean(false).id, emitter.word(1), emitter.word(0)});
    operands.back() = newer::addressing_through_view;
    operands.push_back(emitter.pure(newer::op_create_tensor_view, swapped, {}));
  }
  return {&shader, blank.type, emitter.effect(newer::op_matrix_load_tensor, blank.type, operands)};
}

Matrix map_elements(const std::vector<Matrix>& matrices, const std::vector<U32>& scalars,
                    const std::function<F32(const MatrixElement&)>& function) {
  Shader* shader = matrices[0].shader;
  Emitter& emitter = requiring(*shader, newer::capability_matrix_per_element);
  const Id real = emitter.scalar_type<float>();
  Words types(2, emitter.words_type(1));
  types.resize(2 + matrices.size(), real);
  types.resize(types.size() + scalars.size(), emitter.words_type(1));
  const Id callback = emitter.function(real, types, [&](const Words& parameters) {
    MatrixElement element{{shader, parameters[0]}, {shader, parameters[1]}};
    for (size_t i = 0; i < matrices.size(); ++i) element.values.push_back({shader, parameters[2 + i]});
    for (size_t i = 2 + matrices.size(); i < parameters.size(); ++i) element.scalars.push_back({shader, parameters[i]});
    return function(element).id;
  });
  Words operands{matrices[0].id, callback};
  for (size_t i = 1; i < matrices.size(); ++i) operands.push_back(matrices[i].id);
  for (const U32 scalar : scalars) operands.push_back(scalar.id);
  return {shader, matrices[0].type, emitter.effect(newer::op_matrix_per_element, matrices[0].type, operands)};
}

Matrix reduce_rows(Matrix sums, const std::function<F32(F32, F32)>& join) {
  Emitter& emitter = requiring(*sums.shader, newer::capability_matrix_reductions);
  const Id real = emitter.scalar_type<float>();
  const Id callback = emitter.function(real, {real, real}, [&](const Words& pair) {
    return join({sums.shader, pair[0]}, {sums.shader, pair[1]}).id;
  });
  return {sums.shader, sums.type,
          emitter.effect(newer::op_matrix_reduce, sums.type, {sums.id, newer::reduce_rows, callback})};
}

Matrix to_factor(Matrix sums, MatrixType type) {
  const Id id = type_id(*sums.shader, type);
  return {sums.shader, id,
          requiring(*sums.shader, newer::capability_matrix_conversions).effect(spv::OpFConvert, id, {sums.id})};
}

}  // namespace pumice::shader
