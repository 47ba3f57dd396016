// Collects one program from a method's own calls and those of its delegates.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "formats/executorch/holding.h"
#include "formats/program.h"
#include "pumice/unstable/executorch.h"

namespace pumice::formats::executorch {

/// Bytes, with what keeps them valid.
struct Storage {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

/// Finds the data that a file keeps under a key, or throws.
using NamedData = std::function<Storage(const std::string& key)>;

/// Calls without argument names are as ExecuTorch spells them: every argument by position, and `out=` overloads without
/// their outs.
struct Method {
  Program program;
  /// The inputs whose declared sizes are only upper bounds. The file does not say which of the sizes may shrink.
  std::vector<Reference> bounded_inputs;
  /// It was exported with `force_fp16`.
  bool is_half = false;
  std::optional<Sharing> sharing;
};

/// The call that gives its one argument the dtype declared for its result, as a copy.
constexpr const char* convert_op = "executorch.convert";

class Builder {
 public:
  /// Without `sizes`, the shape is left to the lowerings.
  Reference declare_tensor(DType dtype, const std::optional<std::vector<int64_t>>& sizes);
  Reference declare_number();
  /// A number that the caller passes on each run.
  Reference declare_symbol(const std::string& name, int64_t least, int64_t typical);
  /// `order` lists the dimensions from the slowest, and may be empty for row-major. No storage means zeros.
  Reference add_weight(const std::string& name, DType dtype, const std::vector<int64_t>& sizes,
                       const std::vector<int64_t>& order, const std::optional<Storage>& storage);
  /// After each run, `weight` holds `value`.
  /// The weight as it is stored now, and as a constant of a Vulkan delegate.
  Holding holding_of(Reference weight) const;
  /// Makes the weight state, even if this method never writes it. `name` may be empty.
  void share(Reference weight, const std::string& name);
  void add_update(Reference weight, Argument value);
  /// Files store equal bytes once, but buffers that start out equal change apart.
  void unshare(Reference weight);

  void call(std::string op, std::vector<Argument> arguments, std::vector<Argument> results);
  /// For a call with one result, about which nothing is declared.
  Argument call(std::string op, std::vector<Argument> arguments);

  Program program;
  std::vector<Holding> holdings;
  /// The shared buffers, by the names that a Pumice delegate has for them.
  std::map<std::string, Reference> shared_by_name;
};

Strides row_major_strides(const Shape& shape);
/// Throws unless it lists each dimension once. An empty one stands for row-major.
std::vector<int64_t> checked_order(const std::vector<int64_t>& order, size_t rank);
/// Throws unless they are the sizes of a tensor that could exist.
int64_t checked_count(const std::vector<int64_t>& sizes);

template <class Stored, class T>
Argument list_of(const std::vector<T>& items) {
  std::vector<Argument> list;
  list.reserve(items.size());
  for (const T& item : items) list.push_back({static_cast<Stored>(item)});
  return {std::move(list)};
}

}  // namespace pumice::formats::executorch
