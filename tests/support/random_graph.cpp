// Random graphs. A rounding error must not grow into a different answer, so comparisons, orders and casts to
// integers are given exact values alone, and the floats stay near 1.
#include <algorithm>
#include <cmath>

#include "support/makers.h"

namespace pumice::test {
namespace {

constexpr int64_t most_elements = 30000;

struct Item {
  Value value;
  bool is_exact;  ///< The same bits on every device and at every precision.
};

class GraphMaker {
 public:
  explicit GraphMaker(Case& test) : test_(test), random_(test.random) {}

  void make() {
    for (int i = random_.below(2); i >= 0; --i) {
      const DType dtype = random_.one_in(4) ? random_.pick(integer_types()) : DType::f32;
      items_.push_back({test_.input(dtype, test_.awkward_shape(random_.pick({1, 2, 3, 4, 4}), 3000)), true});
    }
    for (int64_t steps = random_.between(3, 24); steps > 0; --steps) {
      const Item item = grow(random_.one_in(3) ? random_.pick(items_) : Item(items_.back()));
      if (count_of(item.value) <= most_elements) items_.push_back(item);
    }
    is_finished_ = true;
    for (StateSlot& state : test_.graph.states) state.updated = partner({&test_.graph, state.node}).value.id;
    add_output(items_.back().value);
    for (int i = random_.below(4); i > 0; --i) add_output(random_.pick(items_).value);
  }

 private:
  static std::vector<DType> integer_types() { return {all_dtypes().begin(), all_dtypes().begin() + 6}; }

  int64_t count_of(const Value& x) const { return test_.value_of(element_count(x.shape())); }

  Item grow(const Item& x) {
    const int kind = random_.below(10);
    if (kind < 2 || x.value.rank() == 0) return {random_view(test_, x.value), x.is_exact};
    if (kind == 2) return rearranged(x);
    if (!is_float(x.value.dtype())) return from_integers(x.value);
    if (kind == 3 && x.is_exact) return ordered(x.value);
    return {kind < 7 ? pointwise(x.value) : mixed(x.value), false};
  }

  /// An earlier value of the same type and shape if there is one, or else a new one that broadcasts.
  Item partner(const Value& x) {
    std::vector<Item> matches;
    for (const Item& item : items_) {
      if (item.value.dtype() == x.dtype() && item.value.shape() == x.shape() && item.value.id != x.id) {
        matches.push_back(item);
      }
    }
    if (!matches.empty() && !random_.one_in(4)) return random_.pick(matches);
    Shape shape = x.shape();
    if (is_static(shape) && test_.graph.states.size() < 2 && !is_finished_ && random_.one_in(6)) {
      return items_.emplace_back(Item{test_.state(x.dtype(), shape), !is_float(x.dtype())});
    }
    for (Expr& size : shape) size = random_.one_in(2) ? 1 : size;
    return {expand(test_.weight(x.dtype(), shape), x.shape()), true};
  }

  Item rearranged(const Item& x) {
    const int axis = random_.below(x.value.rank());
    if (random_.one_in(4)) return {reduce(x.value, Combine::max, {axis}, random_.one_in(2)), x.is_exact};
    const Item other = partner(x.value);
    const bool is_exact = x.is_exact && other.is_exact;
    const int64_t last = test_.value_of(x.value.size(axis)) - 1;
    Shape shape = x.value.shape();
    switch (random_.below(4)) {
      case 0: {
        shape[axis] = test_.awkward(12);
        const Index axes = axes_of(shape);
        std::vector<std::optional<Expr>> index(axes.begin(), axes.end());
        index[axis].reset();
        return {gather(x.value, shape, index, {test_.integers(DType::i64, shape, 0, last)}), x.is_exact};
      }
      case 1: {
        const Shape flat{element_count({shape.begin(), shape.begin() + axis}), shape[axis],
                         element_count({shape.begin() + axis + 1, shape.end()})};
        const Value positions = test_.integers(DType::i64, flat, 0, last);
        return {reshape(scatter(reshape(x.value, flat), positions, reshape(other.value, flat), {}), shape), is_exact};
      }
      default:
        return {concat({x.value, other.value}, axis), is_exact};
    }
  }

