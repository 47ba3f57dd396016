#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "formats/pt2_json.h"

namespace pumice::formats::pt2 {
namespace {

constexpr int deepest_graph = 32;
constexpr size_t highest_rank = 64;
/// Far above any real size, and low enough that sums of sizes cannot overflow.
constexpr int64_t largest_size = int64_t{1} << 48;

const std::string& text_of(const Json& json) { return json.get_ref<const std::string&>(); }
const Json::array_t& items_of(const Json& json) { return json.get_ref<const Json::array_t&>(); }

Argument read_dtype(int64_t code) {
  constexpr std::array plain{DType::u8,  DType::i8,  DType::i16, DType::i32,
                             DType::i64, DType::f16, DType::f32, DType::f64};
  if (code >= 1 && code <= 8) return {plain.at(code - 1)};
  if (code == 12) return {DType::boolean};
  if (code == 13) return {DType::bf16};
  if (code == 9) return {Unusable{"the dtype complex32"}};
  if (code == 10 || code == 11) return {code == 10 ? DType::c64 : DType::c128};
  if (code >= 29 && code <= 33) return {Unusable{"a float8 dtype"}};
  if (code == 28 || code == 34) return {code == 28 ? DType::u16 : DType::u32};
  if (code == 35) return {Unusable{"the dtype uint64"}};
  return {Unusable{fmt::format("the unknown dtype {}", code)}};
}

double read_float(const Json& json) {
  if (json == "Infinity") return std::numeric_limits<double>::infinity();
  if (json == "-Infinity") return -std::numeric_limits<double>::infinity();
  if (json == "NaN") return std::numeric_limits<double>::quiet_NaN();
  return json.get<double>();
}

int64_t read_integer(const Json& json) {
  if (json.is_boolean()) return json.get<bool>() ? 1 : 0;
  if (!json.is_number_integer())
    fail(ErrorKind::invalid_file, "an integer is expected, but {} found", json.type_name());
  return json.get<int64_t>();
}

Argument read_literal(const std::string& kind, const Json& json) {
  constexpr int strided_layout = 7;
  if (kind == "as_none") return {};
  if (kind == "as_int") return {read_integer(json)};
  if (kind == "as_float") return {read_float(json)};
  if (kind == "as_bool") return {json.get<bool>()};
  if (kind == "as_string" || kind == "as_operator") return {text_of(json)};
  if (kind == "as_scalar_type") return read_dtype(read_integer(json));
  if (kind == "as_device") return {text_of(json.at("type"))};
  if (kind == "as_layout") return json == strided_layout ? Argument{"strided"} : Argument{Unusable{"a sparse layout"}};
  if (kind == "as_memory_format") {
    constexpr std::array formats{"unknown", "contiguous", "channels_last", "channels_last_3d", "preserve"};
    return {formats.at(std::clamp<int64_t>(read_integer(json), 0, formats.size() - 1))};
  }
  if (kind == "as_complex") return {ComplexNumber{read_float(json.at("real")), read_float(json.at("imag"))}};
  return {Unusable{fmt::format("an argument of the kind '{}'", kind)}};
}

/// The kind of the items of a list, or nothing if `kind` is no list.
std::string item_kind(const std::string& kind) {
  if (kind == "as_nested_tensors") return "as_tensors";
  if (kind.ends_with("_lists")) return kind.substr(0, kind.size() - 6) + "s";
  return kind.ends_with('s') ? kind.substr(0, kind.size() - 1) : "";
}

/// Reads an argument of any kind but a graph. `named` gives the value of a name.
Argument read_choice(const std::string& kind, const Json& json,
                     const std::function<Reference(const std::string&)>& named, int depth = 0) {
  if (depth > 4) fail(ErrorKind::invalid_file, "an argument is nested too deeply");
  if (kind == "as_tensor") return {named(text_of(json.at("name")))};
  if (kind == "as_name") return {named(text_of(json))};
  if (const std::string item = item_kind(kind); !item.empty()) {
    std::vector<Argument> items;
    for (const Json& element : items_of(json)) items.push_back(read_choice(item, element, named, depth + 1));
    return {std::move(items)};
  }
  if (kind.starts_with("as_sym_") || kind == "as_optional_tensor") {
    const Choice inner = choice_of(json);
    return read_choice(inner.kind, inner.value, named, depth + 1);
  }
  return read_literal(kind, json);
}

/// "torch.ops.aten.add.Tensor" as "aten.add.Tensor", and "_operator.add" as "operator.add".
std::string op_name(const std::string& target) {
  if (target.starts_with("torch.ops.")) return target.substr(10);
  return target.starts_with("_operator.") ? target.substr(1) : target;
}

/// The stack reads "key,path,class;key,path,class", outermost first.
std::string innermost_module(const Json& node) {
  const Json& metadata = node.at("metadata");
  const auto found = metadata.find("nn_module_stack");
  if (found == metadata.end()) return "";
  const std::string& stack = text_of(*found);
  const size_t first = stack.find(',', stack.rfind(';') + 1);
  const size_t last = stack.rfind(',');
  if (first == std::string::npos || last <= first || stack.starts_with("_empty_nn_module_stack")) return "";
  return stack.substr(first + 1, last - first - 1);
}

/// The names of the symbols in a size's text.
std::vector<std::string> symbols_in(const std::string& text) {
  constexpr std::string_view opening = "Symbol('";
  std::vector<std::string> names;
  for (size_t at = text.find(opening); at != std::string::npos; at = text.find(opening, at)) {
    at += opening.size();
    names.push_back(text.substr(at, text.find('\'', at) - at));
  }
  return names;
}

}  // namespace

Choice choice_of(const Json& json) {
  const auto& object = json.get_ref<const Json::object_t&>();
  if (object.size() != 1) fail(ErrorKind::invalid_file, "a union has {} members, not one", object.size());
  return {object.begin()->first, object.begin()->second};
}

GraphReader::GraphReader(const Json& model, Program& program)
    : ranges_(model.at("range_constraints")), program_(program) {
  const Json& graph = model.at("graph_module").at("graph");
  std::vector<const Json*> sizes;
  for (const Json& input : items_of(graph.at("inputs"))) {
    const auto [kind, value] = choice_of(input);
    if (kind == "as_tensor") {
      for (const Json& size : graph.at("tensor_values").at(text_of(value.at("name"))).at("sizes"))
        sizes.push_back(&size);
    } else if (kind == "as_sym_int" && value.contains("as_name")) {
      sizes.push_back(&graph.at("sym_int_values").at(text_of(value.at("as_name"))));
    }
  }
  // A symbol that stands alone somewhere takes its hint from there.
  std::stable_partition(sizes.begin(), sizes.end(), [](const Json* size) {
    return size->contains("as_expr") && text_of(size->at("as_expr").at("expr_str")).starts_with("Symbol(");
  });
  for (const Json* size : sizes) declare_symbols(*size);
}

Range GraphReader::range_of(const std::string& symbol) const {
  Range range;
  const auto found = ranges_.find(symbol);
  if (found == ranges_.end()) return range;
  const Json& low = found->at("min_val");
  const Json& high = found->at("max_val");
  if (!low.is_null() && read_integer(low) > -largest_size) range.low = std::min(read_integer(low), largest_size);
  if (!high.is_null() && read_integer(high) < largest_size) range.high = read_integer(high);
  if (range.low > range.high) fail(ErrorKind::invalid_file, "the range of the size {} is empty", symbol);
  return range;
}

void GraphReader::declare_symbols(const Json& size) {
  if (!size.contains("as_expr")) return;
  const Json& expression = size.at("as_expr");
  const std::string& text = text_of(expression.at("expr_str"));
  for (const std::string& name : symbols_in(text)) {
    if (symbols_.contains(name)) continue;
    Symbol symbol{name, range_of(name)};
    // The exporter reasons as if no size were 1, and starts ranges at 2 for that reason alone.
    if (symbol.range.low == 2) symbol.range.low = 1;
    if (text.find("positive=True") != std::string::npos) symbol.range.low = std::max<int64_t>(symbol.range.low, 0);
    if (symbol.range.low > symbol.range.high) fail(ErrorKind::invalid_file, "the size {} is negative", name);
    const Expr variable = Expr::symbol(static_cast<int>(program_.symbols.size()), symbol.range);
    symbols_.emplace(name, variable);
    symbol.hint = 2;
    const auto hint = expression.find("hint");
    const std::optional<Expr> whole = parse_size(text, symbols_);
    if (hint != expression.end() && hint->contains("as_int") && whole && whole->terms().size() == 1) {
      const int64_t example = std::clamp(read_integer(hint->at("as_int")), -largest_size, largest_size);
      symbol.hint = (example - whole->offset()) / whole->terms()[0].coefficient;
    }
    symbol.hint = std::clamp(symbol.hint, symbol.range.low, symbol.range.high);
    program_.symbols.push_back(symbol);
  }
}

std::optional<Expr> GraphReader::read_size(const Json& size) {
  const auto [kind, value] = choice_of(size);
  if (kind == "as_int") {
    const int64_t number = read_integer(value);
    return number >= -largest_size && number <= largest_size ? std::optional<Expr>(number) : std::nullopt;
  }
  const std::string& text = text_of(value.at("expr_str"));
  const auto [entry, is_new] = parsed_.try_emplace(text);
  if (is_new) entry->second = parse_size(text, symbols_);
  return entry->second;
}

std::optional<Shape> GraphReader::read_sizes(const Json& sizes) {
  if (sizes.size() > highest_rank) fail(ErrorKind::invalid_file, "a tensor has {} dimensions", sizes.size());
  Shape shape;
  for (const Json& size : items_of(sizes)) {
    const std::optional<Expr> parsed = read_size(size);
    if (!parsed) return std::nullopt;
    shape.push_back(*parsed);
  }
  return shape;
}

std::optional<int64_t> GraphReader::typical_size(const Json& size) {
  constexpr int64_t from_data = 64;
  std::optional<Expr> typical = size.contains("as_int") ? read_size(size) : std::nullopt;
  if (size.contains("as_expr")) {
    const std::string& text = text_of(size.at("as_expr").at("expr_str"));
    const auto [entry, is_new] = typical_.try_emplace(text);
    if (is_new) {
      SizeNames values;
      for (const std::string& name : symbols_in(text)) {
        const auto known = std::ranges::find(program_.symbols, name, &Symbol::name);
        const Range range = range_of(name);
        values.emplace(name,
                       known != program_.symbols.end() ? known->hint : std::clamp(from_data, range.low, range.high));
      }
      entry->second = parse_size(text, values);
    }
    typical = entry->second;
  }
  return typical && typical->is_constant() ? std::optional(typical->value()) : std::nullopt;
}

std::optional<TypicalLayout> GraphReader::typical_layout(const Json& meta) {
  TypicalLayout layout{.device = text_of(meta.at("device").at("type"))};
  if (meta.at("strides").size() != meta.at("sizes").size()) return std::nullopt;
  for (size_t d = 0; d < meta.at("sizes").size(); ++d) {
    const std::optional<int64_t> size = typical_size(meta.at("sizes").at(d));
    const std::optional<int64_t> stride = typical_size(meta.at("strides").at(d));
    if (!size || !stride) return std::nullopt;
    layout.sizes.push_back(*size);
    layout.strides.push_back(*stride);
  }
  return layout;
}

Declaration GraphReader::read_tensor_meta(const Json& meta) {
  Declaration declaration;
  const Argument dtype = read_dtype(read_integer(meta.at("dtype")));
  if (const auto* known = dtype.as<DType>()) declaration.dtype = *known;
  if (const auto* unknown = dtype.as<Unusable>()) declaration.unusable_dtype = unknown->what;
  if (read_literal("as_layout", meta.at("layout")).as<Unusable>() != nullptr) {
    declaration.dtype.reset();
    declaration.unusable_dtype = "a sparse layout";
  }
  declaration.shape = read_sizes(meta.at("sizes"));
  declaration.typical = typical_layout(meta);
  if (!declaration.shape) return declaration;
  double count = 1;
  for (const Expr& size : *declaration.shape) {
    if (size.range().high < 0) fail(ErrorKind::invalid_file, "a tensor has the negative size {}", size.str());
    if (size.is_constant()) count *= static_cast<double>(std::max<int64_t>(size.value(), 1));
  }
  if (count > largest_size)
    fail(ErrorKind::invalid_file, "a tensor of the shape {} is too large", to_string(*declaration.shape));
  const std::optional<Shape> steps = read_sizes(meta.at("strides"));
  const std::optional<Expr> offset = read_size(meta.at("storage_offset"));
  if (steps && offset && steps->size() == declaration.shape->size()) declaration.strides = {*steps, *offset};
  return declaration;
}

Reference GraphReader::define(const std::string& name, const Json& graph, Scope& scope) {
  Declaration declaration;
  const Json& tensors = graph.at("tensor_values");
  const Json& integers = graph.at("sym_int_values");
  if (const auto tensor = tensors.find(name); tensor != tensors.end()) {
    declaration = read_tensor_meta(*tensor);
  } else if (const auto integer = integers.find(name); integer != integers.end()) {
    declaration.number = read_size(*integer);
    if (!declaration.number && integer->contains("as_expr")) {
      const std::string& text = text_of(integer->at("as_expr").at("expr_str"));
      if (text.starts_with("Symbol('")) declaration.range = range_of(symbols_in(text).at(0));
    }
  }
  declaration.name = name;
  program_.values.push_back(std::move(declaration));
  return scope[name] = Reference{program_.values.size() - 1};
}

Argument GraphReader::read_definition(const Json& json, const Json& graph, Scope& scope) {
  const auto [kind, value] = choice_of(json);
  return read_choice(kind, value, [&](const std::string& name) { return define(name, graph, scope); });
}

Argument GraphReader::read_argument(const Json& json, const Scope& scope, int depth) {
  const auto [kind, value] = choice_of(json);
  if (kind == "as_graph") {
    Scope inner;
    return {std::make_shared<const Block>(read_block(value.at("graph"), inner, depth + 1))};
  }
  return read_choice(kind, value, [&](const std::string& name) {
    const auto found = scope.find(name);
    if (found == scope.end()) fail(ErrorKind::invalid_file, "the value '{}' is used but not defined", name);
    return found->second;
  });
}

Call GraphReader::read_call(const Json& node, const Json& graph, Scope& scope, int depth) {
  Call call{.op = op_name(text_of(node.at("target"))), .module = innermost_module(node)};
  for (const Json& input : items_of(node.at("inputs"))) {
    call.names.push_back(text_of(input.at("name")));
    call.arguments.push_back(read_argument(input.at("arg"), scope, depth));
  }
  for (const Json& output : items_of(node.at("outputs"))) call.results.push_back(read_definition(output, graph, scope));
  return call;
}

Block GraphReader::read_block(const Json& graph, Scope& scope, int depth) {
  if (depth > deepest_graph) fail(ErrorKind::invalid_file, "graphs are nested more than {} deep", deepest_graph);
  Block block;
  for (const Json& input : items_of(graph.at("inputs")))
    block.parameters.push_back(read_definition(input, graph, scope));
  for (const Json& node : items_of(graph.at("nodes"))) block.calls.push_back(read_call(node, graph, scope, depth));
  for (const Json& output : items_of(graph.at("outputs"))) block.results.push_back(read_argument(output, scope, depth));
  return block;
}

}  // namespace pumice::formats::pt2
