#include "shader/shader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "shader/emitter.h"
#include "shader/index_arithmetic.h"

namespace pumice::shader {
namespace {

/// 128 bytes, the least that a device may offer.
constexpr size_t max_push_constants = 32;

uint32_t semantics_of(const Emitter& emitter, Order order, uint32_t memory) {
  const uint32_t available = emitter.settings().memory_model ? spv::MemorySemanticsMakeAvailableMask : 0;
  const uint32_t visible = emitter.settings().memory_model ? spv::MemorySemanticsMakeVisibleMask : 0;
  if (order == Order::release) return memory | spv::MemorySemanticsReleaseMask | available;
  if (order == Order::acquire) return memory | spv::MemorySemanticsAcquireMask | visible;
  return memory | spv::MemorySemanticsAcquireReleaseMask | available | visible;
}

}  // namespace

struct Shader::State {
  explicit State(Shader& shader) : indices(shader) {}

  std::vector<PushConstant> push_constants;
  std::map<int, Expr> meanings;
  IndexArithmetic indices;
};

template <class T>
Variable<T>::Variable(Scalar<T> initial)
    : shader_(initial.shader), pointer_(shader_->emitter().local(shader_->emitter().template scalar_type<T>())) {
  set(initial);
}

template <class T>
Scalar<T> Variable<T>::get() const {
  Emitter& emitter = shader_->emitter();
  return {shader_, emitter.effect(spv::OpLoad, emitter.scalar_type<T>(), {pointer_})};
}

template <class T>
void Variable<T>::set(Like<T> value) const {
  shader_->emitter().statement(spv::OpStore, {pointer_, value.in(*shader_).id});
}

template class Variable<bool>;
template class Variable<uint32_t>;
template class Variable<int32_t>;
template class Variable<float>;

Shader::Shader(Settings settings)
    : emitter_(std::make_unique<Emitter>(std::move(settings))), state_(std::make_unique<State>(*this)) {}
Shader::~Shader() = default;

Bool Shader::boolean(bool value) {
  return {this, emitter_->constant(value ? spv::OpConstantTrue : spv::OpConstantFalse, emitter_->scalar_type<bool>())};
}
U32 Shader::u32(uint32_t value) { return {this, emitter_->word(value)}; }
I32 Shader::i32(int32_t value) { return Operand<int32_t>(value).in(*this); }
F32 Shader::f32(float value) { return Operand<float>(value).in(*this); }

U32 Shader::builtin(uint32_t which, int component) {
  Emitter& emitter = *emitter_;
  const Id type = emitter.words_type(component < 0 ? 1 : 3);
  const Id variable = emitter.once({spv::DecorationBuiltIn, which}, [&] {
    const Id id = emitter.global(spv::StorageClassInput, type);
    emitter.decorate(id, spv::DecorationBuiltIn, {which});
    emitter.definition(id).uniform = which == spv::BuiltInWorkgroupId || which == spv::BuiltInNumWorkgroups;
    return id;
  });
  const Id loaded = emitter.pure(spv::OpLoad, type, {variable});
  if (component < 0) return {this, loaded};
  return {this,
          emitter.pure(spv::OpCompositeExtract, emitter.words_type(1), {loaded}, {static_cast<uint32_t>(component)})};
}

uint32_t Shader::threads() const { return emitter_->settings().threads; }
U32 Shader::thread() { return builtin(spv::BuiltInLocalInvocationId, 0); }
U32 Shader::group(int axis) { return builtin(spv::BuiltInWorkgroupId, axis); }
U32 Shader::group_count(int axis) { return builtin(spv::BuiltInNumWorkgroups, axis); }

U32 Shader::subgroup() {
  emitter_->require(spv::CapabilityGroupNonUniform);
  return builtin(spv::BuiltInSubgroupId, -1);
}

U32 Shader::thread_in_subgroup() {
  emitter_->require(spv::CapabilityGroupNonUniform);
  return builtin(spv::BuiltInSubgroupLocalInvocationId, -1);
}

U32 Shader::push_constant(const PushConstant& key) {
  std::vector<PushConstant>& keys = state_->push_constants;
  const auto position = static_cast<uint32_t>(std::find(keys.begin(), keys.end(), key) - keys.begin());
  if (position == keys.size()) keys.push_back(key);
  if (keys.size() > max_push_constants)
    fail(ErrorKind::device, "a kernel needs more than {} dynamic sizes and offsets", max_push_constants);
  Emitter& emitter = *emitter_;
  const Id word = emitter.words_type(1);
  // `finish` declares the block, once its length is known.
  const Id block = emitter.once({spv::OpVariable, spv::StorageClassPushConstant}, [&] { return emitter.new_id(); });
  const Id pointer = emitter.pure(spv::OpAccessChain, emitter.pointer_type(spv::StorageClassPushConstant, word),
                                  {block, emitter.word(0), emitter.word(position)});
  return {this, emitter.pure(spv::OpLoad, word, {pointer})};
}

const std::vector<PushConstant>& Shader::push_constants() const { return state_->push_constants; }

Expr Shader::index(U32 value, const Expr& extent) {
  if (const auto known = emitter_->constant_bits(value.id)) return static_cast<int64_t>(*known);
  if (!state_->indices.fits_32_bits(extent - 1)) {
    fail(ErrorKind::device, "a kernel would run over {} positions, more than the 32 bits that it counts with",
         extent.evaluate(emitter_->settings().symbols));
  }
  return Expr::local(static_cast<int>(value.id), extent);
}

Expr Shader::named(U32 value, const Expr& meaning, const Expr& extent) {
  const auto id = static_cast<int>(value.id);
  if (!meaning.has(AtomKind::local, id)) state_->meanings.emplace(id, meaning);
  return index(value, extent);
}

const std::map<int, Expr>& Shader::meanings() const { return state_->meanings; }

IndexArithmetic& Shader::indices() { return state_->indices; }
U32 Shader::value(const Expr& e) { return state_->indices.value(e); }
Bool Shader::non_negative(const Expr& e) { return state_->indices.non_negative(e); }

void Shader::when(Bool condition, const Block& body, const Block& otherwise) {
  Emitter& emitter = *emitter_;
  if (const auto known = emitter.constant_bits(condition.id)) {
    if (const Block& taken = *known != 0 ? body : otherwise) taken();
    return;
  }
  const Id merge = emitter.new_id();
  const Id first = emitter.new_id();
  const Id second = otherwise ? emitter.new_id() : merge;
  emitter.statement(spv::OpSelectionMerge, {merge, spv::SelectionControlMaskNone});
  emitter.statement(spv::OpBranchConditional, {condition.id, first, second});
  for (const auto& [label, block] : {std::pair(first, &body), std::pair(second, &otherwise)}) {
    if (label == merge) continue;
    emitter.open(Emitter::Nesting::branch, emitter.definition(condition.id).uniform);
    emitter.statement(spv::OpLabel, {label});
    (*block)();
    emitter.statement(spv::OpBranch, {merge});
    emitter.append(emitter.close());
  }
  emitter.statement(spv::OpLabel, {merge});
}

void Shader::loop_while(const std::function<Bool()>& condition, const Block& body, Unroll unroll) {
  Emitter& emitter = *emitter_;
  const Id header = emitter.new_id();
  const Id test = emitter.new_id();
  const Id inside = emitter.new_id();
  const Id next = emitter.new_id();
  const Id merge = emitter.new_id();
  emitter.open(Emitter::Nesting::loop, true);
  emitter.statement(spv::OpBranch, {header});
  emitter.statement(spv::OpLabel, {header});
  emitter.statement(spv::OpLoopMerge,
                    {merge, next, unroll == Unroll::never ? spv::LoopControlDontUnrollMask : spv::LoopControlMaskNone});
  emitter.statement(spv::OpBranch, {test});
  emitter.statement(spv::OpLabel, {test});
  const Bool goes_on = condition();
  if (!emitter.definition(goes_on.id).uniform) emitter.mark_divergent();
  emitter.statement(spv::OpBranchConditional, {goes_on.id, inside, merge});
  emitter.statement(spv::OpLabel, {inside});
  body();
  emitter.statement(spv::OpBranch, {next});
  emitter.statement(spv::OpLabel, {next});
  emitter.statement(spv::OpBranch, {header});
  emitter.statement(spv::OpLabel, {merge});
  emitter.append(emitter.close());
}

void Shader::loop(Operand<uint32_t> begin, Operand<uint32_t> end, Operand<uint32_t> step,
                  const std::function<void(U32)>& body, Unroll unroll) {
  const bool uniform =
      emitter_->definition(begin.in(*this).id).uniform && emitter_->definition(step.in(*this).id).uniform;
  const Variable<uint32_t> counter(begin.in(*this));
  U32 current;
  loop_while(
      [&] {
        current = counter.get();
        emitter_->definition(current.id).uniform = uniform;
        return current < end;
      },
      [&] {
        body(current);
        counter.set(current + step);
      },
      unroll);
}

void Shader::repeat(const Expr& count, const std::function<void(const Expr&)>& body, Unroll unroll) {
  if (count.range().high <= 0) return;
  if (count == 1) return body(0);
  loop(
      0U, value(max(count, 0)), 1U, [&](U32 i) { body(index(i, count)); }, unroll);
}

void Shader::exactly(const Block& body) {
  const bool before = std::exchange(emitter_->exact, true);
  body();
  emitter_->exact = before;
}

void Shader::in_order(const Block& body) { emitter_->settings().keeps_float_order ? body() : exactly(body); }

void Shader::barrier(Visible memory) {
  Emitter& emitter = *emitter_;
  ensure(emitter.in_uniform_flow(), "all threads of a workgroup reach each barrier");
  const Id scope = emitter.word(spv::ScopeWorkgroup);
  uint32_t classes = spv::MemorySemanticsWorkgroupMemoryMask;
  if (memory == Visible::shared_and_buffers) classes |= spv::MemorySemanticsUniformMemoryMask;
  emitter.statement(spv::OpControlBarrier, {scope, scope, emitter.word(semantics_of(emitter, Order::both, classes))});
}

void Shader::fence(Order order) {
  Emitter& emitter = *emitter_;
  const Id scope = emitter.word(emitter.settings().memory_model ? spv::ScopeQueueFamily : spv::ScopeDevice);
  emitter.statement(spv::OpMemoryBarrier,
                    {scope, emitter.word(semantics_of(emitter, order, spv::MemorySemanticsUniformMemoryMask))});
}

U32 Shader::shuffle_xor(U32 value, uint32_t mask) {
  Emitter& emitter = *emitter_;
  emitter.require(spv::CapabilityGroupNonUniformShuffle);
  return {this, emitter.effect(spv::OpGroupNonUniformShuffleXor, emitter.words_type(1),
                               {emitter.word(spv::ScopeSubgroup), value.id, emitter.word(mask)})};
}

uint32_t Shader::shared_bytes() const { return emitter_->shared_bytes; }

const std::vector<TexelView>& Shader::texel_views() const { return emitter_->texel_views; }

Words Shader::finish(uint32_t storage_buffers) {
  Emitter& emitter = *emitter_;
  uint32_t binding = storage_buffers;
  for (const Id variable : emitter.texel_variables) {
    emitter.decorate(variable, spv::DecorationDescriptorSet, {0});
    emitter.decorate(variable, spv::DecorationBinding, {binding++});
  }
  if (!state_->push_constants.empty()) {
    const Id length = emitter.word(static_cast<uint32_t>(state_->push_constants.size()));
    const Id array = emitter.new_id();
    emitter.declare(spv::OpTypeArray, {array, emitter.words_type(1), length});
    emitter.decorate(array, spv::DecorationArrayStride, {4});
    const Id variable = emitter.once({spv::OpVariable, spv::StorageClassPushConstant}, nullptr);
    emitter.global(spv::StorageClassPushConstant, emitter.block_of(array), variable);
  }
  return emitter.finish();
}

}  // namespace pumice::shader
