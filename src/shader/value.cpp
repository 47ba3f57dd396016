#include "shader/value.h"

#include <spirv/unified1/GLSL.std.450.h>

#include <array>
#include <bit>

#include "shader/emitter.h"
#include "shader/halves.h"

namespace pumice::shader {
namespace {

/// Picks the instruction for a type.
template <class T, class Code>
Code by_type(Code for_unsigned, Code for_signed, Code for_float) {
  if constexpr (std::is_same_v<T, float>) return for_float;
  return std::is_signed_v<T> ? for_signed : for_unsigned;
}

template <class Result, class T>
Scalar<Result> unary(spv::Op op, Scalar<T> a) {
  Emitter& emitter = a.shader->emitter();
  return {a.shader, emitter.pure(op, emitter.scalar_type<Result>(), {a.id})};
}

/// The value of an integer operation on constants.
std::optional<uint32_t> fold(spv::Op op, uint32_t a, uint32_t b) {
  switch (op) {
    case spv::OpIAdd:
      return a + b;
    case spv::OpISub:
      return a - b;
    case spv::OpIMul:
      return a * b;
    case spv::OpBitwiseAnd:
      return a & b;
    case spv::OpBitwiseOr:
      return a | b;
    case spv::OpShiftLeftLogical:
      return a << (b & 31U);
    case spv::OpShiftRightLogical:
      return a >> (b & 31U);
    case spv::OpIEqual:
      return a == b;
    case spv::OpINotEqual:
      return a != b;
    case spv::OpULessThan:
      return a < b;
    default:
      return std::nullopt;
  }
}

bool is_right_identity(spv::Op op, uint32_t b) {
  if (op == spv::OpIMul || op == spv::OpUDiv) return b == 1;
  return b == 0 && (op == spv::OpIAdd || op == spv::OpISub || op == spv::OpBitwiseOr || op == spv::OpShiftLeftLogical ||
                    op == spv::OpShiftRightLogical || op == spv::OpShiftRightArithmetic);
}

template <class Result, class T, class U>
Scalar<Result> binary(spv::Op op, Scalar<T> a, const Operand<U>& second) {
  Shader& shader = *a.shader;
  Emitter& emitter = shader.emitter();
  const Id b = second.in(shader).id;
  const auto left = emitter.constant_bits(a.id);
  const auto right = emitter.constant_bits(b);
  if (right && is_right_identity(op, *right)) return {&shader, a.id};
  if (left == 0U && (op == spv::OpIAdd || op == spv::OpBitwiseOr)) return {&shader, b};
  if (const auto folded = left && right ? fold(op, *left, *right) : std::nullopt) {
    if constexpr (std::is_same_v<Result, bool>) return shader.boolean(*folded != 0);
    return {&shader, emitter.constant(spv::OpConstant, emitter.scalar_type<Result>(), {*folded})};
  }
  return {&shader, emitter.pure(op, emitter.scalar_type<Result>(), {a.id, b})};
}

template <class T>
Scalar<T> extended(GLSLstd450 instruction, Shader* shader, const Words& inputs) {
  return {shader, shader->emitter().extended(instruction, shader->emitter().scalar_type<T>(), inputs)};
}

I32 dot(spv::Op op, U32 a, U32 b) {
  Emitter& emitter = a.shader->emitter();
  emitter.require(spv::CapabilityDotProduct);
  emitter.require(spv::CapabilityDotProductInput4x8BitPacked);
  emitter.require_extension("SPV_KHR_integer_dot_product");
  return {a.shader, emitter.pure(op, emitter.scalar_type<int32_t>(), {a.id, b.id},
                                 {spv::PackedVectorFormatPackedVectorFormat4x8Bit})};
}

Id float_pair_type(Emitter& emitter) { return emitter.type(spv::OpTypeVector, {emitter.scalar_type<float>(), 2}); }

/// The word that `value` was unpacked from as half `which`, or 0.
Id packed_source(Emitter& emitter, Id value, uint32_t which) {
  const Definition& part = emitter.definition(value);
  if (part.op != spv::OpCompositeExtract || part.operands[1] != which) return 0;
  const Definition& pair = emitter.definition(part.operands[0]);
  return pair.op == spv::OpExtInst && pair.operands[1] == GLSLstd450UnpackHalf2x16 ? pair.operands[2] : 0;
}

}  // namespace

template <class T>
Scalar<T> Operand<T>::in(Shader& shader) const {
  if (value_.shader != nullptr) return value_;
  if constexpr (std::is_same_v<T, bool>) {
    return shader.boolean(number_);
  } else {
    Emitter& emitter = shader.emitter();
    return {&shader, emitter.constant(spv::OpConstant, emitter.scalar_type<T>(), {std::bit_cast<uint32_t>(number_)})};
  }
}

// clang-format off
template <class T> Scalar<T> operator+(Scalar<T> a, Like<T> b) { return binary<T>(by_type<T>(spv::OpIAdd, spv::OpIAdd, spv::OpFAdd), a, b); }
template <class T> Scalar<T> operator-(Scalar<T> a, Like<T> b) { return binary<T>(by_type<T>(spv::OpISub, spv::OpISub, spv::OpFSub), a, b); }
template <class T> Scalar<T> operator*(Scalar<T> a, Like<T> b) { return binary<T>(by_type<T>(spv::OpIMul, spv::OpIMul, spv::OpFMul), a, b); }
template <class T> Scalar<T> operator/(Scalar<T> a, Like<T> b) { return binary<T>(by_type<T>(spv::OpUDiv, spv::OpSDiv, spv::OpFDiv), a, b); }
template <class T> Scalar<T> operator-(Scalar<T> a) { return unary<T>(by_type<T>(spv::OpSNegate, spv::OpSNegate, spv::OpFNegate), a); }
template <class T> Scalar<T> operator&(Scalar<T> a, Like<T> b) { return binary<T>(spv::OpBitwiseAnd, a, b); }
template <class T> Scalar<T> operator|(Scalar<T> a, Like<T> b) { return binary<T>(spv::OpBitwiseOr, a, b); }
template <class T> Scalar<T> operator^(Scalar<T> a, Like<T> b) { return binary<T>(spv::OpBitwiseXor, a, b); }
template <class T> Scalar<T> operator~(Scalar<T> a) { return unary<T>(spv::OpNot, a); }
// clang-format on

template <class T>
Scalar<T> operator<<(Scalar<T> a, Operand<uint32_t> count) {
  return binary<T>(spv::OpShiftLeftLogical, a, count);
}

template <class T>
Scalar<T> operator>>(Scalar<T> a, Operand<uint32_t> count) {
  return binary<T>(std::is_signed_v<T> ? spv::OpShiftRightArithmetic : spv::OpShiftRightLogical, a, count);
}

template <class T>
Bool operator==(Scalar<T> a, Like<T> b) {
  if constexpr (std::is_same_v<T, bool>) return binary<bool>(spv::OpLogicalEqual, a, b);
  return binary<bool>(by_type<T>(spv::OpIEqual, spv::OpIEqual, spv::OpFOrdEqual), a, b);
}

template <class T>
Bool operator!=(Scalar<T> a, Like<T> b) {
  if constexpr (std::is_same_v<T, bool>) return binary<bool>(spv::OpLogicalNotEqual, a, b);
  return binary<bool>(by_type<T>(spv::OpINotEqual, spv::OpINotEqual, spv::OpFUnordNotEqual), a, b);
}

template <class T>
Bool operator<(Scalar<T> a, Like<T> b) {
  return binary<bool>(by_type<T>(spv::OpULessThan, spv::OpSLessThan, spv::OpFOrdLessThan), a, b);
}

template <class T>
Bool operator<=(Scalar<T> a, Like<T> b) {
  return binary<bool>(by_type<T>(spv::OpULessThanEqual, spv::OpSLessThanEqual, spv::OpFOrdLessThanEqual), a, b);
}

template <class T>
Bool operator>(Scalar<T> a, Like<T> b) {
  return b.in(*a.shader) < a;
}

template <class T>
Bool operator>=(Scalar<T> a, Like<T> b) {
  return b.in(*a.shader) <= a;
}

template <class T>
Scalar<T> min(Scalar<T> a, Like<T> b) {
  return extended<T>(by_type<T>(GLSLstd450UMin, GLSLstd450SMin, GLSLstd450FMin), a.shader, {a.id, b.in(*a.shader).id});
}

template <class T>
Scalar<T> max(Scalar<T> a, Like<T> b) {
  return extended<T>(by_type<T>(GLSLstd450UMax, GLSLstd450SMax, GLSLstd450FMax), a.shader, {a.id, b.in(*a.shader).id});
}

template <class T>
Scalar<T> select(Bool condition, Scalar<T> where_true, Like<T> where_false) {
  Emitter& emitter = condition.shader->emitter();
  const Scalar<T> other = where_false.in(*condition.shader);
  if (const auto known = emitter.constant_bits(condition.id)) return *known != 0 ? where_true : other;
  if (other.id == where_true.id) return other;
  return {condition.shader,
          emitter.pure(spv::OpSelect, emitter.scalar_type<T>(), {condition.id, where_true.id, other.id})};
}

template <class To, class From>
Scalar<To> bitcast(Scalar<From> value) {
  Emitter& emitter = value.shader->emitter();
  const Id type = emitter.scalar_type<To>();
  if (const auto bits = emitter.constant_bits(value.id))
    return {value.shader, emitter.constant(spv::OpConstant, type, {*bits})};
  if constexpr (std::is_same_v<To, From>) return value;
  return unary<To>(spv::OpBitcast, value);
}

U32 operator%(U32 a, Operand<uint32_t> b) { return binary<uint32_t>(spv::OpUMod, a, b); }

Bool operator&&(Bool a, Bool b) {
  Emitter& emitter = a.shader->emitter();
  if (const auto known = emitter.constant_bits(a.id)) return *known != 0 ? b : a;
  if (const auto known = emitter.constant_bits(b.id)) return *known != 0 ? a : b;
  return a.id == b.id ? a : binary<bool>(spv::OpLogicalAnd, a, Operand<bool>(b));
}

Bool operator||(Bool a, Bool b) {
  Emitter& emitter = a.shader->emitter();
  if (const auto known = emitter.constant_bits(a.id)) return *known != 0 ? a : b;
  if (const auto known = emitter.constant_bits(b.id)) return *known != 0 ? b : a;
  return binary<bool>(spv::OpLogicalOr, a, Operand<bool>(b));
}

Bool operator!(Bool a) {
  if (const auto known = a.shader->emitter().constant_bits(a.id)) return a.shader->boolean(*known == 0);
  return unary<bool>(spv::OpLogicalNot, a);
}

F32 to_float(U32 value) { return unary<float>(spv::OpConvertUToF, value); }
F32 to_float(I32 value) { return unary<float>(spv::OpConvertSToF, value); }
I32 to_signed(F32 value) { return unary<int32_t>(spv::OpConvertFToS, value); }

U32 multiply_high(U32 a, Operand<uint32_t> b) {
  Emitter& emitter = a.shader->emitter();
  const Id word = emitter.scalar_type<uint32_t>();
  const Id both =
      emitter.pure(spv::OpUMulExtended, emitter.type(spv::OpTypeStruct, {word, word}), {a.id, b.in(*a.shader).id});
  return {a.shader, emitter.pure(spv::OpCompositeExtract, word, {both}, {1})};
}

I32 highest_bit(U32 value) { return extended<int32_t>(GLSLstd450FindUMsb, value.shader, {value.id}); }

F32 call(Builtin function, F32 x) {
  constexpr std::array instructions{GLSLstd450FAbs,      GLSLstd450Floor, GLSLstd450Ceil,        GLSLstd450Trunc,
                                    GLSLstd450RoundEven, GLSLstd450Sqrt,  GLSLstd450InverseSqrt, GLSLstd450Exp,
                                    GLSLstd450Exp2,      GLSLstd450Log,   GLSLstd450Log2};
  return extended<float>(instructions.at(static_cast<size_t>(function)), x.shader, {x.id});
}

F32 fma(F32 a, Operand<float> b, Operand<float> c) {
  return extended<float>(GLSLstd450Fma, a.shader, {a.id, b.in(*a.shader).id, c.in(*a.shader).id});
}

I32 dot_bytes(U32 a, U32 b) { return dot(spv::OpSDot, a, b); }
I32 dot_mixed_bytes(U32 a, U32 b) { return dot(spv::OpSUDot, a, b); }

std::optional<std::pair<F32, F32>> factors_of(F32 x) {
  const Definition& made = x.shader->emitter().definition(x.id);
  if (made.op != spv::OpFMul) return std::nullopt;
  return std::pair(F32{x.shader, made.operands.at(0)}, F32{x.shader, made.operands.at(1)});
}

Bool is_nan(F32 x) {
  // A driver that need not preserve NaN may answer no without looking.
  if (!x.shader->emitter().settings().preserves_nan) return (bitcast<uint32_t>(x) & 0x7fffffffU) > 0x7f800000U;
  return unary<bool>(spv::OpIsNan, x);
}

Bool is_infinite(F32 x) { return unary<bool>(spv::OpIsInf, x); }

U32 pack_halves(F32 low, F32 high, F32 (*round)(F32)) {
  Shader& shader = *low.shader;
  Emitter& emitter = shader.emitter();
  // Halves that are only moved, padding and all, stay packed.
  const Id source = packed_source(emitter, low.id, 0);
  if (source != 0 && source == packed_source(emitter, high.id, 1)) return {&shader, source};
  if (emitter.constant_bits(low.id) == 0U && emitter.constant_bits(high.id) == 0U) return shader.u32(0);
  if (emitter.definition(low.id).op == spv::OpSelect && emitter.definition(high.id).op == spv::OpSelect) {
    const Words a = emitter.definition(low.id).operands;
    const Words b = emitter.definition(high.id).operands;
    if (a[0] == b[0]) {
      const U32 where_true = pack_halves({&shader, a[1]}, {&shader, b[1]}, round);
      return select(Bool{&shader, a[0]}, where_true, pack_halves({&shader, a[2]}, {&shader, b[2]}, round));
    }
  }
  for (uint32_t which = 0; which < 2 && round == nullptr; ++which) {
    // A transposition.
    const U32 first{&shader, packed_source(emitter, low.id, which)};
    const U32 second{&shader, packed_source(emitter, high.id, which)};
    if (first.id == 0 || second.id == 0) continue;
    return which == 0 ? (first & 0xffffU) | (second << 16U) : (first >> 16U) | (second & 0xffff0000U);
  }
  for (F32* value : {&low, &high}) {
    const bool is_half = emitter.constant_bits(value->id) == 0U || packed_source(emitter, value->id, 0) != 0 ||
                         packed_source(emitter, value->id, 1) != 0;
    if (round == nullptr || is_half) continue;
    if (emitter.settings().rounds_half_conversions) return bits_of(nearest_halves(low, high));
    *value = round(*value);
  }
  const Id pair = emitter.pure(spv::OpCompositeConstruct, float_pair_type(emitter), {low.id, high.id});
  return extended<uint32_t>(GLSLstd450PackHalf2x16, &shader, {pair});
}

F32 unpack_half(U32 word, int which) {
  Emitter& emitter = word.shader->emitter();
  const Id pair = emitter.extended(GLSLstd450UnpackHalf2x16, float_pair_type(emitter), {word.id});
  return {word.shader,
          emitter.pure(spv::OpCompositeExtract, emitter.scalar_type<float>(), {pair}, {static_cast<uint32_t>(which)})};
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define PUMICE_ANY_TYPE(T)                         \
  template class Operand<T>;                       \
  template Bool operator==<T>(Scalar<T>, Like<T>); \
  template Bool operator!=<T>(Scalar<T>, Like<T>); \
  template Scalar<T> select<T>(Bool, Scalar<T>, Like<T>);
#define PUMICE_NUMBER(T)                               \
  PUMICE_ANY_TYPE(T)                                   \
  template Scalar<T> operator+<T>(Scalar<T>, Like<T>); \
  template Scalar<T> operator-<T>(Scalar<T>, Like<T>); \
  template Scalar<T> operator*<T>(Scalar<T>, Like<T>); \
  template Scalar<T> operator/<T>(Scalar<T>, Like<T>); \
  template Scalar<T> operator-<T>(Scalar<T>);          \
  template Bool operator< <T>(Scalar<T>, Like<T>);     \
  template Bool operator<=<T>(Scalar<T>, Like<T>);     \
  template Bool operator><T>(Scalar<T>, Like<T>);      \
  template Bool operator>=<T>(Scalar<T>, Like<T>);     \
  template Scalar<T> min<T>(Scalar<T>, Like<T>);       \
  template Scalar<T> max<T>(Scalar<T>, Like<T>);       \
  template U32 bitcast<uint32_t, T>(Scalar<T>);        \
  template I32 bitcast<int32_t, T>(Scalar<T>);         \
  template F32 bitcast<float, T>(Scalar<T>);
#define PUMICE_INTEGER(T)                                          \
  PUMICE_NUMBER(T)                                                 \
  template Scalar<T> operator&<T>(Scalar<T>, Like<T>);             \
  template Scalar<T> operator|<T>(Scalar<T>, Like<T>);             \
  template Scalar<T> operator^<T>(Scalar<T>, Like<T>);             \
  template Scalar<T> operator~<T>(Scalar<T>);                      \
  template Scalar<T> operator<< <T>(Scalar<T>, Operand<uint32_t>); \
  template Scalar<T> operator>><T>(Scalar<T>, Operand<uint32_t>);
// NOLINTEND(bugprone-macro-parentheses)

PUMICE_ANY_TYPE(bool)
PUMICE_NUMBER(float)
PUMICE_INTEGER(uint32_t)
PUMICE_INTEGER(int32_t)

}  // namespace pumice::shader
