// A stable sort of many lines at once, as stages of a recipe.
//
// Tiles are sorted in shared memory by a bitonic network. Then runs are merged four at a time: each entry finds its
// rank by searching the other three. Runs are cut to the count that is wanted, which makes top-k cheap.
#pragma once

#include <functional>
#include <vector>

#include "kernels/access/context.h"
#include "kernels/kernel.h"

namespace pumice::kernels {

/// An unsigned key, its most significant word first, and then the position that it came from. No two are equal.
using SortEntry = std::vector<U32>;

struct SortJob {
  Expr lines, length;
  Expr count;  ///< How many of each line's least entries are delivered.
  int key_words;
  std::function<std::vector<U32>(Context&, const Expr& line, const Expr& position)> key;
  std::function<void(Context&, const Expr& line, const Expr& rank, const SortEntry&)> deliver;
};

/// Appends the stages, and the temporaries that they need.
void add_sort(Recipe& recipe, const Problem& problem, const SortJob& job);

}  // namespace pumice::kernels
