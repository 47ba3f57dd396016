// The primitives that work on whole rows. Floats are computed in float64, and integers in int64.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "reference/conversion.h"
#include "reference/ops.h"

namespace pumice::reference {
namespace {

/// The order of dimensions that puts `axes` last.
std::vector<int> order_with_last(const std::vector<int>& axes, int rank) {
  std::vector<int> order = other_axes(axes, rank);
  order.insert(order.end(), axes.begin(), axes.end());
  return order;
}

/// An array as a matrix: a row holds the elements that differ only along `axes`.
class Rows {
 public:
  Rows(const Array& array, const std::vector<int>& axes)
      : order_(order_with_last(axes, array.rank())), tensor_(dense(permuted(array, order_))) {
    measure(axes.size());
  }
  /// Rows to be written.
  Rows(const Call& call, const std::vector<int>& axes)
      : order_(order_with_last(axes, static_cast<int>(call.shape.size()))) {
    Sizes shape;
    for (const int axis : order_) shape.push_back(call.shape[axis]);
    tensor_ = Tensor::uninitialized(call.dtype, shape);
    measure(axes.size());
  }

  int64_t length() const { return length_; }

  template <class Lane>
  void load(int64_t row, std::vector<Lane>& lanes) const {
    lanes.resize(length_);
    load_lanes(tensor_.dtype(), tensor_.data() + row * row_bytes_, length_, lanes.data());
  }
  template <class Lane>
  void store(int64_t row, const Lane* lanes) {
    store_lanes(lanes, length_, tensor_.dtype(), tensor_.data() + row * row_bytes_);
  }

  /// Calls `work(row, lanes)` for each row, on all cores.
  template <class Lane>
  void each(const std::function<void(int64_t, std::vector<Lane>&)>& work) const {
    const int64_t rows_per_job = 1 + 65536 / (length_ + 1);
    parallel_for((count_ + rows_per_job - 1) / rows_per_job, [&](int64_t job) {
      std::vector<Lane> lanes;
      for (int64_t row = job * rows_per_job; row < std::min(count_, (job + 1) * rows_per_job); ++row) {
        load(row, lanes);
        work(row, lanes);
      }
    });
  }

  /// With the dimensions back in their places.
  Array array() const {
    std::vector<int> inverse(order_.size());
    for (size_t d = 0; d < order_.size(); ++d) inverse[order_[d]] = static_cast<int>(d);
    return permuted(Array(tensor_), inverse);
  }

 private:
  void measure(size_t row_rank) {
    const Sizes& shape = tensor_.shape();
    for (size_t d = 0; d < shape.size(); ++d) (d + row_rank < shape.size() ? count_ : length_) *= shape[d];
    row_bytes_ = length_ * static_cast<int64_t>(size_of(tensor_.dtype()));
  }

