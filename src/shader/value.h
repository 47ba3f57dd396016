// Typed scalar values inside a shader, and their arithmetic. Each operation emits, folds or reuses one instruction.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

namespace pumice::shader {

class Shader;
/// A SPIR-V result id.
using Id = uint32_t;

template <class T>
struct Scalar {
  Shader* shader = nullptr;
  Id id = 0;
};
using Bool = Scalar<bool>;
using U32 = Scalar<uint32_t>;
using I32 = Scalar<int32_t>;
using F32 = Scalar<float>;

/// A shader value, or a C++ number that stands for a constant.
template <class T>
class Operand {
 public:
  Operand(Scalar<T> value) : value_(value) {}  // NOLINT(google-explicit-constructor)
  Operand(T number) : number_(number) {}       // NOLINT(google-explicit-constructor)
  Scalar<T> in(Shader& shader) const;

 private:
  Scalar<T> value_;
  T number_{};
};
template <class T>
using Like = std::type_identity_t<Operand<T>>;

// clang-format off
/// Integers wrap. `/` truncates; `%` is for U32 alone, as Vulkan leaves a signed remainder undefined. Shift counts
/// must be below 32, and `>>` of an I32 is arithmetic. Float comparisons are false with NaN, except `!=`.
template <class T> Scalar<T> operator+(Scalar<T> a, Like<T> b);
template <class T> Scalar<T> operator-(Scalar<T> a, Like<T> b);
template <class T> Scalar<T> operator*(Scalar<T> a, Like<T> b);
template <class T> Scalar<T> operator/(Scalar<T> a, Like<T> b);
template <class T> Scalar<T> operator-(Scalar<T> a);
template <class T> Scalar<T> operator&(Scalar<T> a, Like<T> b);
template <class T> Scalar<T> operator|(Scalar<T> a, Like<T> b);
template <class T> Scalar<T> operator^(Scalar<T> a, Like<T> b);
template <class T> Scalar<T> operator~(Scalar<T> a);
template <class T> Scalar<T> operator<<(Scalar<T> a, Operand<uint32_t> count);
template <class T> Scalar<T> operator>>(Scalar<T> a, Operand<uint32_t> count);
template <class T> Bool operator==(Scalar<T> a, Like<T> b);
template <class T> Bool operator!=(Scalar<T> a, Like<T> b);
// Without these two, C++20 also tries the operands reversed, and finds the call ambiguous.
template <class T> Bool operator==(Scalar<T> a, Scalar<T> b) { return operator==<T>(a, Operand<T>(b)); }
template <class T> Bool operator!=(Scalar<T> a, Scalar<T> b) { return operator!=<T>(a, Operand<T>(b)); }
template <class T> Bool operator<(Scalar<T> a, Like<T> b);
template <class T> Bool operator<=(Scalar<T> a, Like<T> b);
template <class T> Bool operator>(Scalar<T> a, Like<T> b);
template <class T> Bool operator>=(Scalar<T> a, Like<T> b);
/// With a NaN the result may be either operand.
template <class T> Scalar<T> min(Scalar<T> a, Like<T> b);
template <class T> Scalar<T> max(Scalar<T> a, Like<T> b);
template <class T> Scalar<T> select(Bool condition, Scalar<T> where_true, Like<T> where_false);
/// The same 32 bits as another type, as in `bitcast<float>(word)`.
template <class To, class From> Scalar<To> bitcast(Scalar<From> value);
// clang-format on

U32 operator%(U32 a, Operand<uint32_t> b);
/// Both sides are always evaluated.
Bool operator&&(Bool a, Bool b);
Bool operator||(Bool a, Bool b);
Bool operator!(Bool a);

F32 to_float(U32 value);
F32 to_float(I32 value);
/// These truncate, and are undefined out of range.
I32 to_signed(F32 value);

/// The high word of the 64-bit product.
U32 multiply_high(U32 a, Operand<uint32_t> b);
/// Of the four signed bytes of each word; the device must have integer dot products.
I32 dot_bytes(U32 a, U32 b);
/// The same with `b`'s bytes unsigned.
I32 dot_mixed_bytes(U32 a, U32 b);
/// The position of the highest set bit; -1 for 0.
I32 highest_bit(U32 value);

/// Vulkan's built-in functions, with all the looseness that it allows them.
enum class Builtin : uint8_t { abs, floor, ceil, trunc, round_even, sqrt, inverse_sqrt, exp, exp2, log, log2 };
F32 call(Builtin function, F32 x);
/// The driver may or may not round the product.
F32 fma(F32 a, Operand<float> b, Operand<float> c);
/// The operands of `*`, if that is what made `x`.
std::optional<std::pair<F32, F32>> factors_of(F32 x);
Bool is_nan(F32 x);
Bool is_infinite(F32 x);

/// Two floats as halves in one word, `low` in the low bits. The driver chooses the rounding, unless `round` is
/// given. That rounds to the nearest half, and is called only where no instruction does.
U32 pack_halves(F32 low, F32 high, F32 (*round)(F32) = nullptr);
/// The half in the low (0) or high (1) bits of `word`.
F32 unpack_half(U32 word, int which);

}  // namespace pumice::shader
