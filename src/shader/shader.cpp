#include "shader/shader.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "shader/emitter.h"

namespace pumice::shader {
namespace {

/// 128 bytes, the least that a device may offer.
constexpr size_t max_parameters = 32;

uint32_t synchronizes(const Emitter& emitter, spv::MemorySemanticsMask memory) {
  uint32_t semantics = spv::MemorySemanticsAcquireReleaseMask | memory;
  if (emitter.settings().memory_model)
    semantics |= spv::MemorySemanticsMakeAvailableMask | spv::MemorySemanticsMakeVisibleMask;
  return semantics;
}

/// Division by a constant of a number known to be at most `most`, as a multiply and a shift where that is exact.
U32 divide(U32 a, int64_t most, uint32_t divisor) {
  if (std::has_single_bit(divisor)) return a >> static_cast<uint32_t>(std::countr_zero(divisor));
  for (uint32_t shift = 1; shift < 32 && most < (int64_t{1} << 31); ++shift) {
    const int64_t factor = (int64_t{1} << shift) / divisor + 1;
    if (most * factor >= (int64_t{1} << 32)) break;
    if (most * (factor * divisor - (int64_t{1} << shift)) < (int64_t{1} << shift))
      return (a * static_cast<uint32_t>(factor)) >> shift;
  }
  return a / divisor;
}

/// Python's quotient, from unsigned division alone.
U32 signed_floor_divide(U32 a, U32 b) {
  const Bool flip = bitcast<int32_t>(b) < 0;
  const U32 top = select(flip, -a, a);
  const U32 sign = bitcast<uint32_t>(bitcast<int32_t>(top) >> 31U);
  return ((top ^ sign) / select(flip, -b, b)) ^ sign;
}

}  // namespace

struct Shader::State {
  struct ExprHash {
    size_t operator()(const Expr& e) const { return e.hash(); }
  };
  std::vector<int> parameters;
  std::map<int, Expr> meanings;
  std::unordered_map<Expr, Id, ExprHash> computed;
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
    : emitter_(std::make_unique<Emitter>(std::move(settings))), state_(std::make_unique<State>()) {}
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

U32 Shader::parameter(int key) {
  std::vector<int>& keys = state_->parameters;
  const auto position = static_cast<uint32_t>(std::find(keys.begin(), keys.end(), key) - keys.begin());
  if (position == keys.size()) keys.push_back(key);
  if (keys.size() > max_parameters)
    fail(ErrorKind::device, "a kernel needs more than {} dynamic sizes and offsets", max_parameters);
  Emitter& emitter = *emitter_;
  const Id word = emitter.words_type(1);
  // `finish` declares the block, once its length is known.
  const Id block = emitter.once({spv::OpVariable, spv::StorageClassPushConstant}, [&] { return emitter.new_id(); });
  const Id pointer = emitter.pure(spv::OpAccessChain, emitter.pointer_type(spv::StorageClassPushConstant, word),
                                  {block, emitter.word(0), emitter.word(position)});
  return {this, emitter.pure(spv::OpLoad, word, {pointer})};
}

const std::vector<int>& Shader::parameters() const { return state_->parameters; }

Expr Shader::index(U32 value, const Expr& extent) {
  if (const auto known = emitter_->constant_bits(value.id)) return static_cast<int64_t>(*known);
  return Expr::local(static_cast<int>(value.id), extent);
}

Expr Shader::named(U32 value, const Expr& meaning, const Expr& extent) {
  const auto id = static_cast<int>(value.id);
  if (!meaning.has(AtomKind::local, id)) state_->meanings.emplace(id, meaning);
  return index(value, extent);
}

const std::map<int, Expr>& Shader::meanings() const { return state_->meanings; }

U32 Shader::atom_value(const Atom& atom) {
  ensure(atom.kind != AtomKind::axis, "a shader sees no free axis");
  if (atom.kind == AtomKind::symbol) return parameter(atom.id);
  if (atom.kind == AtomKind::local) return {this, static_cast<Id>(atom.id)};
  if (atom.kind == AtomKind::product) {
    // Oldest first, so that the part which a loop does not change is hoisted out of it.
    Words factors;
    for (const Expr& factor : atom.operands) factors.push_back(value(factor).id);
    std::sort(factors.begin(), factors.end());
    U32 product{this, factors[0]};
    for (size_t i = 1; i < factors.size(); ++i) product = product * U32{this, factors[i]};
    return product;
  }
  const Expr& first = atom.operands[0];
  const Expr& second = atom.operands[1];
  const U32 a = value(first);
  if (atom.kind == AtomKind::min || atom.kind == AtomKind::max) {
    const I32 x = bitcast<int32_t>(a);
    const I32 y = bitcast<int32_t>(
        second.is_constant() ? value(std::clamp<int64_t>(second.value(), INT32_MIN, INT32_MAX)) : value(second));
    return bitcast<uint32_t>(atom.kind == AtomKind::min ? min(x, y) : max(x, y));
  }
  const U32 b = value(second);
  const bool power_of_two = second.is_constant() && std::has_single_bit(static_cast<uint64_t>(second.value()));
  if (atom.kind == AtomKind::mod && power_of_two) return a & (b - 1U);
  U32 quotient;
  if (first.range().low < 0 || second.range().low < 0) {
    quotient = signed_floor_divide(a, b);
  } else {
    quotient = second.is_constant() ? divide(a, first.range().high, static_cast<uint32_t>(second.value())) : a / b;
  }
  return atom.kind == AtomKind::mod ? a - quotient * b : quotient;
}

U32 Shader::value(const Expr& e) {
  const U32 offset = u32(static_cast<uint32_t>(e.offset()));
  if (e.is_constant()) return offset;
  const Expr varying = e - e.offset();
  if (const auto found = state_->computed.find(varying);
      found != state_->computed.end() && emitter_->visible(found->second)) {
    return U32{this, found->second} + offset;
  }
  std::vector<std::pair<uint32_t, Id>> parts;
  for (const Term& term : e.terms()) {
    const Id part = (atom_value(*term.atom) * static_cast<uint32_t>(term.coefficient)).id;
    parts.emplace_back(emitter_->definition(part).depth, part);
  }
  // Outermost first, so that the part which a loop does not change is hoisted out of it.
  std::sort(parts.begin(), parts.end());
  U32 sum = u32(0);
  for (const auto& [depth, part] : parts) sum = sum + U32{this, part};
  state_->computed[varying] = sum.id;
  return sum + offset;
}

Bool Shader::non_negative(const Expr& e) {
  const Expr simple = simplify_condition(e);
  if (simple.is_constant()) return boolean(simple.value() >= 0);
  const auto bound = static_cast<int32_t>(std::clamp<int64_t>(simple.offset(), -INT32_MAX, INT32_MAX));
  // A lower and an upper bound on one position then share its value.
  if (simple.terms()[0].coefficient < 0) return bitcast<int32_t>(value(simple.offset() - simple)) <= bound;
  return bitcast<int32_t>(value(simple - simple.offset())) >= -bound;
}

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

void Shader::barrier() {
  Emitter& emitter = *emitter_;
  ensure(emitter.in_uniform_flow(), "all threads of a workgroup reach each barrier");
  const Id scope = emitter.word(spv::ScopeWorkgroup);
  emitter.statement(spv::OpControlBarrier,
                    {scope, scope, emitter.word(synchronizes(emitter, spv::MemorySemanticsWorkgroupMemoryMask))});
}

void Shader::subgroup_barrier() {
  Emitter& emitter = *emitter_;
  ensure(emitter.in_uniform_flow(), "all threads of a subgroup reach each barrier");
  const Id scope = emitter.word(spv::ScopeSubgroup);
  emitter.statement(spv::OpControlBarrier,
                    {scope, scope, emitter.word(synchronizes(emitter, spv::MemorySemanticsWorkgroupMemoryMask))});
}

void Shader::fence() {
  Emitter& emitter = *emitter_;
  const Id scope = emitter.word(emitter.settings().memory_model ? spv::ScopeQueueFamily : spv::ScopeDevice);
  emitter.statement(spv::OpMemoryBarrier,
                    {scope, emitter.word(synchronizes(emitter, spv::MemorySemanticsUniformMemoryMask))});
}

Bool Shader::assume_uniform(Bool value) {
  emitter_->definition(value.id).uniform = true;
  return value;
}

U32 Shader::shuffle_xor(U32 value, uint32_t mask) {
  Emitter& emitter = *emitter_;
  emitter.require(spv::CapabilityGroupNonUniformShuffle);
  return {this, emitter.effect(spv::OpGroupNonUniformShuffleXor, emitter.words_type(1),
                               {emitter.word(spv::ScopeSubgroup), value.id, emitter.word(mask)})};
}

uint32_t Shader::shared_bytes() const { return emitter_->shared_bytes; }

Words Shader::finish() {
  Emitter& emitter = *emitter_;
  if (!state_->parameters.empty()) {
    const Id length = emitter.word(static_cast<uint32_t>(state_->parameters.size()));
    const Id array = emitter.new_id();
    emitter.declare(spv::OpTypeArray, {array, emitter.words_type(1), length});
    emitter.decorate(array, spv::DecorationArrayStride, {4});
    const Id variable = emitter.once({spv::OpVariable, spv::StorageClassPushConstant}, nullptr);
    emitter.global(spv::StorageClassPushConstant, emitter.block_of(array), variable);
  }
  return emitter.finish();
}

}  // namespace pumice::shader
