// An ONNX model as plain data. Its texts and most of its tensors lie in the mapped files, which it keeps alive.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "pumice/tensor.h"

namespace pumice::formats::onnx {

using Files = std::vector<std::shared_ptr<const MappedFile>>;

/// One of ONNX's codes for the type of an element.
struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;  ///< Missing if Pumice lacks it.
  int packed_bits = 0;         ///< For integers narrower than a byte; `dtype` is then the byte of the same sign.
};
ElementType element_type(int64_t code);

struct StoredTensor {
  std::string_view name;
  ElementType type;
  std::vector<int64_t> shape;
  /// A vector, of bytes if the type is packed. It need not be aligned. Missing if Pumice lacks the type.
  std::optional<Tensor> elements;
};

struct Dimension {
  std::optional<int64_t> size;
  std::string_view name;
};

struct Port {
  std::string_view name;
  ElementType type{"a sequence, a map or an optional value"};
  std::optional<std::vector<Dimension>> shape;
};

struct Subgraph;

/// A single value is a list of one.
struct Attribute {
  std::string_view name;
  std::string_view reference;  ///< In a function's body: the function's attribute that it stands for.
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::vector<std::string_view> texts;
  std::optional<StoredTensor> tensor;
  std::shared_ptr<Subgraph> graph;
};

struct Node {
  std::string_view name, op, domain, overload;
  std::vector<std::string_view> inputs, outputs;  ///< Empty where one is left out.
  std::vector<Attribute> attributes;
};

struct Subgraph {
  std::vector<Port> inputs, outputs;
  std::vector<StoredTensor> initializers;
  /// Those that an output needs, each after the ones that it reads.
  std::vector<Node> nodes;
  /// The names that it reads from the graphs around it.
  std::vector<std::string_view> captured;
};

/// The version of each domain; ONNX's own is the empty one.
using Opsets = std::map<std::string_view, int64_t>;

struct Function {
  Subgraph body;
  Opsets opsets;
  std::vector<Attribute> defaults;
};

struct Model {
  Subgraph graph;
  Opsets opsets;
  /// By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, Function> functions;
  Files files;  ///< The model's own, and those of its external data.
};

constexpr int deepest_nesting = 32;
constexpr size_t most_nodes = size_t{1} << 20U;
constexpr size_t highest_rank = 16;

/// External data comes from one of `data_files` if that has the same file name, and else from the model's folder.
/// Throws `ErrorKind::invalid_file`.
Model read_model(const std::shared_ptr<const MappedFile>& file, const Files& data_files);

}  // namespace pumice::formats::onnx
