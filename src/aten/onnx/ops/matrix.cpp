// Matrix products.
#include <algorithm>

#include "aten/formulas/positions.h"
#include "aten/onnx/shapes.h"

namespace pumice::aten::onnx {
namespace {

Value factor(NodeCall& call, size_t position, const char* transposes) {
  const Value x = call.tensor(position);
  return call.flag(transposes) && x.rank() > 1 ? transpose(x, x.rank() - 2, x.rank() - 1) : x;
}

Results product(NodeCall& call) {
  const Value a = factor(call, 0, "transA"), b = factor(call, 1, "transB");
  const double alpha = call.real("alpha", 1), beta = call.real("beta", 1);
  const DType dtype = call.has(2) ? biased_product_dtype(b) : a.dtype();
  const auto scaled = [](const Value& x, double by) { return by == 1 ? x : cast(cast(x, DType::f32) * by, x.dtype()); };
  Value result = scaled(multiply_matrices(call, cast(a, dtype), cast(b, dtype)), alpha);
  call.ignore_input(2);
  if (call.has(2) && beta != 0)
    result = result + broadcast_to(call, scaled(cast(call.tensor(2), dtype), beta), result.shape());
  return cast(result, a.dtype());
}

/// Every row meets every group's weights, and the chosen results are kept.
Results grouped_product(NodeCall& call) {
  const Value all = multiply_matrices(call, call.tensor(0), factor(call, 1, "transB"));
  if (all.rank() != 3 || call.tensor(2).rank() != 2) refuse("operands of other ranks than the op takes");
  const Value groups =
      checked(call.named, with_shape(call, call.tensor(2), {all.size(1), call.tensor(2).size(1)}), all.size(0));
  const Shape shape = joined(groups.shape(), {all.size(2)});
  const Index place = axes_of(shape);
  const Value chosen = gather(all, shape, {std::nullopt, place[0], place[2]}, {unsqueeze(groups, 2)});
  return call.has(3) ? chosen + take(with_shape(call, call.tensor(3), {all.size(0), all.size(2)}), 0, groups) : chosen;
}

Results einsum(NodeCall& call) {
  const std::string equation = call.text("equation");
  std::vector<Value> operands = call.tensors();
  // Dimensions with one letter get one spelling of their size.
  std::map<char, Expr> sizes;
  std::string_view rest = std::string_view(equation).substr(0, equation.find('-'));
  for (Value& operand : operands) {
    std::string letters(rest.substr(0, rest.find(',')));
    rest.remove_prefix(std::min(letters.size() + 1, rest.size()));
    std::erase(letters, ' ');
    const size_t dots = letters.find("...");
    if (dots != std::string::npos)
      letters.replace(dots, 3, std::max<int64_t>(operand.rank() + 3 - std::ssize(letters), 0), '.');
    Shape shape = operand.shape();
    for (size_t d = 0; d < std::min(shape.size(), letters.size()); ++d) {
      if (letters[d] != '.' && shape[d] != 1) shape[d] = sizes.emplace(letters[d], shape[d]).first->second;
    }
    operand = with_shape(call, operand, shape);
  }
  return call.aten("aten.einsum.default", {equation, operands});
}

Results determinant(NodeCall& call) { return call.aten("aten.linalg_det.default", {call.tensor(0)}); }

}  // namespace

NodeLowerings matrix_nodes() {
  return {
      {"MatMul Gemm ms.FusedMatMul", product},
      {"GroupedMatMul", grouped_product},
      {"Einsum", einsum},
      {"Det", determinant},
  };
}

}  // namespace pumice::aten::onnx
