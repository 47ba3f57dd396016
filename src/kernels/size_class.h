// What makes problems of different models alike in speed, so that a timing of one can stand for another.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace pumice::kernels {

struct Problem;

struct SizeClass {
  /// Problems of one kind have the same loops, as in "matmul window fp16". Saved calibrations name it.
  std::string kind;
  /// Of those loops; none where the variants hardly differ in speed.
  std::vector<int64_t> sizes;
  auto operator<=>(const SizeClass&) const = default;
};

SizeClass size_class_of(const Problem& problem);

}  // namespace pumice::kernels
