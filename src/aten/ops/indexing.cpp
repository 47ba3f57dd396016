// Reading through tensors of positions and masks.
#include "aten/calls/lowering.h"
#include "aten/formulas/positions.h"

namespace pumice::aten {
namespace {

Item index(Call& call) {
  const Value x = call.input();
  const AdvancedIndex indices = read_indices(call, x);
  if (indices.axes.empty()) return x;
  const std::vector<int> others = other_axes(indices.axes, x.rank());
  Shape shape = pick(x.shape(), others);
  const Shape trailing(others.size() - indices.place, 1);
  shape.insert(shape.begin() + indices.place, indices.shape.begin(), indices.shape.end());
  const Index place = axes_of(shape);
  std::vector<std::optional<Expr>> map(x.rank());
  for (int i = 0; i < std::ssize(others); ++i) map[others[i]] = place[i < indices.place ? i : i + indices.shape.size()];
  std::vector<Value> positions;
  for (const Value& given : indices.positions) positions.push_back(reshape(given, joined(given.shape(), trailing)));
  return gather(x, shape, map, positions);
}

Item index_select(Call& call) {
  const Value x = at_least_1d(call.input());
  const int axis = call.axis("dim", x.rank());
  const Value result = take(x, axis, checked(call, flat(call.tensor("index")), x.size(axis)));
  return call.input().rank() == 0 ? reshape(result, {}) : result;
}

Item gather_along(Call& call) {
  call.ignore({"sparse_grad"});
  const Value x = at_least_1d(call.input());
  const Value positions = call.tensor("index");
  const int axis = call.axis("dim", x.rank());
  if (element_count(positions.shape()) == Expr(0)) return fill(call.graph, int64_t{0}, x.dtype(), positions.shape());
  return reshape(take_along(x, axis, checked(call, at_least_1d(positions), x.size(axis))), positions.shape());
}

Item take_along_dim(Call& call) {
  const Value x = call.has("dim") ? call.input() : flat(call.input());
  const Value given = call.has("dim") ? call.tensor("indices") : flat(call.tensor("indices"));
  const int axis = call.has("dim") ? call.axis("dim", x.rank()) : 0;
  const Shape shape = broadcast_shapes(with_size(x.shape(), axis, 1), given.shape());
  return take_along(expand(x, with_size(shape, axis, x.size(axis))), axis,
                    expand(checked_and_wrapped(call, given, x.size(axis)), shape));
}

Item take_flat(Call& call) {
  const Value x = flat(call.input());
  return take(x, 0, checked_and_wrapped(call, call.tensor("index"), x.size(0)));
}

Item embedding(Call& call) {
  call.ignore({"padding_idx", "scale_grad_by_freq", "sparse"});
  const Value table = call.tensor("weight");
  return take(table, 0, checked(call, call.tensor("indices"), table.size(0)));
}

/// Shortens the rows that are looked up and whose norm exceeds `max_norm`.
Item embedding_renorm(Call& call) {
  const Value table = widen(call.input());
  const Value rows = checked_and_wrapped(call, flat(call.tensor("indices")), table.size(0));
  const Value chosen = take(table, 0, rows);
  const Value length = widen(cast(norm_over(chosen, call.real("norm_type"), {1}, true), call.input().dtype()));
  const Value scale = widen(cast(shortening(length, call.real("max_norm")), call.input().dtype()));
  return cast(put(table, 0, along(rows, 0, 2), chosen * scale, std::nullopt), call.input().dtype());
}

Item embedding_bag(Call& call) {
  enum Mode : uint8_t { sum, mean, max };
  call.ignore({"scale_grad_by_freq", "sparse"});
  const Value table = call.tensor("weight");
  const Value indices = checked(call, flat(call.tensor("indices")), table.size(0));
  const Value offsets = call.operand("offsets", DType::i32);
  const Expr bag_count = offsets.size(0) - (call.flag("include_last_offset") ? 1 : 0);
  Value bags = count_below(offsets, iota(call.graph, indices.size(0), DType::i32), true) - 1;
  if (call.has("padding_idx")) {
    // In the internal forms of the op, -1 means that there is none.
    const Expr padding =
        call.op() == "embedding_bag" ? from_start(call.size("padding_idx"), table.size(0)) : call.size("padding_idx");
    bags = replace(bags, equal(indices, size_like(indices, padding)), -1);
  }
  Value rows = widen(take(table, 0, indices));
  if (call.has("per_sample_weights")) rows = rows * along(call.operand("per_sample_weights", rows.dtype()), 0, 2);
  const auto bagged = [&](const Value& x, Combine combine) {
    const Literal start = combine == Combine::max ? -infinity : 0.0;
    return put(fill(call.graph, start, x.dtype(), {bag_count, x.size(1)}), 0, along(bags, 0, 2), x, combine);
  };
  const int64_t mode = call.integer("mode");
  const Value sizes = bagged(fill(call.graph, 1.0, rows.dtype(), {rows.size(0), 1}), Combine::sum);
  Value result = mode == max ? replace(bagged(rows, Combine::max), equal(sizes, 0), 0) : bagged(rows, Combine::sum);
  if (mode == mean) result = result / at_least(sizes, 1);
  const formats::Unusable for_training{"a result of embedding_bag that serves only the backward pass"};
  return Item::List{cast(result, table.dtype()), for_training, for_training, for_training};
}

Item one_hot(Call& call) {
  const Value x = call.input();
  Expr classes = call.size("num_classes");
  if (classes == Expr(-1))
    classes = call.graph_state.count_of(at_least(reduce_over(x, Combine::max, all_axes(x)) + 1, 0), Range::unbounded,
                                        "classes");
  return cast(equal(unsqueeze(checked(call, x, classes), x.rank()), iota(call.graph, classes, x.dtype())), DType::i64);
}

Item nonzero(Call& call) {
  const Value x = call.input();
  if (x.rank() == 0) return fill(call.graph, int64_t{0}, DType::i64, {true_positions(call, x).size(0), 0});
  std::vector<Value> columns = true_coordinates(call, x);
  for (Value& column : columns) column = unsqueeze(column, 1);
  return concat(columns, 1);
}

Item nonzero_static(Call& call) {
  const Value x = call.input();
  const Value positions = cast(first_true_positions(x, call.size("size")), DType::i64);
  std::vector<Value> columns{fill(call.graph, int64_t{0}, DType::i64, {positions.size(0), 0})};
  for (int d = 0; d < x.rank(); ++d) {
    const Value rest = positions / size_like(positions, element_count(part_of(x.shape(), d + 1, x.rank())));
    columns.push_back(unsqueeze(binary(Function::fmod, rest, size_like(rest, x.size(d))), 1));
  }
  return select(unsqueeze(positions < 0, 1), call.operand("fill_value", DType::i64), concat(columns, 1));
}

Item where(Call& call) {
  if (call.arguments().size() == 1) return true_coordinates(call, at_least_1d(call.input()));
  const DType dtype = call.promoted({"self", "other"});
  return select(call.operand("condition", DType::boolean), call.operand("self", dtype), call.operand("other", dtype));
}

Item masked_select(Call& call) {
  const Shape shape = broadcast_shapes(call.input().shape(), call.tensor("mask").shape());
  return take(flat(expand(call.input(), shape)), 0, true_positions(call, expand(call.tensor("mask"), shape)));
}

/// 0 as often as `counts[0]` says, then 1, and so on.
Value repeated_positions(Call& call, const Value& counts) {
  call.graph_state.check(counts >= 0, "repeat_interleave: a number of repeats is negative");
  const Value total = sum_over(cast(counts, DType::i64), {0});
  const Expr size = call.has("output_size")
                        ? call.size("output_size")
                        : call.graph_state.count_of(at_least(total, 0), Range::unbounded, "repeated");
  if (call.has("output_size"))
    call.graph_state.check(equal(total, size_like(total, size)),
                           "repeat_interleave: output_size is not the sum of the repeats");
  return count_below(scan(cast(counts, DType::i32), Combine::sum, 0), iota(call.graph, size, DType::i32), true);
}

Item repeat_interleave(Call& call) {
  if (!call.takes("self")) return cast(repeated_positions(call, call.input()), call.input().dtype());
  const Value x = call.has("dim") ? at_least_1d(call.input()) : flat(call.input());
  const int axis = call.has("dim") ? call.axis("dim", x.rank()) : 0;
  if (call.item("repeats").as<Scalar>() == nullptr)
    return take(x, axis, repeated_positions(call, expand(flat(call.tensor("repeats")), {x.size(axis)})));
  call.ignore({"output_size"});
  Shape spread = x.shape();
  spread.insert(spread.begin() + axis + 1, call.size("repeats"));
  return reshape(expand(unsqueeze(x, axis + 1), spread),
                 with_size(x.shape(), axis, x.size(axis) * call.size("repeats")));
}

}  // namespace

Lowerings indexing_lowerings() {
  return {
      {"index _unsafe_index", index},
      {"index_select", index_select},
      {"gather", gather_along},
      {"take_along_dim", take_along_dim},
      {"take", take_flat},
      {"embedding", embedding},
      {"embedding_renorm", embedding_renorm},
      {"embedding_bag _embedding_bag _embedding_bag_forward_only", embedding_bag},
      {"one_hot", one_hot},
      {"nonzero argwhere", nonzero},
      {"nonzero_static", nonzero_static},
      {"where nonzero_numpy", where},
      {"masked_select", masked_select},
      {"repeat_interleave", repeat_interleave},
  };
}

}  // namespace pumice::aten
