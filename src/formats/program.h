// A model as a list of ATen calls: what every file reader produces, and all that the lowerings see.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.h"

namespace pumice::formats {

/// A tensor or number that an input, a weight or an earlier call defines: an index into `Program::values`.
struct Reference {
  size_t id;
};

/// Something that Pumice has no counterpart for, such as a sparse layout. Only reading it is an error.
struct Unusable {
  std::string what;
};

struct ComplexNumber {
  double real, imag;
};

struct Block;

/// Devices, layouts and memory formats are strings.
struct Argument {
  std::variant<std::monostate, bool, int64_t, double, std::string, DType, Reference, std::vector<Argument>,
               std::shared_ptr<const Block>, Unusable, ComplexNumber>
      value;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
};

struct Call {
  std::string op;                   ///< As "aten.add.Tensor", "torchvision.nms.default" or "operator.add".
  std::vector<Argument> arguments;  ///< Those left at their defaults may be missing.
  std::vector<std::string> names;   ///< Of the arguments; empty where one goes by position.
  std::vector<Argument> results;    ///< References, lists of them, or None for a result that is not used.
  std::string module;               ///< The path of the innermost module that made the call, if known.
};

struct Block {
  std::vector<Argument> parameters;
  std::vector<Call> calls;
  std::vector<Argument> results;
};

/// Where a tensor's elements lay in PyTorch's memory.
struct Strides {
  Shape steps;
  Expr offset;
};

/// A tensor's layout in PyTorch at typical sizes, which is known even where those depend on data. It decides whether
/// `reshape`, `contiguous` and their kin alias their input.
struct TypicalLayout {
  std::vector<int64_t> sizes, strides;
  std::string device;
};

/// What the file says about a value. Lowerings infer their own results, which are then held against this.
struct Declaration {
  std::string name;
  std::optional<DType> dtype;
  std::string unusable_dtype;  ///< The name of a type that Pumice lacks.
  std::optional<Shape> shape;  ///< Missing for numbers, and where a size depends on data.
  std::optional<Strides> strides;
  std::optional<TypicalLayout> typical;
  std::optional<Expr> number;  ///< For an integer that follows from the inputs' sizes.
  Range range;                 ///< For an integer that depends on data.
};

struct Weight {
  std::string name;
  Reference value;
  /// A vector, which the value's declared shape and strides index within bounds. Missing if all elements are zero.
  std::optional<Tensor> storage;
};

struct Input {
  std::string name;
  Argument value;  ///< A reference, or the number that the export fixed.
};

/// After a run, the weight `target` holds `value`.
struct Update {
  Reference target;
  Argument value;
};

struct Program {
  std::vector<Declaration> values;
  std::vector<Symbol> symbols;
  std::vector<Guard> guards;
  std::vector<Weight> weights;
  std::vector<Input> inputs;
  std::vector<Call> calls;
  std::vector<Argument> outputs;
  std::vector<Update> updates;
  /// As in `Graph`. A leaf that is None or a string has no input or output: it is a node of the type
  /// "pumice.constant" whose context is the value as JSON text.
  std::string input_structure, output_structure;
};

/// The ids of the values that a call, an output or an update reads, inside blocks too.
std::set<size_t> values_read(const Program& program);
/// The calls, inside blocks too, that change nothing and whose results reach no output, update or other effect.
std::set<const Call*> unread_calls(const Program& program);

}  // namespace pumice::formats
