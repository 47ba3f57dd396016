// What the parts of the .pt2 reader share. Missing keys and wrong types throw JSON exceptions, which `read_pt2`
// reports.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <unordered_map>

#include "formats/program.h"
#include "formats/size_parser.h"

namespace pumice::formats::pt2 {

using Json = nlohmann::json;
/// The values of one graph, by name.
using Scope = std::unordered_map<std::string, Reference>;

/// Unions are objects with one key.
struct Choice {
  const std::string& kind;
  const Json& value;
};
Choice choice_of(const Json& json);

/// Turns the JSON of a model's graphs into calls, and declares their values in `program`.
class GraphReader {
 public:
  /// Also declares the symbols that the inputs of `model` mention.
  GraphReader(const Json& model, Program& program);

  Block read_block(const Json& graph, Scope& scope, int depth = 0);
  Declaration read_tensor_meta(const Json& meta);

 private:
  void declare_symbols(const Json& size);
  Range range_of(const std::string& symbol) const;
  std::optional<Expr> read_size(const Json& size);
  std::optional<Shape> read_sizes(const Json& sizes);
  std::optional<int64_t> typical_size(const Json& size);
  std::optional<TypicalLayout> typical_layout(const Json& meta);
  Reference define(const std::string& name, const Json& graph, Scope& scope);
  Argument read_definition(const Json& json, const Json& graph, Scope& scope);
  Argument read_argument(const Json& json, const Scope& scope, int depth);
  Call read_call(const Json& node, const Json& graph, Scope& scope, int depth);

  const Json& ranges_;
  Program& program_;
  SizeNames symbols_;
  std::unordered_map<std::string, std::optional<Expr>> parsed_, typical_;
};

/// Sorts the main graph's parameters and results into the program's inputs, outputs and updates, and reads its guards.
/// Weights are listed without their storage.
void read_signature(const Json& model, const Block& main, Program& program);

}  // namespace pumice::formats::pt2
