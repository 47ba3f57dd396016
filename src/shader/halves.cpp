#include "shader/halves.h"

#include <spirv/unified1/GLSL.std.450.h>

#include "shader/emitter.h"
#include "shader/memory.h"

namespace pumice::shader {
namespace {

Id half_type(Emitter& emitter, uint32_t count) {
  emitter.require(spv::CapabilityFloat16);
  const Id half = emitter.type(spv::OpTypeFloat, {16});
  return count == 1 ? half : emitter.type(spv::OpTypeVector, {half, count});
}

/// `word` as part of a load of four halves, if it is part of a load of two or four words.
std::optional<Halves> reloaded(U32 word) {
  Shader& shader = *word.shader;
  Emitter& emitter = shader.emitter();
  const Definition part = emitter.definition(word.id);
  if (part.op != spv::OpCompositeExtract) return std::nullopt;
  const auto found = emitter.buffer_loads.find(part.operands[0]);
  if (found == emitter.buffer_loads.end()) return std::nullopt;
  const auto [binding, position, width, is_texel] = found->second;
  const uint32_t which = part.operands[1];
  emitter.require(spv::CapabilityStorageBuffer16BitAccess);
  const Id four = half_type(emitter, 4);
  const U32 at = U32{&shader, position} * (width / 2) + which / 2;
  const Buffer buffer(shader, binding, is_texel ? Usage::texture : Usage::read);
  // Compilers fold the conversion into the fetch.
  const std::optional<Id> texel = buffer.fetch(at, TexelFormat::four_halves);
  const Id loaded = texel ? emitter.pure(spv::OpFConvert, four, {*texel})
                          : emitter.pure(spv::OpLoad, four, {buffer.pointer(at, four, 8)});
  return Halves{&shader, emitter.pure(spv::OpVectorShuffle, half_type(emitter, 2), {loaded, loaded},
                                      {which % 2 * 2, which % 2 * 2 + 1})};
}

}  // namespace

Halves zero_halves(Shader& shader) {
  return {&shader, shader.emitter().constant(spv::OpConstantNull, half_type(shader.emitter(), 2))};
}

Halves nearest_halves(F32 low, F32 high) {
  Emitter& emitter = low.shader->emitter();
  emitter.require(spv::CapabilityRoundingModeRTE);
  const Id floats = emitter.pure(spv::OpCompositeConstruct,
                                 emitter.type(spv::OpTypeVector, {emitter.scalar_type<float>(), 2}), {low.id, high.id});
  return {low.shader, emitter.pure(spv::OpFConvert, half_type(emitter, 2), {floats})};
}

U32 bits_of(Halves x) {
  Emitter& emitter = x.shader->emitter();
  return {x.shader, emitter.pure(spv::OpBitcast, emitter.scalar_type<uint32_t>(), {x.id})};
}

Halves as_halves(U32 word, bool reloads) {
  Shader& shader = *word.shader;
  Emitter& emitter = shader.emitter();
  if (emitter.constant_bits(word.id) == 0U) return zero_halves(shader);
  const Id type = half_type(emitter, 2);
  if (const Definition made = emitter.definition(word.id); reloads && made.op == spv::OpSelect) {
    const Id conditions =
        emitter.pure(spv::OpCompositeConstruct, emitter.type(spv::OpTypeVector, {emitter.scalar_type<bool>(), 2}),
                     {made.operands[0], made.operands[0]});
    const Id where_true = as_halves({&shader, made.operands[1]}, true).id;
    const Id where_false = as_halves({&shader, made.operands[2]}, true).id;
    return {&shader, emitter.pure(spv::OpSelect, type, {conditions, where_true, where_false})};
  }
  if (const std::optional<Halves> halves = reloads ? reloaded(word) : std::nullopt) return *halves;
  return {&shader, emitter.pure(spv::OpBitcast, type, {word.id})};
}

Halves splat(Halves x, int which) {
  Emitter& emitter = x.shader->emitter();
  const auto component = static_cast<uint32_t>(which);
  return {x.shader, emitter.pure(spv::OpVectorShuffle, half_type(emitter, 2), {x.id, x.id}, {component, component})};
}

Halves fma(Halves a, Halves b, Halves c) {
  Emitter& emitter = a.shader->emitter();
  return {a.shader, emitter.extended(GLSLstd450Fma, half_type(emitter, 2), {a.id, b.id, c.id})};
}

F32 widen(Halves x, int which) {
  Emitter& emitter = x.shader->emitter();
  const Id half = emitter.pure(spv::OpCompositeExtract, half_type(emitter, 1), {x.id}, {static_cast<uint32_t>(which)});
  return {x.shader, emitter.pure(spv::OpFConvert, emitter.scalar_type<float>(), {half})};
}

HalvesVariable::HalvesVariable(Halves initial)
    : shader_(initial.shader), pointer_(shader_->emitter().local(half_type(shader_->emitter(), 2))) {
  set(initial);
}

Halves HalvesVariable::get() const {
  Emitter& emitter = shader_->emitter();
  return {shader_, emitter.effect(spv::OpLoad, half_type(emitter, 2), {pointer_})};
}

void HalvesVariable::set(Halves value) const { shader_->emitter().statement(spv::OpStore, {pointer_, value.id}); }

}  // namespace pumice::shader
