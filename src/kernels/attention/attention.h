// Attention with an online softmax. A workgroup takes a block of queries through all keys, and no score is ever stored.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <string>

#include "kernels/kernel.h"
#include "kernels/matmul/product.h"

namespace pumice::kernels {

struct AttentionTiling {
  ProductShape scores, result;
  TileShape queries, keys, weights, values;
  bool shuffles = false;
  /// Whether scores stay in their matrices, which takes the second matrix extension.
  bool in_matrices = false;
  int result_passes = 1;

  // Shared memory, in order. The weights take the place of the keys that they came from.
  int keys_base() const { return queries.vectors(); }
  int values_base() const { return keys_base() + std::max(keys.vectors(), in_matrices ? 0 : weights.vectors()); }
  int staging_base() const { return values_base() + values.vectors(); }
  int scale_base() const {
    return std::max(staging_base() + (in_matrices ? 0 : scores.staging_vectors(1)),
                    result.staging_vectors(result_passes));
  }
  int shared_vectors() const { return scale_base() + (in_matrices ? 0 : Product::scale_vectors(result)); }

  ThreadMap score_thread_map() const { return thread_map_for(scores, weights.vector_width(), 4, 1, staging_base()); }
  /// [batch..., blocks of queries, blocks of the result's columns]
  Shape grid(const Problem& problem) const;
  std::string name() const;
};

/// The most promising first.
std::vector<AttentionTiling> attention_tilings(const Problem& problem);
/// The same for the kernel that stages no tiles.
std::vector<Recipe> unstaged_attention_recipes(const Problem& problem, double flops);

/// How many keys, from the first, hold all that `count` queries see. `first_query` is a multiple of `count`.
Expr keys_in_sight(Context& context, const Index& batch, const Expr& first_query, int count);

// Vulkan lets a driver assume that `max` and `exp` meet no infinity, so the lowest two floats stand in for it. A row's
// greatest score starts at `lowest_score`, which is 2^104 above `hidden_score`, so a hidden key weighs exactly 0.
constexpr float hidden_score = std::bit_cast<float>(0xff7fffffU);
constexpr float lowest_score = std::bit_cast<float>(0xff7ffffeU);
/// The same for products that are not yet scaled. Those of halves are far above both.
constexpr float hidden_product = -0x1p100F;
constexpr float lowest_product = -0x1p99F;

/// An element of the mask, with -inf as `hidden_score` and the lowest finite float as `lowest_score`.
F32 load_mask(Context& context, const Index& index);
/// A scaled score under that element.
F32 masked(const op::Attention& op, F32 score, F32 mask);
/// What a query's sums are multiplied by, given the total of its weights.
F32 inverse_total(const op::Attention& op, F32 total);
/// Stores neighbouring results of a query, as far as they exist.
void store_attended(Context& context, const Index& batch, const Expr& first_query, const Expr& first_column,
                    const Fragment& fragment);

/// One workgroup's part of the problem.
struct AttentionBlock {
  Context& context;
  const AttentionTiling& tiling;
  const shader::Shared& memory;
  Index batch;
  Expr first_query;

  const op::Attention& op() const { return *context.problem().node().as<op::Attention>(); }
  const Expr& query_count() const { return context.problem().operand(op::Attention::queries).shape[batch.size()]; }
  const Expr& key_count() const { return context.problem().operand(op::Attention::keys).shape[batch.size()]; }
  /// Into the result or the mask, with the row moved into range.
  Index index(const Expr& row, const Expr& column) const;
};

/// Keeps each query's greatest score and total weight, and rescales the result as they grow.
class OnlineSoftmax {
 public:
  OnlineSoftmax() = default;
  OnlineSoftmax(const OnlineSoftmax&) = delete;
  OnlineSoftmax& operator=(const OnlineSoftmax&) = delete;
  virtual ~OnlineSoftmax() = default;

  /// Weighs `values` by the scores of the keys from `first_key`, and adds them to the result.
  virtual void add(Product& scores, const Expr& first_key, const Tile& values) = 0;
  /// Divides by the totals, and leaves shared memory free below `scale_base`.
  virtual void normalize() = 0;
};

std::unique_ptr<OnlineSoftmax> softmax_in_threads(const AttentionBlock& block, Product& result);
std::unique_ptr<OnlineSoftmax> softmax_in_matrices(const AttentionBlock& block, Product& result);

}  // namespace pumice::kernels
