// Scaled dot-product attention.
#include <cmath>

#include "aten/calls/lowering.h"

namespace pumice::aten {
namespace {

/// Keys or values with a head for each of the query's, where several of those share one.
Value with_heads(const Value& x, const Expr& heads) {
  if (x.size(-3) == heads) return x;
  const int axis = x.rank() - 3;
  const Shape shape = with_size(x.shape(), axis, heads);
  const Index place = axes_of(shape);
  return view(x, shape, {with_size(place, axis, place[axis] / (heads / x.size(axis)))});
}

Value attend(Call& call) {
  if (call.real("dropout_p") != 0) refuse("dropout; call model.eval() before exporting, or pass dropout_p=0");
  Value query = call.tensor("query");
  Value key = call.tensor("key");
  Value value = call.tensor("value");
  if ((!call.takes("enable_gqa") || call.flag("enable_gqa")) && query.rank() > 2) {
    key = with_heads(key, query.size(-3));
    value = with_heads(value, query.size(-3));
  }
  std::optional<Value> mask = call.optional_tensor("attn_mask");
  if (mask && mask->dtype() == DType::boolean)
    mask = select(*mask, number_like(query, 0), number_like(query, -infinity));
  if (mask) mask = cast(*mask, query.dtype());

  op::Attention how{.scale = 1, .causal = call.flag("is_causal")};
  const Expr depth = query.size(-1);
  if (call.has("scale") && call.scalar("scale").literal) {
    how.scale = call.real("scale");
  } else if (!call.has("scale") && depth.is_constant()) {
    how.scale = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(depth.value(), 1)));
  } else {
    const Value scale =
        call.has("scale") ? call.operand("scale", DType::f32) : power(index_value(call.graph, depth, DType::f32), -0.5);
    query = cast(widen(query) * scale, query.dtype());
  }
  return attention(query, key, value, mask, how);
}

}  // namespace

Lowerings attention_lowerings() {
  return {
      {"scaled_dot_product_attention", [](Call& call) -> Item { return attend(call); }},
      {"_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_attention_math",
       [](Call& call) -> Item {
         return Item::List{attend(call), formats::Unusable{"the scores of attention"}};
       }},
  };
}

}  // namespace pumice::aten
