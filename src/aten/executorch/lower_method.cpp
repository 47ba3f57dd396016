// A .pte file says that an input is dynamic and gives upper bounds, but not which sizes vary, nor which vary together.
// So each size, and then each set of sizes, is tried smaller: it is dynamic if the method still lowers.
#include "aten/executorch/lower_method.h"

#include <algorithm>
#include <bit>
#include <map>

#include "aten/executorch/calls.h"
#include "aten/lower_program.h"
#include "base/error.h"

namespace pumice::aten::executorch {
namespace {

using formats::Program;

/// A dimension of an input, which is `scale * n + offset` for the n that is being tried.
struct Dimension {
  size_t value, axis;
  int64_t bound;
  int64_t scale = 1, offset = 0;
};
using Dimensions = std::vector<Dimension>;

/// Beyond this many dimensions, only single ones and all of one bound together are tried.
constexpr size_t most_for_subsets = 5;

void set_sizes(Program& program, const Dimensions& dimensions, const Expr& size) {
  for (const Dimension& dimension : dimensions) {
    formats::Declaration& declared = program.values[dimension.value];
    declared.shape.value()[dimension.axis] = size * dimension.scale + dimension.offset;
    declared.strides = formats::executorch::row_major_strides(*declared.shape);
  }
}

bool lowers_with(Program& program, const Dimensions& dimensions, const Expr& size) {
  set_sizes(program, dimensions, size);
  try {
    lower_program(program);
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;
    return false;
  }
}

/// Gives the dimensions one symbol if they can shrink together, in the smallest steps that the method allows.
bool make_dynamic(Program& program, const Dimensions& dimensions) {
  const int64_t bound = dimensions[0].bound;
  // Strides and patches make a size a multiple of these.
  for (const int64_t step : {1, 2, 3, 4, 7, 8, 14, 16, 32, 64}) {
    if (bound - step < 1 || bound % step != 0) continue;
    // Any size broadcasts against 1, so that proves little where there is room for more.
    const auto fits = [&](int64_t size) { return lowers_with(program, dimensions, size); };
    if (!fits(bound - step) || (bound - 2 * step > 1 && !fits(bound - 2 * step))) continue;
    const Range range{1, bound / step};
    const int id = static_cast<int>(program.symbols.size());
    program.symbols.push_back({fmt::format("size{}", id), range, range.high});
    if (lowers_with(program, dimensions, Expr::symbol(id, range) * step)) return true;
    program.symbols.pop_back();
    break;
  }
  set_sizes(program, dimensions, bound);
  return false;
}

/// For dimensions of one bound. Returns those that stay fixed.
Dimensions find_equal_sizes(Program& program, Dimensions open) {
  std::erase_if(open, [&](const Dimension& one) { return make_dynamic(program, {one}); });
  if (open.size() > most_for_subsets) return make_dynamic(program, open) ? Dimensions() : open;
  const auto members = [&](unsigned subset) {
    Dimensions found;
    for (size_t i = 0; i < open.size(); ++i) {
      if ((subset >> i & 1U) != 0) found.push_back(open[i]);
    }
    return found;
  };
  unsigned settled = 0;
  for (int count = 2; count <= std::ssize(open); ++count) {
    for (unsigned subset = 0; subset < 1U << open.size(); ++subset) {
      if (std::popcount(subset) == count && (subset & settled) == 0 && make_dynamic(program, members(subset)))
        settled |= subset;
    }
  }
  return members(~settled);
}

/// Tries pairs such as n and 2n, or n and n + 1. `open` ascends by bound.
void find_derived_sizes(Program& program, Dimensions open) {
  std::erase_if(open, [](const Dimension& one) { return one.bound <= 2; });
  if (open.size() > 2 * most_for_subsets) return;
  for (size_t i = 0; i < open.size(); ++i) {
    for (size_t j = i + 1; j < open.size(); ++j) {
      if (open[j].bound == open[i].bound) continue;
      Dimension multiple = open[j];
      Dimension shifted = open[j];
      multiple.scale = open[j].bound / open[i].bound;
      multiple.offset = open[j].bound % open[i].bound;
      shifted.offset = open[j].bound - open[i].bound;
      if (!make_dynamic(program, {open[i], shifted}) &&
          (multiple.scale == 1 || !make_dynamic(program, {open[i], multiple})))
        continue;
      open.erase(open.begin() + static_cast<ptrdiff_t>(j));
      break;
    }
  }
}

}  // namespace

Graph lower_method(formats::executorch::Method method) {
  Program& program = method.program;
  respell_calls(program);
  Graph at_bounds = lower_program(program);
  if (method.bounded_inputs.empty()) return at_bounds;
  std::map<int64_t, Dimensions> by_bound;
  for (const formats::Reference input : method.bounded_inputs) {
    const Shape& bounds = program.values[input.id].shape.value();
    for (size_t axis = 0; axis < bounds.size(); ++axis)
      by_bound[bounds[axis].value()].push_back({input.id, axis, bounds[axis].value()});
  }
  Dimensions fixed;
  for (const auto& [bound, dimensions] : by_bound) {
    const Dimensions rest = find_equal_sizes(program, dimensions);
    fixed.insert(fixed.end(), rest.begin(), rest.end());
  }
  find_derived_sizes(program, fixed);
  return lower_program(program);
}

}  // namespace pumice::aten::executorch
