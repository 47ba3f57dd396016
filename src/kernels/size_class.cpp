#include "kernels/size_class.h"

#include <algorithm>

#include "kernels/access/operand.h"
#include "kernels/kernel.h"

namespace pumice::kernels {
namespace {

SizeClass of_matmul(const Problem& problem) {
  const Shape& shape = problem.node().shape;
  const int64_t columns = problem.now(shape.back());
  const int64_t depth = problem.now(problem.operand(0).shape.back());
  const OperandSource left = describe_operand(problem, 0);
  const OperandSource right = describe_operand(problem, 1);
  std::string kind = std::min({problem.now(shape[shape.size() - 2]), columns, depth}) <= 2 ? "matvec" : "matmul";
  if (period_along_depth(problem) != 0) kind += " window";
  if (left.holds_bytes && right.holds_bytes) {
    kind += " bytes";
  } else if (right.is_packed && right.holds_integers) {
    kind += " packed";
  }
  return {kind, {problem.now(element_count(shape)) / columns, columns, depth}};
}

SizeClass of_attention(const Problem& problem) {
  const Shape& queries = problem.operand(op::Attention::queries).shape;
  const Shape& keys = problem.operand(op::Attention::keys).shape;
  const int64_t head = std::max<int64_t>(problem.now(queries.back()), 1);
  return {problem.now(queries[queries.size() - 2]) <= 2 ? "decoding" : "attention",
          {problem.now(element_count(queries)) / head, problem.now(keys[keys.size() - 2]), head}};
}

SizeClass of_rows(const Problem& problem, std::string kind, const std::vector<int>& axes) {
  const Shape& shape = problem.operand(0).shape;
  const std::vector<int> order = order_by_stride(problem.operand_strides(0));
  if (!order.empty() && std::ranges::find(axes, order.back()) == axes.end()) kind += " across";
  const int64_t length = std::max<int64_t>(problem.now(element_count(pick(shape, axes))), 1);
  return {std::move(kind), {problem.now(element_count(shape)) / length, length}};
}

SizeClass without_precision(const Problem& problem) {
  const Node& node = problem.node();
  const std::string family(family_name(problem.graph, problem.group));
  if (problem.group.is_copy) return {family};
  if (node.is<op::Matmul>()) return of_matmul(problem);
  if (node.is<op::Attention>()) return of_attention(problem);
  if (const auto* reduce = node.as<op::Reduce>()) return of_rows(problem, family, reduce->axes);
  if (const auto* norm = node.as<op::Norm>()) return of_rows(problem, family, norm->axes);
  if (const auto* softmax = node.as<op::Softmax>()) return of_rows(problem, family, {softmax->axis});
  return {family};
}

}  // namespace

SizeClass size_class_of(const Problem& problem) {
  SizeClass size_class = without_precision(problem);
  size_class.kind += problem.half_precision ? " fp16" : " fp32";
  return size_class;
}

}  // namespace pumice::kernels
