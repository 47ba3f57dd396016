// Matrix products, convolutions and attention, a tile at a time. Floats are summed in float64.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "reference/ops.h"

namespace pumice::reference {
namespace {

constexpr int64_t tile = 96;
constexpr int64_t depth_step = 128;

int64_t tile_count(int64_t size) { return (size + tile - 1) / tile; }

/// [start, start + length).
struct Interval {
  int64_t start, length;
};

Interval piece(int64_t start, int64_t step, int64_t end) { return {start, std::min(step, end - start)}; }

/// `c[m, n] += a[m, k] b[k, n]`, all row-major.
template <class Lane>
void multiply_add(const std::vector<Lane>& a, const std::vector<Lane>& b, std::vector<Lane>& c, int64_t k) {
  using Sum = std::conditional_t<std::is_integral_v<Lane>, uint64_t, Lane>;
  const int64_t n = std::ssize(b) / k;
  for (int64_t row = 0; row < std::ssize(a) / k; ++row) {
    const auto* left = reinterpret_cast<const Sum*>(a.data()) + row * k;
    const auto* right = reinterpret_cast<const Sum*>(b.data());
    Sum* sums = reinterpret_cast<Sum*>(c.data()) + row * n;
    int64_t i = 0;
    for (; i + 4 <= k; i += 4, right += 4 * n) {
      const Sum a0 = left[i], a1 = left[i + 1], a2 = left[i + 2], a3 = left[i + 3];  // NOLINT(*-isolate-declaration)
      for (int64_t j = 0; j < n; ++j) {
        sums[j] += (a0 * right[j] + a1 * right[n + j]) + (a2 * right[2 * n + j] + a3 * right[3 * n + j]);
      }
    }
    for (; i < k; ++i, right += n) {
      const Sum factor = left[i];
      for (int64_t j = 0; j < n; ++j) sums[j] += factor * right[j];
    }
  }
}

/// Part of the matrix at row-major position `batch` among the leading dimensions of `shape`.
Box matrix_box(const Sizes& shape, int64_t batch, Interval rows, Interval columns) {
  const size_t leading = shape.size() - 2;
  Box box{Sizes(leading), Sizes(leading, 1)};
  for (size_t d = leading; d-- > 0; batch /= shape[d]) box.start[d] = batch % shape[d];
  box.start.insert(box.start.end(), {rows.start, columns.start});
  box.extent.insert(box.extent.end(), {rows.length, columns.length});
  return box;
}

template <class Lane>
std::vector<Lane> read_matrix(const Array& array, int64_t batch, Interval rows, Interval columns) {
  return read<Lane>(array, matrix_box(array.shape, batch, rows, columns));
}

int64_t row_count(const Sizes& shape) { return shape[shape.size() - 2]; }

/// Calls `work(batch, rows, columns)` on all cores, for each tile of `column_step` columns of each matrix.
void for_each_tile(const Sizes& shape, int64_t column_step,
                   const std::function<void(int64_t, Interval, Interval)>& work) {
  const int64_t down = tile_count(row_count(shape));
  const int64_t across = (shape.back() + column_step - 1) / column_step;
  const int64_t batches = product(shape) / (row_count(shape) * shape.back());
  parallel_for(batches * down * across, [&](int64_t job) {
    work(job / (down * across), piece(job / across % down * tile, tile, row_count(shape)),
         piece(job % across * column_step, column_step, shape.back()));
  });
}

template <class Lane>
Array matmul(const Call& call) {
  const int64_t depth = call.operands[0].shape.back();
  Array result(call.dtype, call.shape);
  for_each_tile(call.shape, tile, [&](int64_t batch, Interval rows, Interval columns) {
    std::vector<Lane> sums(rows.length * columns.length);
    for (int64_t k = 0; k < depth; k += depth_step) {
      const Interval inner = piece(k, depth_step, depth);
      multiply_add(read_matrix<Lane>(call.operands[0], batch, rows, inner),
                   read_matrix<Lane>(call.operands[1], batch, inner, columns), sums, inner.length);
    }
    write(sums, matrix_box(call.shape, batch, rows, columns), result);
  });
  return result;
}

Sizes spatial_part(const Sizes& shape) { return {shape.begin() + 2, shape.end()}; }

/// Where in one channel of the input a tap reads for an output position, or -1 if nowhere.
int64_t tap_offset(const op::Conv& op, const Call& call, int64_t tap, int64_t position) {
  int64_t offset = 0;
  int64_t stride = 1;
  for (size_t d = op.stride.size(); d-- > 0;) {
    const int64_t input_size = call.operands[0].shape[d + 2];
    const int64_t kernel_size = call.operands[1].shape[d + 2];
    const int64_t output = position % call.shape[d + 2];
    const int64_t reach = tap % kernel_size * op.dilation[d] - op.padding[d];
    if (op.transposed && (output - reach) % op.stride[d] != 0) return -1;
    const int64_t input = op.transposed ? (output - reach) / op.stride[d] : output * op.stride[d] + reach;
    if (input < 0 || input >= input_size) return -1;
    offset += input * stride;
    stride *= input_size;
    position /= call.shape[d + 2];
    tap /= kernel_size;
  }
  return offset;
}

/// The weight as [output channel, input channel of its group and tap].
Array weight_matrix(const op::Conv& op, const Array& weight, int64_t outputs) {
  Tensor elements = dense(weight);
  const int64_t count = elements.element_count();
  if (op.transposed) {
    const Sizes grouped{op.groups, weight.shape[0] / op.groups, weight.shape[1], product(spatial_part(weight.shape))};
    elements = dense(permuted(Array(elements.reshaped(grouped)), {0, 2, 1, 3}));
  }
  return Array(elements.reshaped({outputs, count / outputs}));
}

/// Rows `depth` of the matrix of patches: a row for each channel and tap, a column for each output position.
template <class Lane, class Element>
std::vector<Lane> patches(const Element* channels, int64_t channel_size, const std::vector<Sizes>& tap_offsets,
                          Interval depth) {
  std::vector<Lane> rows(depth.length * tap_offsets[0].size());
  Lane* next = rows.data();
  for (int64_t k = depth.start; k < depth.start + depth.length; ++k) {
    const Element* channel = channels + k / std::ssize(tap_offsets) * channel_size;
    for (const int64_t offset : tap_offsets[k % std::ssize(tap_offsets)]) *next++ = offset < 0 ? 0 : channel[offset];
  }
  return rows;
}

template <class Lane, class Element>
Array conv(const op::Conv& op, const Call& call) {
  const Array& x = call.operands[0];
  const std::vector<Element> input = read<Element>(x, {Sizes(x.rank()), x.shape});
  const Array weight = weight_matrix(op, call.operands[1], call.shape[1]);
  const int64_t channel_size = product(spatial_part(x.shape));
  const int64_t group_outputs = call.shape[1] / op.groups;
  const int64_t group_size = x.shape[1] / op.groups * channel_size;
  Array result(call.dtype, {call.shape[0], call.shape[1], product(spatial_part(call.shape))});
  for_each_tile(result.shape, tile, [&](int64_t batch, Interval outputs, Interval positions) {
    std::vector<Sizes> tap_offsets(product(spatial_part(call.operands[1].shape)), Sizes(positions.length));
    for (int64_t tap = 0; tap < std::ssize(tap_offsets); ++tap) {
      for (int64_t i = 0; i < positions.length; ++i)
        tap_offsets[tap][i] = tap_offset(op, call, tap, positions.start + i);
    }
    const int64_t end = outputs.start + outputs.length;
    for (int64_t first = outputs.start; first < end;) {
      const int64_t group = first / group_outputs;
      const Interval rows = piece(first, (group + 1) * group_outputs - first, end);
      const Element* channels = input.data() + (batch * op.groups + group) * group_size;
      std::vector<Lane> sums(rows.length * positions.length);
      for (int64_t k = 0; k < weight.shape[1]; k += depth_step) {
        const Interval depth = piece(k, depth_step, weight.shape[1]);
        multiply_add(read_matrix<Lane>(weight, 0, rows, depth),
                     patches<Lane>(channels, channel_size, tap_offsets, depth), sums, depth.length);
      }
      write(sums, matrix_box(result.shape, batch, rows, positions), result);
      first += rows.length;
    }
  });
  return Array(result.storage.reshaped(call.shape));
}

/// The running softmax of one query, over the keys met so far.
struct Weighting {
  double peak = -std::numeric_limits<double>::infinity();
  double total = 0;

