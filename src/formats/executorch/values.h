// A method's table of values, which its instructions overwrite, as references that are each defined once.
//
// Tensors are followed by their place in the arenas. A view of a static tensor has no instruction: it just has its
// base's place. A mutable buffer is not marked either: it is a place that is read before it is written.
#pragma once

#include <map>

#include "formats/executorch/container.h"

namespace pumice::formats::executorch {

/// Whether an input or output is a None or a string.
bool is_constant_slot(const pte::Value& value);

DType dtype_of(const pte::Tensor& tensor);
uint64_t bytes_of(const pte::Tensor& tensor);

class Values {
 public:
  using Place = std::pair<uint32_t, uint64_t>;
  struct Occupant {
    const pte::Tensor* tensor;
    Argument value;
  };
  /// What the instructions so far have written.
  struct Written {
    std::map<int64_t, Argument> unplaced;
    std::map<Place, Occupant> placed;
  };

  Values(const Container& container, const pte::Method& method, Builder& builder)
      : container_(container), method_(method), builder_(builder) {}

  const pte::Value& at(int64_t index) const;
  Argument read(int64_t index);
  /// A view leaves its place to the tensor that it views.
  void write(int64_t index, Argument value, bool is_view = false);
  /// Writes a new reference there, or one for each member of a list of tensors, and returns it.
  Argument define(int64_t index, bool is_view = false);
  /// Adds the program's next input, and says whether its sizes are only upper bounds.
  bool define_input(int64_t index);
  /// Adds a buffer of the arena that the methods share.
  void define_shared_buffer(const pte::Tensor& tensor);
  /// Makes each buffer that was overwritten keep its last value.
  void update_buffers();

  Written written;

 private:
  Argument read_tensor(int64_t index, const pte::Tensor& tensor);
  Argument read_list(const std::vector<int64_t>& indices);
  Argument view_of(const Occupant& base, uint64_t offset, const pte::Tensor& tensor);
  Reference add_weight(int64_t index, const pte::Tensor& tensor);
  Argument add_buffer(int64_t index, const pte::Tensor& tensor);

  const Container& container_;
  const pte::Method& method_;
  Builder& builder_;
  std::map<int64_t, Argument> constants_;
  std::map<Place, Occupant> buffers_;
  /// For each integer input, its position. One that no instruction reads was built into the program.
  std::map<int64_t, size_t> integer_inputs_;
};

/// Nothing for a constant, and for an empty tensor, which may be given another's place.
std::optional<Values::Place> place_of(const pte::Tensor* tensor);

}  // namespace pumice::formats::executorch
