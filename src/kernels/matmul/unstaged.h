// Matmul and convolution with no shared memory, for GPUs with few registers or none on the chip. Each thread reads
// the factors of a small tile of sums straight from memory, and leaves their reuse to the caches.
#pragma once

#include <string>
#include <vector>

#include "kernels/kernel.h"

namespace pumice::kernels {

struct UnstagedTiling {
  enum class Arithmetic : uint8_t {
    floats,
    /// Two halves at a time: for two neighbouring columns, or for an even and an odd depth of one column.
    halves_across,
    halves_along,
    /// Dot products of four bytes. With mixed signs, the right factor is offset by 128.
    bytes,
    mixed_bytes,
  };

  int rows = 4, columns = 4;  ///< The sums of one thread.
  int step = 4;               ///< The depth that one round of the inner loop takes.
  int column_workers = 8;
  int threads = 64;
  Arithmetic arithmetic = Arithmetic::floats;
  /// The depth over which the left factor's memory runs on, such as the channels under one tap; 0 for all of it.
  int64_t period = 0;
  /// Whether weights are read through the texture unit.
  bool reads_texels = false;

  bool sums_halves() const { return arithmetic == Arithmetic::halves_across || arithmetic == Arithmetic::halves_along; }
  bool multiplies_bytes() const { return arithmetic == Arithmetic::bytes || arithmetic == Arithmetic::mixed_bytes; }
  /// [batch..., blocks of rows, blocks of columns], with a workgroup for each.
  Shape grid(const Problem& problem) const;
  std::string name() const;
};

/// The most promising first.
std::vector<UnstagedTiling> unstaged_tilings(const Problem& problem);
std::vector<Recipe> unstaged_recipes(const Problem& problem);

}  // namespace pumice::kernels
