#include "shader/matrix.h"

#include "shader/emitter.h"
#include "shader/halves.h"
#include "shader/newer_spirv.h"

namespace pumice::shader {
namespace {

Words with_place(Words operands, const Shared& memory, const MatrixPlace& place, bool store) {
  Emitter& emitter = memory.shader().emitter();
  operands.push_back(emitter.word(place.column_major ? 1 : 0));
  operands.push_back(emitter.word(static_cast<uint32_t>(place.pitch)));
  for (const uint32_t word : memory.access(store)) operands.push_back(word);
  return operands;
}

Id component_of(Emitter& emitter, MatrixType type) {
  if (type.use == MatrixUse::sum)
    return type.is_integer ? emitter.scalar_type<int32_t>() : emitter.scalar_type<float>();
  emitter.require(type.is_integer ? spv::CapabilityInt8 : spv::CapabilityFloat16);
  return type.is_integer ? emitter.type(spv::OpTypeInt, {8, 1}) : emitter.type(spv::OpTypeFloat, {16});
}

Matrix with_elements(Matrix matrix, const Words& elements) {
  for (uint32_t i = 0; i < elements.size(); ++i)
    matrix.id = matrix.shader->emitter().effect(spv::OpCompositeInsert, matrix.type, {elements[i], matrix.id, i});
  return matrix;
}

}  // namespace

Id type_id(Shader& shader, MatrixType type) {
  Emitter& emitter = shader.emitter();
  emitter.require(newer::capability_cooperative_matrix);
  emitter.require_extension("SPV_KHR_cooperative_matrix");
  const Id component = component_of(emitter, type);
  return emitter.type(
      newer::op_type_cooperative_matrix,
      {component, emitter.word(type.whole_workgroup ? spv::ScopeWorkgroup : spv::ScopeSubgroup),
       emitter.word(type.rows), emitter.word(type.columns), emitter.word(static_cast<uint32_t>(type.use))});
}

Matrix filled_matrix(Shader& shader, MatrixType type, float value) {
  Emitter& emitter = shader.emitter();
  const Id id = type_id(shader, type);
  const Id element =
      value != 0 ? shader.f32(value).id : emitter.constant(spv::OpConstant, component_of(emitter, type), {0});
  return {&shader, id, emitter.constant(spv::OpConstantComposite, id, {element})};
}

Matrix load_matrix(const Shared& memory, const MatrixPlace& place, MatrixType type) {
  Emitter& emitter = memory.shader().emitter();
  const Id id = type_id(memory.shader(), type);
  const Words operands = with_place({memory.pointer(place.position)}, memory, place, false);
  return {&memory.shader(), id, emitter.effect(newer::op_cooperative_matrix_load, id, operands)};
}

void store_matrix(const Shared& memory, const MatrixPlace& place, Matrix matrix) {
  const Words operands = with_place({memory.pointer(place.position), matrix.id}, memory, place, true);
  memory.shader().emitter().statement(newer::op_cooperative_matrix_store, operands);
}

Matrix matrix_of(MatrixType type, const std::vector<U32>& pairs) {
  Emitter& emitter = pairs[0].shader->emitter();
  Words halves;
  for (const U32 word : pairs) {
    for (uint32_t which = 0; which < 2; ++which)
      halves.push_back(
          emitter.pure(spv::OpCompositeExtract, component_of(emitter, type), {as_halves(word, false).id}, {which}));
  }
  return with_elements(filled_matrix(*pairs[0].shader, type), halves);
}

Matrix matrix_of(MatrixType type, const std::vector<F32>& sums) {
  Words ids;
  for (const F32 sum : sums) ids.push_back(sum.id);
  return with_elements(filled_matrix(*sums[0].shader, type), ids);
}

std::vector<F32> elements_of(Matrix matrix, MatrixUse use, int count) {
  Emitter& emitter = matrix.shader->emitter();
  std::vector<F32> values;
  for (uint32_t i = 0; std::cmp_less(i, count); ++i) {
    const Id element = emitter.pure(spv::OpCompositeExtract, component_of(emitter, {use}), {matrix.id}, {i});
    values.push_back({matrix.shader, use == MatrixUse::sum
                                         ? element
                                         : emitter.pure(spv::OpFConvert, emitter.scalar_type<float>(), {element})});
  }
  return values;
}

Matrix multiply_add(Matrix a, Matrix b, Matrix sum, bool are_integers) {
  Words operands{a.id, b.id, sum.id};
  if (are_integers) operands.push_back(newer::matrix_operands_all_signed);
  return {sum.shader, sum.type,
          sum.shader->emitter().effect(newer::op_cooperative_matrix_multiply_add, sum.type, operands)};
}

Matrix operator*(Matrix a, Matrix b) {
  return {a.shader, a.type, a.shader->emitter().effect(spv::OpFMul, a.type, {a.id, b.id})};
}

Matrix operator+(Matrix a, Matrix b) {
  return {a.shader, a.type, a.shader->emitter().effect(spv::OpFAdd, a.type, {a.id, b.id})};
}

MatrixVariable::MatrixVariable(Matrix initial)
    : pointer_{initial.shader, initial.type, initial.shader->emitter().local(initial.type)} {
  set(initial);
}

Matrix MatrixVariable::get() const {
  return {pointer_.shader, pointer_.type, pointer_.shader->emitter().effect(spv::OpLoad, pointer_.type, {pointer_.id})};
}

void MatrixVariable::set(Matrix value) const {
  pointer_.shader->emitter().statement(spv::OpStore, {pointer_.id, value.id});
}

}  // namespace pumice::shader
