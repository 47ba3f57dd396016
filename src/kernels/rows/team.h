// Reductions across threads, in a fixed order.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "kernels/access/context.h"

namespace pumice::kernels {

/// Whether a workgroup of `threads` can use shuffles.
bool can_shuffle(const Capabilities& capabilities, int64_t threads);

/// The `size` threads of a workgroup that lie `stride` apart; both are powers of two.
class Team {
 public:
  using Values = std::vector<Element>;
  /// Must not depend on the order of its arguments.
  using Join = std::function<Values(const Values&, const Values&)>;

  /// With `shuffles`, the stage must use subgroups.
  Team(Context& context, int64_t size, int64_t stride, bool shuffles)
      : context_(context), size_(size), stride_(stride), shuffles_(shuffles) {}

  /// Gives every member the join of all members' values. The whole workgroup must call it.
  Values reduce(Values values, const Join& join);
  /// Joins each of `values` on its own.
  Values reduce(Values values, Combine how);
  std::vector<F32> reduce(const std::vector<F32>& values, Combine how);

 private:
  Values through_memory(const Values& values, const Join& join, int64_t count, int64_t stride);

  Context& context_;
  int64_t size_, stride_;
  bool shuffles_;
  std::optional<shader::Shared> memory_;
  size_t memory_words_ = 0;
};

}  // namespace pumice::kernels
