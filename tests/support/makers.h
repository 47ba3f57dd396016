// Seeded cases for each family of primitives. Each adds its inputs and outputs to the case.
#pragma once

#include "support/case.h"

namespace pumice::test {

void make_matmul(Case& test);
void make_conv(Case& test);
void make_depthwise(Case& test);
void make_transposed_conv(Case& test);
/// A matmul or convolution with quantized weights, and by chance quantized activations.
void make_quantized(Case& test);
/// Mostly a query or two, against a cache that is updated first.
void make_decoding(Case& test);
/// A norm and the products that read it, which are merged and may apply it themselves.
void make_normed_products(Case& test);
void make_attention(Case& test);
void make_pool(Case& test);
void make_reduce(Case& test);
void make_softmax(Case& test);
void make_norm(Case& test);
void make_views(Case& test);
void make_concat(Case& test);
/// Kernels that write into concatenations which later ones read, as in a dense block.
void make_branches(Case& test);
void make_gather(Case& test);
void make_scan(Case& test);
void make_sort(Case& test);
void make_scatter(Case& test);
void make_nms(Case& test);
void make_fft(Case& test);
void make_recurrence(Case& test);
/// A few dozen primitives of any kind, feeding each other.
void make_random_graph(Case& test);

/// One reshape, permutation, slice, flip, padding or broadcast.
Value random_view(Case& test, const Value& x);
/// At least one axis, ascending.
std::vector<int> random_axes(Case& test, int rank);

}  // namespace pumice::test
