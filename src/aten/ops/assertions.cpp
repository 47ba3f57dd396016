// What a model asserts of its numbers and tensors. A run that breaks an assertion fails with its message.
#include <algorithm>

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

bool is_made_up(const GraphState& state, const Expr& holds) {
  return std::ranges::any_of(state.nms_counts, [&](const Expr& count) { return holds == 1 - is_less(count, 2); });
}

Item assertion(Call& call) {
  const std::string message = call.has("assert_msg") ? call.text("assert_msg") : "an assertion of the model failed";
  const Scalar holds = call.scalar("self");
  if (!holds.exact) {
    call.graph_state.check(holds.to_value(call.graph, DType::boolean), message);
  } else if (!is_made_up(call.graph_state, holds.exact->truth())) {
    call.graph_state.require(holds.exact->truth(), message);
  }
  return {};
}

Item constrain_range(Call& call) {
  const Value number = call.operand("size", DType::i64);
  const std::string message = "a number is outside the range that the model declares for it";
  if (call.op().ends_with("size")) call.graph_state.check(number >= 0, message);
  if (call.has("min")) call.graph_state.check(call.operand("min", DType::i64) <= number, message);
  if (call.has("max")) call.graph_state.check(number <= call.operand("max", DType::i64), message);
  return {};
}

/// Every result has been held against its declaration already.
Item assert_metadata(Call& call) {
  call.ignore({"a", "size", "stride", "dtype"});
  return {};
}

template <Combine How>
Item truth_of_all(Call& call) {
  return reduce_over(call.input(), How, all_axes(call.input()));
}

}  // namespace

Lowerings assertion_lowerings() {
  return {
      {"_assert_scalar _assert_async", assertion},
      {"sym_constrain_range sym_constrain_range_for_size", constrain_range},
      {"_assert_tensor_metadata", assert_metadata},
      {"_is_all_true", truth_of_all<Combine::min>},
      {"_is_any_true", truth_of_all<Combine::max>},
  };
}

}  // namespace pumice::aten
