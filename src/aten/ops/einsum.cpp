// `einsum`, as batched matrix products from left to right.
#include <algorithm>
#include <iterator>

#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

/// A label for each dimension: a letter, or for those under an ellipsis their negative position from its end.
using Labels = std::vector<int>;

struct Factor {
  Value value;
  Labels labels;

  int axis_of(int label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }
  std::vector<int> axes_of(const Labels& wanted) const {
    std::vector<int> axes;
    for (const int label : wanted) axes.push_back(axis_of(label));
    return axes;
  }
  Shape sizes_of(const Labels& wanted) const { return pick(value.shape(), axes_of(wanted)); }
};

bool contains(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

Labels operator+(Labels front, const Labels& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Labels filtered(Labels labels, const std::function<bool(int)>& keeps) {
  std::erase_if(labels, [&](int label) { return !keeps(label); });
  return labels;
}

Labels parse_labels(std::string_view text, int ellipsis_rank) {
  const size_t dots = text.find("...");
  if (dots == std::string_view::npos) return {text.begin(), text.end()};
  return parse_labels(text.substr(0, dots), 0) + axis_range(-ellipsis_rank, 0) + parse_labels(text.substr(dots + 3), 0);
}

/// Takes the diagonal wherever a label repeats.
Factor without_repeats(Factor factor) {
  for (int axis = 0; axis < std::ssize(factor.labels); ++axis) {
    const int label = factor.labels[axis];
    const int first = factor.axis_of(label);
    if (first == axis) continue;
    factor.labels.erase(factor.labels.begin() + axis);
    factor.labels.erase(factor.labels.begin() + first);
    return without_repeats({diagonal_of(factor.value, 0, first, axis), factor.labels + Labels{label}});
  }
  return factor;
}

Factor keeping_only(const Factor& factor, const Labels& needed) {
  const Labels kept = filtered(factor.labels, [&](int label) { return contains(needed, label); });
  return {sum_over(factor.value, other_axes(factor.axes_of(kept), factor.value.rank())), kept};
}

/// The product, summed over the labels that are not `needed` later.
Factor multiply(const Factor& left, const Factor& right, const Labels& needed) {
  const Factor a = keeping_only(left, needed + right.labels);
  const Factor b = keeping_only(right, needed + left.labels);
  const Labels batch =
      filtered(a.labels, [&](int label) { return contains(b.labels, label) && contains(needed, label); });
  const Labels depth = filtered(a.labels, [&](int label) { return !contains(needed, label); });
  const Labels rows = filtered(a.labels, [&](int label) { return !contains(b.labels, label); });
  const Labels columns = filtered(b.labels, [&](int label) { return !contains(a.labels, label); });
  const Shape depth_sizes = broadcast_shapes(a.sizes_of(depth), b.sizes_of(depth));
  const auto as_matrices = [&](const Factor& x, const Labels& own) {
    const Value spread =
        expand(permute(x.value, x.axes_of(batch + own + depth)), joined(x.sizes_of(batch + own), depth_sizes));
    return reshape(spread, joined(x.sizes_of(batch), {element_count(x.sizes_of(own)), element_count(depth_sizes)}));
  };
  const int batch_rank = static_cast<int>(batch.size());
  const Value first = as_matrices(a, rows);
  const Value second = transpose(as_matrices(b, columns), batch_rank, batch_rank + 1);
  const Value result = depth.empty() ? first * second : matmul(first, second);
  const Shape shape = joined(part_of(result.shape(), 0, batch_rank), joined(a.sizes_of(rows), b.sizes_of(columns)));
  return {reshape(result, shape), batch + rows + columns};
}

/// Without "->": the ellipsis, then the letters that occur once, in order.
Labels implied_result(Labels all) {
  std::ranges::sort(all);
  Labels result = filtered(all, [&](int label) { return label < 0 || std::ranges::count(all, label) == 1; });
  result.erase(std::unique(result.begin(), result.end()), result.end());
  return result;
}

Item einsum(Call& call) {
  call.ignore({"path"});
  std::string equation = call.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string_view rest = std::string_view(equation).substr(0, arrow);
  const std::vector<Value> operands = call.tensors("tensors");
  DType dtype = operands.at(0).dtype();
  for (const Value& operand : operands) dtype = promote(dtype, operand.dtype());

  std::vector<Factor> factors;
  Labels all;  // With their repeats.
  for (const Value& operand : operands) {
    const std::string_view term = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(term.size() + 1, rest.size()));
    const Labels labels = parse_labels(term, operand.rank() + 3 - static_cast<int>(term.size()));
    if (std::ssize(labels) != operand.rank())
      refuse("the term '{}' for a tensor of {} dimensions", term, operand.rank());
    factors.push_back(without_repeats({cast(operand, dtype), labels}));
    all = all + labels;
  }
  const int ellipsis_rank = all.empty() ? 0 : std::max(-std::ranges::min(all), 0);
  const Labels result =
      arrow == std::string::npos ? implied_result(all) : parse_labels(equation.substr(arrow + 2), ellipsis_rank);

  // One operand with nothing to sum is viewed, not copied.
  if (factors.size() == 1 && factors[0].labels.size() == result.size()) {
    return std::make_shared<Alias>(call.item("tensors").list()[0].handle(), [all, result](const Value& x) {
      const Factor factor = without_repeats({x, all});
      return permute(factor.value, factor.axes_of(result));
    });
  }

  Factor product = factors[0];
  for (size_t i = 1; i < factors.size(); ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < factors.size(); ++later) needed = needed + factors[later].labels;
    product = multiply(product, factors[i], needed);
  }
  product = keeping_only(product, result);
  return permute(product.value, product.axes_of(result));
}

}  // namespace

Lowerings einsum_lowerings() {
  return {
      {"einsum", einsum},
  };
}

}  // namespace pumice::aten
