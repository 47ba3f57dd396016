// A builder of SPIR-V compute shaders, with one-dimensional workgroups and structured control flow.
//
// Pure instructions are numbered by value, so asking twice emits once, and they are placed outside the loops that
// they do not depend on. The builder tracks which values are the same across a workgroup, and refuses a barrier under
// a condition that is not.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "expr/expr.h"
#include "shader/push_constant.h"
#include "shader/texel_view.h"
#include "shader/value.h"

namespace pumice::shader {

using Words = std::vector<uint32_t>;
class Emitter;
class IndexArithmetic;

/// A variable private to a thread. A value made inside a block must leave it through one.
template <class T>
class Variable {
 public:
  explicit Variable(Scalar<T> initial);
  Scalar<T> get() const;
  void set(Like<T> value) const;

 private:
  Shader* shader_;
  Id pointer_;
};

struct Settings {
  std::string name;
  uint32_t threads = 64;
  bool preserves_nan = false;
  /// Use the Vulkan memory model and SPIR-V 1.5, as cooperative matrices need. Otherwise SPIR-V 1.3.
  bool memory_model = false;
  /// The driver reorders no float arithmetic, so `Shader::in_order` need not say so.
  bool keeps_float_order = false;
  /// The sizes in hand, which decide between 32- and 64-bit index arithmetic where the symbols' ranges do not.
  std::vector<int64_t> symbols;
  /// Conversions to halves can be told to round to the nearest.
  bool rounds_half_conversions = false;
};

/// Whether the driver may unroll a loop.
enum class Unroll : uint8_t { freely, never };

enum class Visible : uint8_t { shared, shared_and_buffers };
enum class Order : uint8_t { release, acquire, both };

class Shader {
 public:
  explicit Shader(Settings settings);
  Shader(const Shader&) = delete;
  Shader& operator=(const Shader&) = delete;
  ~Shader();

  Bool boolean(bool value);
  U32 u32(uint32_t value);
  I32 i32(int32_t value);
  F32 f32(float value);

  uint32_t threads() const;
  /// The thread's position in its workgroup.
  U32 thread();
  U32 group(int axis);
  U32 group_count(int axis);
  U32 subgroup();
  U32 thread_in_subgroup();
  U32 push_constant(const PushConstant& key);
  /// In the order of their words.
  const std::vector<PushConstant>& push_constants() const;

  /// Lets `value`, which must lie in [0, extent), take part in index arithmetic.
  Expr index(U32 value, const Expr& extent);
  /// The low 32 bits of an expression of symbols and such indices.
  U32 value(const Expr& e);
  /// As `index`, for a value that is `meaning` clamped to the extent. Index arithmetic takes it as given, but bounds
  /// can see through it.
  Expr named(U32 value, const Expr& meaning, const Expr& extent);
  Expr named(const Expr& meaning, const Expr& extent) { return named(value(meaning), meaning, extent); }
  /// By the id of their local variable.
  const std::map<int, Expr>& meanings() const;
  IndexArithmetic& indices();
  Bool non_negative(const Expr& e);
  Bool less(const Expr& a, const Expr& b) { return non_negative(b - a - 1); }

  using Block = std::function<void()>;
  void when(Bool condition, const Block& body, const Block& otherwise = nullptr);
  /// `for (i = begin; i < end; i += step)`.
  void loop(Operand<uint32_t> begin, Operand<uint32_t> end, Operand<uint32_t> step,
            const std::function<void(U32)>& body, Unroll unroll = Unroll::freely);
  /// A loop over [0, count), as an index.
  void repeat(const Expr& count, const std::function<void(const Expr&)>& body, Unroll unroll = Unroll::freely);
  void loop_while(const std::function<Bool()>& condition, const Block& body, Unroll unroll = Unroll::freely);
  /// Float arithmetic made in `body` is neither fused nor reordered by the driver.
  void exactly(const Block& body);
  /// The same, where a fused multiply-add does no harm.
  void in_order(const Block& body);

  /// Waits for the workgroup, and makes its writes to that memory visible to it.
  void barrier(Visible memory = Visible::shared);
  /// Orders this thread's accesses to coherent buffers, as other threads of the device see them. It pairs with an
  /// atomic of the same thread: one after a release, or one before an acquire.
  void fence(Order order);
  /// The `value` of the thread whose position in the subgroup differs by the bits of `mask`.
  U32 shuffle_xor(U32 value, uint32_t mask);

  uint32_t shared_bytes() const;
  const std::vector<TexelView>& texel_views() const;
  /// The texel views get the bindings after those of the storage buffers.
  Words finish(uint32_t storage_buffers = 0);
  /// The instruction level, for the other files of this folder.
  Emitter& emitter() { return *emitter_; }

 private:
  struct State;
  U32 builtin(uint32_t which, int component);

  std::unique_ptr<Emitter> emitter_;
  std::unique_ptr<State> state_;
};

}  // namespace pumice::shader
