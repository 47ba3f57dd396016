// The kernel families. Each turns a problem into recipes, best first; the planner picks one and builds its shaders.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/problem.h"

namespace pumice::kernels {

class Context;

/// One dispatch. A barrier separates it from the next stage of its recipe.
struct Stage {
  uint32_t threads = 64;
  Expr groups;  ///< In all; the planner folds them into a grid. A stage with none is skipped.
  /// Writes the shader. It is kept under the name of the recipe and `key` (if empty, the number of the stage), and
  /// reused for other sizes: whatever it bakes in must follow from those two.
  std::function<void(Context&)> body;
  std::string key;
  /// For `Context::argument`. Only a stage that has some may change its expression for `groups` from size to size.
  std::vector<uint32_t> arguments;
  bool uses_subgroups = false;  ///< Needs `Capabilities::subgroup_size`.
  bool uses_matrices = false;
  bool knows_fragments = false;  ///< Relies on `Capabilities::fragments`.
  bool reads_texels = false;     ///< The operands' weights come through uniform texel buffers.
  bool fuses_norm = false;       ///< Takes up the offer of `Group::norm`.
  int64_t repeats = 1;           ///< It runs this often, with barriers between; see `Context::repeat`.
};

/// Memory that the stages of one recipe have to themselves.
struct Temporary {
  int64_t bytes;
  bool is_counter = false;  ///< Starts as zeros, and must be left so.
};

struct Recipe {
  std::string name;  ///< Of the variant; distinct within a problem.
  std::vector<Stage> stages;
  std::vector<Temporary> temporaries;
  double flops = 0;

  bool fuses_norm() const { return stages.front().fuses_norm; }
};

/// The name of the family that serves `group`, and its recipes. There is at least one.
std::string_view family_name(const Graph& graph, const Group& group);
std::vector<Recipe> recipes_for(const Problem& problem);

std::vector<Recipe> pointwise_recipes(const Problem& problem);
std::vector<Recipe> reduce_recipes(const Problem& problem);     ///< Reduce and ArgReduce.
std::vector<Recipe> normalize_recipes(const Problem& problem);  ///< Softmax and Norm.
std::vector<Recipe> matmul_recipes(const Problem& problem);
std::vector<Recipe> matvec_recipes(const Problem& problem);  ///< A Matmul with few rows or columns.
std::vector<Recipe> attention_recipes(const Problem& problem);
/// Attention with a few queries; none if its heads are too wide.
std::vector<Recipe> decode_recipes(const Problem& problem, double flops);
std::vector<Recipe> scan_recipes(const Problem& problem);
std::vector<Recipe> sort_recipes(const Problem& problem);
std::vector<Recipe> scatter_recipes(const Problem& problem);
std::vector<Recipe> nms_recipes(const Problem& problem);
std::vector<Recipe> fft_recipes(const Problem& problem);
std::vector<Recipe> recurrence_recipes(const Problem& problem);

}  // namespace pumice::kernels
