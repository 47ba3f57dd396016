// One call as its lowering sees it: arguments by name, with their defaults filled in. One lowering serves all the
// overloads of an op. An argument that it does not read makes the call unsupported, unless it is at its default.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "aten/calls/graph_state.h"

namespace pumice::aten {

class Call {
 public:
  struct Argument {
    std::string_view name;
    Item item;
    bool is_out = false;
    bool is_pending = false;  ///< Given, not at its default, and not yet read.
  };
  using Name = std::string_view;

  Call(GraphState& shared, std::string op, std::vector<Argument> arguments,
       std::vector<const formats::Declaration*> results)
      : graph_state(shared),
        graph(shared.graph),
        op_(std::move(op)),
        arguments_(std::move(arguments)),
        results_(std::move(results)) {}

  /// The name under which the lowering was found: "add" for `aten.add_.Tensor`.
  const std::string& op() const { return op_; }
  std::vector<Argument>& arguments() { return arguments_; }
  /// What the file says about a result, if anything.
  const formats::Declaration* declared_result(size_t position = 0) const {
    return position < results_.size() ? results_[position] : nullptr;
  }

  /// Whether this overload has such an argument.
  bool takes(Name name) const;
  /// Whether it has one that is not None.
  bool has(Name name) const;
  /// The name of the argument at `position`, for ops whose overloads disagree on it.
  Name name_at(size_t position) const { return arguments_.at(position).name; }
  /// Marks arguments that cannot change the result as read.
  void ignore(std::initializer_list<Name> names);

  const Item& item(Name name);
  /// The first argument.
  Value input() { return tensor(name_at(0)); }
  Value tensor(Name name);
  std::optional<Value> optional_tensor(Name name);
  std::vector<Value> tensors(Name name);

  /// The common dtype of those of these tensors and numbers that are given.
  DType promoted(std::initializer_list<Name> names);
  /// A tensor or number, cast.
  Value operand(Name name, DType dtype);

  Scalar scalar(Name name) { return item(name).scalar(); }
  /// Whether it is the literal `value`.
  bool equals(Name name, double value);
  Expr size(Name name) { return graph_state.size_of(scalar(name)); }
  /// A single number counts as a list. With a `count`, a list of one is repeated, and another length refused.
  Shape sizes(Name name, int count = -1);
  // These must be known at load.
  int64_t integer(Name name);
  std::vector<int64_t> integers(Name name, int count = -1);
  double real(Name name);
  /// False if it is missing or None.
  bool flag(Name name);
  /// Empty if it is missing or None.
  std::string text(Name name);
  DType dtype(Name name, DType otherwise);
  /// The argument "dtype", or else `otherwise`. A float then stands for the model's default dtype, which only the
  /// declared result reveals.
  DType requested_dtype(DType otherwise);

  /// A dimension of a tensor of this rank, made non-negative. As in PyTorch, a 0-d tensor has a dimension 0.
  int axis(Name name, int rank);
  /// Dimensions to reduce, ascending: all of them if the list is missing, None or empty.
  std::vector<int> axes(Name name, int rank);

  /// A view of the first argument, which shares its memory.
  Item alias(Alias::Step step, Alias::WriteBack write_back = {});
  /// The first argument itself.
  Item same() { return item(name_at(0)); }

  GraphState& graph_state;
  Graph& graph;

 private:
  const Argument* find(Name name) const;

  std::string op_;
  std::vector<Argument> arguments_;
  std::vector<const formats::Declaration*> results_;
};

/// `dimension`, which may count from the end, as an axis.
int wrap_axis(int64_t dimension, int rank);

}  // namespace pumice::aten