  /// Turns `scores` into weights, and rescales the weighted `sums` so far to match.
  void extend(std::span<double> scores, std::span<double> sums) {
    const double before = peak;
    for (const double score : scores) peak = std::max(peak, score);
    const auto weight = [&](double score) { return std::isinf(score) && score < 0 ? 0 : std::exp(score - peak); };
    const double fade = weight(before);
    total *= fade;
    for (double& sum : sums) sum *= fade;
    for (double& score : scores) total += score = weight(score);
  }
};

std::vector<double> attention_scores(const op::Attention& op, const Call& call, const Array& transposed_keys,
                                     int64_t batch, Interval queries, Interval keys) {
  const Interval head{0, call.operands[0].shape.back()};
  std::vector<double> scores(queries.length * keys.length);
  if (head.length > 0) {
    multiply_add(read_matrix<double>(call.operands[0], batch, queries, head),
                 read_matrix<double>(transposed_keys, batch, head, keys), scores, head.length);
  }
  for (double& score : scores) score *= op.scale;
  if (op.has_mask) {
    // The sum is rounded as in float32, where a mask of the least finite value swallows the score.
    const std::vector<double> mask = read_matrix<double>(call.operands[op::Attention::mask], batch, queries, keys);
    for (size_t i = 0; i < scores.size(); ++i) {
      const bool replaces = op.replacing_limit && mask[i] <= *op.replacing_limit;
      scores[i] = static_cast<float>(replaces ? mask[i] : scores[i] + mask[i]);
    }
  }
  for (int64_t i = 0; op.causal && i < std::ssize(scores); ++i) {
    const bool is_hidden = keys.start + i % keys.length > queries.start + i / keys.length;
    if (is_hidden) scores[i] = -std::numeric_limits<double>::infinity();
  }
  return scores;
}

}  // namespace

Array compute(const op::Matmul& /*op*/, const Call& call) {
  return is_float(call.dtype) ? matmul<double>(call) : matmul<int64_t>(call);
}

Array compute(const op::Conv& op, const Call& call) {
  return is_float(call.dtype) ? conv<double, float>(op, call) : conv<int64_t, int64_t>(op, call);
}

Array compute(const op::Attention& op, const Call& call) {
  Array transposed_keys = call.operands[1];
  std::iter_swap(transposed_keys.shape.rbegin(), transposed_keys.shape.rbegin() + 1);
  std::iter_swap(transposed_keys.strides.rbegin(), transposed_keys.strides.rbegin() + 1);
  Array result(call.dtype, call.shape);
  for_each_tile(call.shape, call.shape.back(), [&](int64_t batch, Interval queries, Interval features) {
    const int64_t key_count = transposed_keys.shape.back();
    const int64_t seen = op.causal ? std::min(key_count, queries.start + queries.length) : key_count;
    std::vector<Weighting> weightings(queries.length);
    std::vector<double> sums(queries.length * features.length);
    for (int64_t first = 0; first < seen; first += depth_step) {
      const Interval keys = piece(first, depth_step, seen);
      std::vector<double> weights = attention_scores(op, call, transposed_keys, batch, queries, keys);
      for (int64_t i = 0; i < queries.length; ++i) {
        weightings[i].extend(std::span(weights).subspan(i * keys.length, keys.length),
                             std::span(sums).subspan(i * features.length, features.length));
      }
      multiply_add(weights, read_matrix<double>(call.operands[2], batch, keys, features), sums, keys.length);
    }
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const double total = weightings[i / features.length].total;
      sums[i] = total == 0 && !op.empty_gives_nan ? 0 : sums[i] / total;
    }
    write(sums, matrix_box(call.shape, batch, queries, features), result);
  });
  return result;
}

}  // namespace pumice::reference
