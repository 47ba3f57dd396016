// PyTorch's tensors can be changed in place, and views share memory. This makes both functional: a view remembers how
// it follows from its parent, a write goes up that chain to the base, and a view that is out of date is taken again.
#pragma once

#include <functional>
#include <memory>

#include "formats/program.h"
#include "graph/build.h"

namespace pumice::aten {

class Alias {
 public:
  /// Makes a view of its operand. It may be repeated on any value of the operand's shape, in any graph.
  using Step = std::function<Value(const Value&)>;
  /// The operand, after a view of it has been given these elements.
  using WriteBack = std::function<Value(const Value& whole, const Value& part)>;

  /// A tensor with memory of its own.
  explicit Alias(const Value& value) : base_(this), value_(value) {}
  /// A step that does more than pick elements, as one to another dtype does, needs `write_back`.
  Alias(std::shared_ptr<Alias> parent, Step step, WriteBack write_back = {});
  Alias(const Alias&) = delete;
  Alias& operator=(const Alias&) = delete;
  ~Alias() = default;

  /// The present elements.
  Value read();
  /// Replaces them with `value`, which is cast and broadcast as by `copy_`.
  void write(const Value& value);

  /// The tensor that owns the memory.
  static std::shared_ptr<Alias> base_of(std::shared_ptr<Alias> alias);
  bool shares_memory_with(const Alias& other) const { return base_ == other.base_; }
  /// Whether its elements are some of its base's, unchanged.
  bool is_plain_view() const { return !write_back_ && (!parent_ || parent_->is_plain_view()); }
  bool was_written() const { return base_->version_ > 0; }

  /// What the file says about this tensor, if anything.
  const formats::Declaration* declared = nullptr;

 private:
  std::shared_ptr<Alias> parent_;
  Step step_;
  WriteBack write_back_;
  Alias* base_;
  Value value_;
  int depth_ = 0;
  /// Of a base, the number of writes; of a view, the base's number when `value_` was taken.
  int version_ = 0;
};

/// `whole`, with the elements that `step` selects replaced by `part`.
Value overwrite(const Value& whole, const Alias::Step& step, const Value& part);

}  // namespace pumice::aten