  std::vector<int> order_;
  Tensor tensor_;
  int64_t count_ = 1, length_ = 1, row_bytes_ = 0;
};

/// Bools are summed as counts, which become true when stored.
template <class Lane>
Lane join(Combine combine, Lane a, Lane b) {
  using Wrapping = std::conditional_t<std::is_integral_v<Lane>, uint64_t, Lane>;
  switch (combine) {
    case Combine::sum:
      return static_cast<Lane>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
    case Combine::product:
      return static_cast<Lane>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    case Combine::min:
      return b < a || std::isnan(b) ? b : a;
    default:
      return b > a || std::isnan(b) ? b : a;
  }
}

template <class Lane>
bool sorts_before(Lane a, Lane b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

template <class Lane>
Array scatter(const op::Scatter& op, const Call& call) {
  const Rows positions(call.operands[1], {1});
  const Rows updates(call.operands[2], {1});
  Rows result(call, {1});
  Rows(call.operands[0], {1}).each<Lane>([&](int64_t row, std::vector<Lane>& lanes) {
    Sizes places;
    std::vector<Lane> values;
    positions.load(row, places);
    updates.load(row, values);
    for (size_t u = 0; u < places.size(); ++u) {
      if (places[u] < 0 || places[u] >= result.length()) continue;
      lanes[places[u]] = op.combine ? join(*op.combine, lanes[places[u]], values[u]) : values[u];
    }
    result.store(row, lanes.data());
  });
  return result.array();
}

template <class Lane>
Array reduce(const op::Reduce& op, const Call& call) {
  const Rows source(call.operands[0], op.axes);
  if (source.length() == 0) return compute(op::Fill{identity_of(op.combine, call.dtype)}, call);
  Rows result(call, {});
  source.each<Lane>([&](int64_t row, std::vector<Lane>& lanes) {
    Lane total = lanes[0];
    for (size_t i = 1; i < lanes.size(); ++i) total = join(op.combine, total, lanes[i]);
    result.store(row, &total);
  });
  return result.array();
}

template <class Lane>
Array arg_reduce(const op::ArgReduce& op, const Call& call) {
  Rows result(call, {});
  Rows(call.operands[0], op.axes).each<Lane>([&](int64_t row, std::vector<Lane>& lanes) {
    int64_t best = 0;
    for (int64_t i = 1; i < std::ssize(lanes) && !std::isnan(lanes[best]); ++i) {
      const bool is_better = op.combine == Combine::min ? lanes[i] < lanes[best] : lanes[i] > lanes[best];
      if (is_better || std::isnan(lanes[i])) best = i;
    }
    result.store(row, &best);
  });
  return result.array();
}

template <class Lane>
Array scan(const op::Scan& op, const Call& call) {
  Rows result(call, {op.axis});
  Rows(call.operands[0], {op.axis}).each<Lane>([&](int64_t row, std::vector<Lane>& lanes) {
    for (size_t i = 1; i < lanes.size(); ++i) lanes[i] = join(op.combine, lanes[i - 1], lanes[i]);
    result.store(row, lanes.data());
  });
  return result.array();
}

template <class Lane>
Array arg_sort(const op::ArgSort& op, const Call& call) {
  Rows result(call, {op.axis});
  Rows(call.operands[0], {op.axis}).each<Lane>([&](int64_t row, std::vector<Lane>& lanes) {
    Sizes order(std::max<int64_t>(std::ssize(lanes), result.length()));
    std::iota(order.begin(), order.begin() + std::ssize(lanes), 0);
    std::stable_sort(order.begin(), order.begin() + std::ssize(lanes), [&](int64_t a, int64_t b) {
      return op.descending ? sorts_before(lanes[b], lanes[a]) : sorts_before(lanes[a], lanes[b]);
    });
    result.store(row, order.data());
  });
  return result.array();
}

bool on_floats(const Call& call) { return is_float(call.operands[0].dtype()); }

/// In float32 throughout, as torchvision has it: an overlap at the threshold must fall on the same side.
float intersection_over_union(const float* a, const float* b) {
  const float width = std::max(0.0F, std::min(a[2], b[2]) - std::max(a[0], b[0]));
  const float height = std::max(0.0F, std::min(a[3], b[3]) - std::max(a[1], b[1]));
  const auto area = [](const float* box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  return width * height / (area(a) + area(b) - width * height);
}

}  // namespace

Array compute(const op::Scatter& op, const Call& call) {
  return on_floats(call) ? scatter<double>(op, call) : scatter<int64_t>(op, call);
}

Array compute(const op::Reduce& op, const Call& call) {
  return on_floats(call) ? reduce<double>(op, call) : reduce<int64_t>(op, call);
}

Array compute(const op::ArgReduce& op, const Call& call) {
  return on_floats(call) ? arg_reduce<double>(op, call) : arg_reduce<int64_t>(op, call);
}

Array compute(const op::Scan& op, const Call& call) {
  return on_floats(call) ? scan<double>(op, call) : scan<int64_t>(op, call);
}

Array compute(const op::ArgSort& op, const Call& call) {
  return on_floats(call) ? arg_sort<double>(op, call) : arg_sort<int64_t>(op, call);
}

Array compute(const op::Softmax& op, const Call& call) {
  Rows result(call, {op.axis});
  Rows(call.operands[0], {op.axis}).each<double>([&](int64_t row, std::vector<double>& lanes) {
    const double peak = *std::max_element(lanes.begin(), lanes.end());
    double total = 0;
    for (double& x : lanes) {
      const double weight = std::exp(x - peak);
      total += weight;
      x = op.logarithm ? x - peak : weight;
    }
    const double log_total = std::log(total);
    for (double& x : lanes) x = op.logarithm ? x - log_total : x / total;
    result.store(row, lanes.data());
  });
  return result.array();
}

Array compute(const op::Norm& op, const Call& call) {
  Rows result(call, op.axes);
  Rows(call.operands[0], op.axes).each<double>([&](int64_t row, std::vector<double>& lanes) {
    const auto count = static_cast<double>(lanes.size());
    const double mean = op.centered ? std::accumulate(lanes.begin(), lanes.end(), 0.0) / count : 0;
    double squares = 0;
    for (const double x : lanes) squares += (x - mean) * (x - mean);
    const double scale = 1 / std::sqrt(squares / count + op.epsilon);
    for (double& x : lanes) x = (x - mean) * scale;
    result.store(row, lanes.data());
  });
  return result.array();
}

Array compute(const op::Nms& op, const Call& call) {
  const auto whole = [](const Array& array) { return Box{Sizes(array.rank()), array.shape}; };
  const std::vector<float> boxes = read<float>(call.operands[0], whole(call.operands[0]));
  const int64_t length = call.shape.back(), columns = call.operands[0].shape.back();
  Tensor result(DType::boolean, call.shape);
  std::vector<int64_t> counts(result.element_count() / length, length);
  if (call.operands.size() > 1) counts = read<int64_t>(call.operands[1], whole(call.operands[1]));
  for (int64_t batch = 0; batch < std::ssize(counts); ++batch) {
    std::vector<const float*> kept;
    for (int64_t i = batch * length; i < batch * length + std::min(counts[batch], length); ++i) {
      const float* box = &boxes[columns * i];
      const auto overlaps = [&](const float* earlier) {
        return (columns == 4 || earlier[4] == box[4]) && intersection_over_union(earlier, box) > op.threshold;
      };
      if (std::any_of(kept.begin(), kept.end(), overlaps)) continue;
      kept.push_back(box);
      result.data()[i] = std::byte{1};
    }
  }
  return Array(result);
}

}  // namespace pumice::reference
