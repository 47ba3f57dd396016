#include "shader/memory.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "shader/emitter.h"

namespace pumice::shader {
namespace {

std::vector<U32> components(Shader& shader, Id vector, int width) {
  if (width == 1) return {{&shader, vector}};
  Emitter& emitter = shader.emitter();
  std::vector<U32> words;
  words.reserve(width);
  for (int i = 0; i < width; ++i) {
    words.push_back(
        {&shader, emitter.pure(spv::OpCompositeExtract, emitter.words_type(1), {vector}, {static_cast<uint32_t>(i)})});
  }
  return words;
}

bool is_read_only(Usage usage) { return usage == Usage::read || usage == Usage::texture; }

Id vector_of(Emitter& emitter, const std::vector<U32>& words) {
  if (words.size() == 1) return words[0].id;
  Words ids;
  for (const U32 word : words) ids.push_back(word.id);
  return emitter.pure(spv::OpCompositeConstruct, emitter.words_type(static_cast<int>(words.size())), ids);
}

/// Under the Vulkan memory model, an access that other threads see has to say so.
Words with_access(Emitter& emitter, Words operands, bool is_shared, bool store, spv::Scope scope) {
  if (is_shared && emitter.settings().memory_model) {
    operands.push_back(spv::MemoryAccessNonPrivatePointerMask |
                       (store ? spv::MemoryAccessMakePointerAvailableMask : spv::MemoryAccessMakePointerVisibleMask));
    operands.push_back(emitter.word(scope));
  }
  return operands;
}

}  // namespace

Id Buffer::pointer(U32 position, Id element, uint32_t stride) const {
  Emitter& emitter = shader_->emitter();
  const Id variable = emitter.once(
      {spv::DecorationBinding, binding_, element, static_cast<uint32_t>(is_read_only(usage_) ? Usage::read : usage_)},
      [&] {
        const Id block = emitter.once({spv::OpTypeRuntimeArray, element}, [&] {
          const Id array = emitter.type(spv::OpTypeRuntimeArray, {element});
          emitter.decorate(array, spv::DecorationArrayStride, {stride});
          return emitter.block_of(array);
        });
        const Id id = emitter.global(spv::StorageClassStorageBuffer, block);
        emitter.decorate(id, spv::DecorationDescriptorSet, {0});
        emitter.decorate(id, spv::DecorationBinding, {binding_});
        if (is_read_only(usage_)) emitter.decorate(id, spv::DecorationNonWritable);
        if (usage_ == Usage::coherent && !emitter.settings().memory_model)
          emitter.decorate(id, spv::DecorationCoherent);
        return id;
      });
  const Id id = emitter.pure(spv::OpAccessChain, emitter.pointer_type(spv::StorageClassStorageBuffer, element),
                             {variable, emitter.word(0), position.id});
  emitter.definition(id).in_buffer = true;
  return id;
}

std::optional<Id> Buffer::fetch(U32 position, TexelFormat format) const {
  Emitter& emitter = shader_->emitter();
  if (usage_ != Usage::texture) return std::nullopt;
  const TexelView view{binding_, format};
  const auto number = static_cast<size_t>(std::ranges::find(emitter.texel_views, view) - emitter.texel_views.begin());
  if (number == most_texel_views) return std::nullopt;
  const Id component = format == TexelFormat::four_halves ? emitter.scalar_type<float>() : emitter.words_type(1);
  const Id image = emitter.type(spv::OpTypeImage, {component, spv::DimBuffer, 0, 0, 0, 1, spv::ImageFormatUnknown});
  if (number == emitter.texel_views.size()) {
    emitter.require(spv::CapabilitySampledBuffer);
    emitter.texel_views.push_back(view);
    emitter.texel_variables.push_back(emitter.global(spv::StorageClassUniformConstant, image));
  }
  const Id texels = emitter.pure(spv::OpLoad, image, {emitter.texel_variables[number]});
  return emitter.pure(spv::OpImageFetch, emitter.type(spv::OpTypeVector, {component, 4}),
                      {texels, bitcast<int32_t>(position).id});
}

std::vector<U32> Buffer::load(U32 position, int width) const {
  Emitter& emitter = shader_->emitter();
  const Id type = emitter.words_type(width);
  const TexelFormat format =
      width == 4 ? TexelFormat::four_words : (width == 2 ? TexelFormat::two_words : TexelFormat::word);
  const std::optional<Id> texel = fetch(position, format);
  if (texel && width == 1) return {components(*shader_, *texel, 2)[0]};
  const Id from = texel ? 0 : pointer(position, type, 4 * width);
  if (is_read_only(usage_)) {
    const Id loaded = texel ? *texel : emitter.pure(spv::OpLoad, type, {from});
    if (width > 1)
      emitter.buffer_loads[loaded] = {binding_, position.id, static_cast<uint32_t>(width), texel.has_value()};
    return components(*shader_, loaded, width);
  }
  const Words operands = with_access(emitter, {from}, usage_ == Usage::coherent, false, spv::ScopeQueueFamily);
  return components(*shader_, emitter.effect(spv::OpLoad, type, operands), width);
}

void Buffer::store(U32 position, const std::vector<U32>& words) const {
  ensure(!is_read_only(usage_), "a buffer that is stored to is writable");
  Emitter& emitter = shader_->emitter();
  const auto width = static_cast<int>(words.size());
  const Words operands{pointer(position, emitter.words_type(width), 4 * width), vector_of(emitter, words)};
  emitter.statement(spv::OpStore,
                    with_access(emitter, operands, usage_ == Usage::coherent, true, spv::ScopeQueueFamily));
}

void Buffer::store_narrow(U32 position, U32 value, int bits) const {
  Emitter& emitter = shader_->emitter();
  emitter.require(bits == 8 ? spv::CapabilityStorageBuffer8BitAccess : spv::CapabilityStorageBuffer16BitAccess);
  emitter.require(bits == 8 ? spv::CapabilityInt8 : spv::CapabilityInt16);
  if (bits == 8 && !emitter.settings().memory_model) emitter.require_extension("SPV_KHR_8bit_storage");
  const Id type = emitter.type(spv::OpTypeInt, {static_cast<uint32_t>(bits), 0});
  emitter.statement(spv::OpStore, {pointer(position, type, bits / 8), emitter.pure(spv::OpUConvert, type, {value.id})});
}

U32 Buffer::atomic(Atomic operation, U32 position, Operand<uint32_t> value) const {
  constexpr std::array ops{spv::OpAtomicIAdd, spv::OpAtomicAnd, spv::OpAtomicOr, spv::OpAtomicUMin, spv::OpAtomicUMax};
  Emitter& emitter = shader_->emitter();
  const Id word = emitter.words_type(1);
  const Id scope = emitter.word(emitter.settings().memory_model ? spv::ScopeQueueFamily : spv::ScopeDevice);
  const Words operands{pointer(position, word, 4), scope, emitter.word(spv::MemorySemanticsMaskNone),
                       value.in(*shader_).id};
  return {shader_, emitter.effect(ops.at(static_cast<size_t>(operation)), word, operands)};
}

Shared::Shared(Shader& shader, int64_t count, int width) : shader_(&shader), width_(width) {
  Emitter& emitter = shader.emitter();
  const Id array =
      emitter.type(spv::OpTypeArray, {emitter.words_type(width), emitter.word(static_cast<uint32_t>(count))});
  variable_ = emitter.global(spv::StorageClassWorkgroup, array);
  emitter.shared_bytes += static_cast<uint32_t>(count * width * 4 + 15) / 16 * 16;
}

Id Shared::pointer(U32 position) const {
  Emitter& emitter = shader_->emitter();
  return emitter.pure(spv::OpAccessChain, emitter.pointer_type(spv::StorageClassWorkgroup, emitter.words_type(width_)),
                      {variable_, position.id});
}

Words Shared::access(bool store) const { return with_access(shader_->emitter(), {}, true, store, spv::ScopeWorkgroup); }

std::vector<U32> Shared::load(U32 position) const {
  Emitter& emitter = shader_->emitter();
  const Words operands = with_access(emitter, {pointer(position)}, true, false, spv::ScopeWorkgroup);
  return components(*shader_, emitter.effect(spv::OpLoad, emitter.words_type(width_), operands), width_);
}

void Shared::store(U32 position, const std::vector<U32>& words) const {
  ensure(static_cast<int>(words.size()) == width_, "a store to shared memory fills one vector");
  Emitter& emitter = shader_->emitter();
  emitter.statement(spv::OpStore, with_access(emitter, {pointer(position), vector_of(emitter, words)}, true, true,
                                              spv::ScopeWorkgroup));
}

}  // namespace pumice::shader