  Item from_integers(const Value& x) {
    const int axis = random_.below(x.rank());
    const Value other = partner(x).value;
    switch (random_.below(7)) {
      case 0:
        return {cast(x, random_.pick(integer_types())), true};
      case 1:
        return {reduce(x, Combine::sum, random_axes(test_, x.rank())), true};
      case 2:
        return {scan(x, Combine::sum, axis), true};
      case 3:
        return {apply(random_.pick({Function::add, Function::mul, Function::bit_xor, Function::max}), {x, other}),
                true};
      case 4:
        return {x + index_value(test_.graph, axes_of(x.shape())[axis] + x.size(0), x.dtype(), x.shape()), true};
      default: {
        const Value number = test_.input(DType::f32, x.shape());
        return {select(apply(Function::less, {x, other}), number, fill_like(number, 0.5)), true};
      }
    }
  }

  Item ordered(const Value& x) {
    const int axis = random_.below(x.rank());
    switch (random_.below(4)) {
      case 0:
        return {arg_sort(x, axis, random_.one_in(2), x.size(axis)), true};
      case 1:
        return {arg_reduce(x, Combine::max, {axis}), true};
      case 2:
        return {cast(x, random_.pick({DType::i8, DType::i32, DType::i64, DType::boolean})), true};
      default:
        return {apply(Function::less_equal, {x, fill_like(x, 0.25)}), true};
    }
  }

  Value pointwise(const Value& x) {
    if (random_.one_in(2)) {
      return apply(random_.pick({Function::tanh, Function::sigmoid, Function::erf, Function::abs, Function::neg}), {x});
    }
    const Value other = partner(x).value;
    if (random_.one_in(4)) return x * apply(Function::sigmoid, {other});
    if (random_.one_in(3)) return apply(Function::max, {x, other});
    return apply(random_.pick({Function::add, Function::sub}), {x, other}) * fill_like(x, 0.5);
  }

  Value scaled(const Value& sum, double terms) { return sum * fill_like(sum, 1 / terms); }

  Value mixed(const Value& x) {
    const int axis = random_.below(x.rank());
    const auto length = static_cast<double>(test_.value_of(x.size(axis)));
    switch (random_.below(8)) {
      case 0:
        return softmax(x, axis);
      case 1:
        return norm(x, random_axes(test_, x.rank()), 0.5, random_.one_in(2));
      case 2:
        return scaled(reduce(x, Combine::sum, {axis}, random_.one_in(2)), length);
      case 3:
        return x - scaled(reduce(x, Combine::sum, {axis}, true), length);
      case 4:
        return attended(x);
      default:
        return x.rank() > 2 && x.rank() < 6 && x.size(1).is_constant() && random_.below(3) > 0 ? convolved(x)
                                                                                               : projected(x);
    }
  }

  Value attended(const Value& x) {
    if (x.rank() < 2 || !x.size(-1).is_constant() || x.size(-1).value() > 160 || test_.value_of(x.size(-2)) > 300)
      return x;
    const Value keys = partner(x).value;
    return attention(x, keys, x, {}, {1 / static_cast<double>(x.size(-1).value()), random_.one_in(2)});
  }

  Value projected(const Value& x) {
    const Value rows = x.rank() == 1 ? unsqueeze(x, 0) : x;
    const int64_t depth = test_.value_of(x.size(-1));
    const int64_t width = test_.awkward(std::min<int64_t>(70, most_elements / depth));
    const Value weight = test_.weight(x.dtype(), {x.size(-1), width});
    return scaled(matmul(rows, weight), 1 + static_cast<double>(depth) / 2);
  }

  Value convolved(const Value& x) {
    const int64_t channels = x.size(1).value();
    if (channels > 300) return x;
    const int64_t groups = random_.one_in(3) ? channels : 1;
    const int64_t kernel = random_.pick({1, 3});
    const int64_t stride = random_.pick({1, 1, 2});
    const size_t rank = x.rank() - 2;
    Shape weight{groups > 1 || random_.one_in(3) ? channels : test_.awkward(40), channels / groups};
    weight.resize(x.rank(), kernel);
    Shape output;
    for (int axis = 2; axis < x.rank(); ++axis) output.push_back(ceil_div(x.size(axis), stride));
    const op::Conv how{std::vector(rank, stride), std::vector(rank, kernel / 2), std::vector<int64_t>(rank, 1), groups};
    const double terms = static_cast<double>(weight[1].value()) * std::pow(kernel, rank);
    return scaled(conv(x, test_.weight(x.dtype(), weight), how, output), 1 + terms / 2);
  }

  Case& test_;
  Random& random_;
  std::vector<Item> items_;
  bool is_finished_ = false;
};

}  // namespace

void make_random_graph(Case& test) { GraphMaker(test).make(); }

}  // namespace pumice::test
