// Cooperative matrices (SPV_KHR_cooperative_matrix): float16 factors and float32 sums, or signed bytes and int32.
#pragma once

#include "shader/memory.h"

namespace pumice::shader {

enum class MatrixUse : uint8_t { a, b, sum };

struct MatrixType {
  MatrixUse use;
  int rows, columns;
  bool whole_workgroup = false;  ///< Needs the second extension.
  bool is_integer = false;
};

struct Matrix {
  Shader* shader = nullptr;
  Id type = 0;
  Id id = 0;
};

/// Where a matrix lies in shared memory. `position` and `pitch` count the array's vectors.
struct MatrixPlace {
  U32 position;
  int64_t pitch;
  bool column_major = false;
};

Id type_id(Shader& shader, MatrixType type);
/// Only float sums may be filled with another value than 0.
Matrix filled_matrix(Shader& shader, MatrixType type, float value = 0);
Matrix load_matrix(const Shared& memory, const MatrixPlace& place, MatrixType type);
void store_matrix(const Shared& memory, const MatrixPlace& place, Matrix matrix);
/// A matrix from this thread's elements, in the driver's order: of halves two in a word, or of float sums.
Matrix matrix_of(MatrixType type, const std::vector<U32>& pairs);
Matrix matrix_of(MatrixType type, const std::vector<F32>& sums);
/// The `count` elements that this thread holds of a matrix of halves or floats.
std::vector<F32> elements_of(Matrix matrix, MatrixUse use, int count);
/// `a * b + sum`.
Matrix multiply_add(Matrix a, Matrix b, Matrix sum, bool are_integers = false);
/// Element by element.
Matrix operator*(Matrix a, Matrix b);
Matrix operator+(Matrix a, Matrix b);

class MatrixVariable {
 public:
  explicit MatrixVariable(Matrix initial);
  Matrix get() const;
  void set(Matrix value) const;

 private:
  Matrix pointer_;
};

}  // namespace pumice::shader
