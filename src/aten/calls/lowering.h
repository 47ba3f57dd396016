// The lowerings, a table for each family. An op is supported exactly when it is in one and its lowering succeeds.
// The in-place and `out=` forms of an op come with it. After adding a name, run scripts/generate_signatures.py.
#pragma once

#include <string_view>
#include <vector>

#include "aten/calls/call.h"
#include "aten/formulas/tensor_math.h"

namespace pumice::aten {

using Lower = Item (*)(Call& call);
struct Lowering {
  /// Separated by spaces, without overloads, and with their namespace unless it is "aten".
  std::string_view names;
  Lower lower;
};
using Lowerings = std::vector<Lowering>;

/// Enters each name of a family into `table`.
template <class Table, class Family>
void add_family(Table& table, const Family& family) {
  for (auto [names, lowering] : family) {
    while (!names.empty()) {
      const std::string_view name = names.substr(0, names.find(' '));
      ensure(table.emplace(name, lowering).second, "no op has two lowerings");
      names.remove_prefix(std::min(name.size() + 1, names.size()));
    }
  }
}

Lowerings activation_lowerings();
Lowerings arithmetic_lowerings();
Lowerings assertion_lowerings();
Lowerings attention_lowerings();
Lowerings complex_lowerings();
Lowerings control_lowerings();
Lowerings convolution_lowerings();
Lowerings creation_lowerings();
Lowerings einsum_lowerings();
Lowerings fourier_lowerings();
Lowerings indexing_lowerings();
Lowerings joining_lowerings();
Lowerings linear_algebra_lowerings();
Lowerings loss_lowerings();
Lowerings matrix_lowerings();
Lowerings normalization_lowerings();
Lowerings number_lowerings();
Lowerings pooling_lowerings();
Lowerings quantized_lowerings();
Lowerings random_lowerings();
Lowerings recurrent_lowerings();
Lowerings reduction_lowerings();
Lowerings region_lowerings();
Lowerings resize_lowerings();
Lowerings sampling_lowerings();
Lowerings scatter_lowerings();
Lowerings sorting_lowerings();
Lowerings special_lowerings();
Lowerings strided_lowerings();
Lowerings unary_lowerings();
Lowerings view_lowerings();

}  // namespace pumice::aten
