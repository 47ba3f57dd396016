// The primitives that move elements without changing them.
#include <algorithm>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "reference/index_eval.h"
#include "reference/ops.h"

namespace pumice::reference {
namespace {

/// Stands for the fill value among offsets.
constexpr int64_t outside = std::numeric_limits<int64_t>::min();

/// `source` seen through `offset`, if that is a sum of multiples of axes.
std::optional<Array> strided_view(const Array& source, const Expr& offset, const Sizes& shape) {
  Array view = source;
  view.shape = shape;
  view.strides = Sizes(shape.size());
  view.offset = offset.offset();
  for (const Term& term : offset.terms()) {
    if (term.atom->kind != AtomKind::axis) return std::nullopt;
    view.strides.at(term.atom->id) += term.coefficient;
  }
  return view;
}

void ensure_within_storage(const Array& view, const Box& box) {
  Range reach{view.offset, view.offset};
  for (int d = 0; d < view.rank(); ++d) {
    const int64_t first = box.start[d] * view.strides[d];
    const int64_t last = first + (box.extent[d] - 1) * view.strides[d];
    reach = {reach.low + std::min(first, last), reach.high + std::max(first, last)};
  }
  ensure(reach.low >= 0 && reach.high < view.storage.element_count(), "a view stays within its operand");
}

template <class Word>
void fetch_words(const Tensor& source, const Sizes& offsets, const Tensor& fill, std::byte* target) {
  const std::byte* data = source.data();
  const auto count = static_cast<uint64_t>(source.element_count());
  for (const int64_t offset : offsets) {
    if (static_cast<uint64_t>(offset) < count) {
      std::memcpy(target, data + offset * sizeof(Word), sizeof(Word));
    } else {
      ensure(offset == outside, "a view stays within its operand");
      std::memcpy(target, fill.data(), sizeof(Word));
    }
    target += sizeof(Word);
  }
}

/// Fills a box of `result` with the elements of `source` at `offsets`.
void fetch(const Tensor& source, const Sizes& offsets, const Literal& fill, const Box& box, Array& result) {
  const size_t size = size_of(source.dtype());
  const auto fetch_all = size == 1   ? fetch_words<uint8_t>
                         : size == 2 ? fetch_words<uint16_t>
                         : size == 4 ? fetch_words<uint32_t>
                                     : fetch_words<uint64_t>;
  std::vector<std::byte> bytes(offsets.size() * size);
  fetch_all(source, offsets, scalar_of(fill, source.dtype()), bytes.data());
  unpack(bytes.data(), box, result);
}

}  // namespace

Array compute(const op::IndexValue& op, const Call& call) {
  const Expr expression = op.expression.with_symbols(call.symbols);
  Array result(call.dtype, call.shape);
  for_each_box(call.shape, [&](const Box& box) { write(values_in(expression, box), box, result); });
  return result;
}

Array compute(const op::View& op, const Call& call) {
  const Array& source = call.operands[0];
  if (product(source.shape) == 0) return compute(op::Fill{op.fill}, call);
  Expr offset = source.offset;
  for (int d = 0; d < source.rank(); ++d) offset = offset + op.index[d].with_symbols(call.symbols) * source.strides[d];
  offset = recombine(offset);
  std::vector<Expr> conditions;
  conditions.reserve(op.conditions.size());
  for (const Expr& condition : op.conditions) conditions.push_back(condition.with_symbols(call.symbols));
  const std::optional<Array> strided = strided_view(source, offset, call.shape);
  if (strided && conditions.empty()) {
    ensure_within_storage(*strided, {Sizes(call.shape.size()), call.shape});
    return *strided;
  }
  Array result(call.dtype, call.shape);
  for_each_box(call.shape, [&](const Box& box) {
    std::vector<Expr> failing = conditions;
    std::erase_if(failing, [&](const Expr& condition) { return holds_throughout(condition, box); });
    if (strided && failing.empty()) {
      ensure_within_storage(*strided, box);
      return copy(*strided, box, result);
    }
    Sizes offsets = values_in(offset, box);
    for (const Expr& condition : failing) {
      const Sizes margins = values_in(condition, box);
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = margins[i] < 0 ? outside : offsets[i];
    }
    fetch(source.storage, offsets, op.fill, box, result);
  });
  return result;
}

Array compute(const op::Packed& /*op*/, const Call& call) { return call.operands[0]; }
Array compute(const op::Materialize& /*op*/, const Call& call) { return call.operands[0]; }

Array compute(const op::Concat& op, const Call& call) {
  Array result(call.dtype, call.shape);
  Array slot = result;
  for (const Array& part : call.operands) {
    slot.shape = part.shape;
    copy(part, slot);
    slot.offset += part.shape[op.axis] * slot.strides[op.axis];
  }
  return result;
}

Array compute(const op::Gather& op, const Call& call) {
  const Array& source = call.operands[0];
  if (product(source.shape) == 0) return compute(op::Fill{int64_t{0}}, call);
  Expr offset = source.offset;
  std::vector<int> gathered;
  for (int d = 0; d < source.rank(); ++d) {
    if (const std::optional<Expr>& index = op.index[d]) {
      offset = offset + index->with_symbols(call.symbols) * source.strides[d];
    } else {
      gathered.push_back(d);
    }
  }
  Array result(call.dtype, call.shape);
  for_each_box(call.shape, [&](const Box& box) {
    Sizes offsets = values_in(offset, box);
    for (size_t operand = 0; operand < gathered.size(); ++operand) {
      const Sizes positions = read<int64_t>(call.operands[operand + 1], box);
      const int64_t last = source.shape[gathered[operand]] - 1;
      const int64_t stride = source.strides[gathered[operand]];
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += std::clamp<int64_t>(positions[i], 0, last) * stride;
    }
    fetch(source.storage, offsets, int64_t{0}, box, result);
  });
  return result;
}

}  // namespace pumice::reference
